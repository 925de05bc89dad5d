"""Each transform gives back what it was given, and its decoder is bounded whatever it is fed."""

import contextlib
import gzip
import io
import random
import struct
import zipfile
import zlib

import pytest

from rvce.core.sync.transforms import arrays, blocks, members, planes, tables
from rvce.core.sync.transforms.blocks import Block
from rvce.core.sync.transforms.members import Mark

seeds = pytest.mark.parametrize("seed", range(4))


def reader(data):
    return lambda start, size: data[start : start + size]


def some_bytes(rng, size):
    """Noise, or the few values at which carries and signs go wrong."""
    if rng.random() < 0.5:
        return rng.randbytes(size)
    return bytes(rng.choices(b"\0\1\x7f\x80\xff", k=size))


@seeds
def test_planes(seed):
    rng = random.Random(seed)
    for _ in range(30):
        sizes = rng.choices([0, 1, 999, 1000, 5000], k=rng.randrange(6))
        given = [rng.choice([some_bytes(rng, size), b"x" * size]) for size in sizes]
        packed, whole = planes.pack(given, rng.random() < 0.5), b"".join(given)
        assert planes.unpack(packed, len(whole)) == whole
        assert len(packed) <= len(whole) + 5 * len(given)
        if whole:
            with pytest.raises(ValueError, match="past their size"):
                planes.unpack(packed, len(whole) - 1)


@seeds
def test_arrays_in_every_layout(seed):
    rng = random.Random(seed)
    for _ in range(300):
        width = rng.choice([2, 4, 8])
        lags = tuple(rng.choices([1, 2, 3, 50, 700], k=rng.randrange(5)))
        shift = rng.choice([None, 0, -5, 3000])
        layout = arrays.Layout(width, rng.randrange(width), rng.random() < 0.5, lags, shift)
        history, data, base = (some_bytes(rng, rng.randrange(low, 2000)) for low in (0, 8, 0))
        old = arrays.old_for(reader(base), len(history), len(data), layout)[1]
        packed = arrays.encode(data, history, old, layout, with_lzma=False)
        assert arrays.decode(packed, len(data), history, old) == data, layout


@seeds
def test_tables_of_any_text(seed):
    rng = random.Random(seed)
    cells = [b"1", b"-0.25", b"1e-07", b"12345.", b"", b"nan", b"\xc3\xa9", b"  7", b'"a,b"', b".."]
    encoded = 0
    for _ in range(60):
        gap, end = (
            rng.choice([b",", b" ", b"\t", b";"]),
            rng.choice([b"\n", b"\r\n", b"\r", b" \n"]),
        )
        counts = rng.choices([0, 1, 3, 3, 3, 200], k=rng.randrange(1, 120))
        data = end.join(gap.join(rng.choices(cells, k=count)) for count in counts)
        data = data[rng.randrange(3) :] + rng.choice([b"", end, b" "])
        if packed := tables.encode(data, with_lzma=False):
            encoded += 1
            assert tables.decode(packed, len(data)) == data
    assert encoded > 40
    assert tables.encode(b"1,2\0\n" * 100, False) is None
    assert tables.encode(b"1\n" * 1000 + b"9" * 1000 + b"\n", False) is None


def archive(rng):
    contents = [some_bytes(rng, rng.choice([0, 10, 70_000])) for _ in range(rng.randrange(1, 4))]
    file = io.BytesIO()
    if rng.random() < 0.5:
        for content in contents:
            with gzip.GzipFile(rng.choice(["", "a.csv"]), "wb", rng.randint(1, 9), file) as member:
                member.write(content)
        return file.getvalue() + rng.choice([b"", bytes(100)]), contents
    with zipfile.ZipFile(file, "w") as whole:
        for number, content in enumerate(contents):
            kind = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            whole.writestr(str(number), content, kind, rng.randint(1, 9))
    return file.getvalue(), contents


@seeds
def test_members_are_inflated_and_made_again(seed):
    rng = random.Random(seed)
    for _ in range(10):
        data, contents = archive(rng)
        parts = list(members.expand(read := reader(data)))
        starts = {part.member for part in parts} - {None}
        settings = {start: members.setting_of(read, start, 0) for start in starts}
        marks = [Mark(len(part.data), settings.get(part.member, 0), part.last) for part in parts]
        expanded = b"".join(part.data for part in parts)
        assert all(content in expanded for content in contents)
        assert members.Rebuilder().run(marks, expanded) == data
        assert members.Expanded(read).read(7, 99_999) == expanded[7:100_006]


def test_a_member_that_zlib_would_not_make_has_no_setting():
    deflate = zlib.compressobj(wbits=31)
    data = deflate.compress(b"a" * 99) + deflate.flush(zlib.Z_FULL_FLUSH) + deflate.flush()
    assert members.setting_of(reader(data), 10, 0) == 0


def sound_blocks():
    numbers, text = struct.pack("<2000I", *range(2000)), b"12,3.5\n-4,0.25\n" * 300
    layout = arrays.Layout(4, 1, False, (1, 40))
    return [
        Block("array", 8000, arrays.encode(numbers, b"", b"", layout, True)).to_bytes(numbers),
        Block("table", len(text), tables.encode(text, True)).to_bytes(text),
        Block("zlib", len(text), zlib.compress(text)[2:]).to_bytes(text, [Mark(len(text))]),
    ]


@seeds
def test_a_damaged_block_gives_an_error_or_the_right_bytes(seed):
    rng = random.Random(seed)
    for number, block in enumerate(sound_blocks()):
        blocks.Decoder(reader(b""), number == 2, (right := []).append).feed(block)
        assert right
        for _ in range(300):
            damaged, made = bytearray(block), []
            for _ in range(rng.randint(1, 3)):
                damaged[rng.randrange(len(block))] = rng.choice([0, 1, 255, rng.randrange(256)])
            with contextlib.suppress(ValueError):
                blocks.Decoder(reader(b""), number == 2, made.append).feed(bytes(damaged))
            assert made in ([], right)


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (Block("zlib", 100, zlib.compress(bytes(50 << 20))[2:]), "past its stated size"),
        (Block("table", 100, b"\0" + struct.pack(">BIc", 1, 1 << 31, b"x")), "past their size"),
        (Block("none", 1 << 30, b""), "impossible block"),
        (Block("none", 1, b"x", 0, 1 << 30), "impossible block"),
        (Block("array", 100, struct.pack(">BB?4H", 8, 0, 0, *[65535] * 4)), "impossible layout"),
    ],
)
def test_a_bomb_is_stopped(block, cause):
    with pytest.raises(ValueError, match=cause):
        blocks.Decoder(reader(b""), False, pytest.fail).feed(block.to_bytes(b""))
