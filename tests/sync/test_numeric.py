"""What arrays, tables and archives cost on a slow link, and that they arrive bit for bit.

The link's rate is a stand-in: the ends are joined by a socket, and told that it is slow.
"""

import gzip
import io
import struct
import zlib

import numpy as np
import pytest

from rvce.core.model.spec import PathRule
from rvce.core.sync.transforms import members
from rvce.core.sync.transforms.sending import File, Transformer
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel


@pytest.fixture(autouse=True)
def slow(monkeypatch, pair):
    monkeypatch.setattr(Channel, "rate", lambda *_, **__: 64e3)
    pair.write("job.desc", "[run]")
    pair.sync()


def field(time=0.0, side=300):
    y, x = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
    rough = np.random.default_rng(1).normal(0, 0.01, x.shape)
    return 3 + np.sin(9 * x + time) * np.cos(7 * y * x) + rough * (time > 0)


def weights(step, count=200_000):
    start = np.random.default_rng(1).normal(0, 0.04, count)
    return (start + np.random.default_rng(step).normal(0, 1e-5, count)).astype("f4")


def table(changed=0, form="%d,%.6f,%.4f\n", count=25_000):
    values = np.random.default_rng(1).normal(size=(count, 2))
    values[::100] += changed
    return "".join(form % (n, a, 20 + 5 * b) for n, (a, b) in enumerate(values)).encode()


def saved(save, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def records(order):
    parts = [np.arange(3, dtype=f"{order}i4"), field().astype("f4").astype(f"{order}f8")]
    marks = [struct.pack(f"{order}i", part.nbytes) for part in parts]
    return b"".join(mark + part.tobytes() + mark for mark, part in zip(marks, parts, strict=True))


def dump():
    head = b"ITEM: TIMESTEP\n100\nITEM: ATOMS id x y\n"
    lines = table(form="%d %g %g\n").splitlines(keepends=True)
    return b"".join(head + b"".join(lines[at : at + 900]) for at in range(0, len(lines), 900))


def cost(pair, name, content):
    pair.write(name, content)
    pair.sync()
    pair.assert_same()
    return pair.cost


def plain(content):
    return len(compression.compressor("lzma", 19, len(content))(content, True))


NEW = {
    "float32": (lambda: field().astype("f4").tobytes(), 0.4),
    "behind a header": (lambda: b"BINARY 300x300\n" + field().astype(">f4").tobytes(), 0.4),
    "Fortran records": (lambda: records("<"), 0.5),
    "Fortran records, big-endian": (lambda: records(">"), 0.5),
    "int16": (lambda: (field(side=400) * 8000).astype("i2").tobytes(), 0.6),
    "x, y and z": (lambda: np.dstack([field(), -field().T, field() ** 2]).astype("f4").data, 0.5),
    "weights": (lambda: weights(1).tobytes(), 0.93),
    "npz": (lambda: saved(np.savez, a=field().astype("f4")), 0.4),
    "compressed npz": (lambda: saved(np.savez_compressed, a=field().astype("f4")), 0.4),
    "CSV": (table, 0.75),
    "fixed columns": (lambda: table(form="%8d%16.7E%16.7E\r\n"), 0.8),
    "a dump with header lines": (dump, 0.8),
    "gzipped CSV": (lambda: gzip.compress(table()), 0.65),
}


@pytest.mark.parametrize("kind", NEW)
def test_new_numbers_cost_less_than_the_strongest_codec_makes_them(pair, kind):
    make, share = NEW[kind]
    content = bytes(make())
    assert cost(pair, "data", content) < share * plain(content)


@pytest.mark.parametrize("count", [60_000, 300_000])
@pytest.mark.parametrize("header", [b"step 9", b"step 10"])
def test_the_next_checkpoint_goes_as_differences(pair, count, header):
    whole = cost(pair, "model", b"step 8" + weights(1, count).tobytes())
    assert cost(pair, "model", header + weights(2, count).tobytes()) < 0.65 * whole


def test_it_works_with_zlib_alone(pair, monkeypatch):
    monkeypatch.setattr(compression, "available", lambda: ("zlib",))
    whole = cost(pair, "model", weights(1).tobytes())
    assert whole < 690_000
    assert cost(pair, "model", weights(2).tobytes()) < 0.65 * whole


def test_a_frame_takes_the_one_before_as_its_base_even_in_the_same_sync(pair):
    first = cost(pair, "out/w-8.bin", weights(8).tobytes())
    for step in (9, 10, 11):
        pair.write(f"out/w-{step}.bin", weights(step).tobytes())
    assert cost(pair, "out/w-12.bin", weights(12).tobytes()) < 4 * 0.65 * first


def test_a_whole_series_in_one_sync(pair):
    for step in range(1, 6):
        pair.write(f"out/{step}/w.bin", weights(step, 50_000).tobytes())
    assert cost(pair, "out/6/w.bin", weights(6, 50_000).tobytes()) < 6 * 125_000


@pytest.mark.parametrize("size", [5000, 100_000, 2_000_000])
def test_a_file_that_is_renamed_and_edited_costs_about_the_edit(pair, rng, size):
    contents = [rng.randbytes(size + number) for number in range(3)]
    for number, content in enumerate(contents):
        pair.write(f"old/{number}.a", content)
    pair.sync()
    for number in range(3):
        (pair.near / f"old/{number}.a").unlink()
    assert cost(pair, "new/mesh.b", contents[0][:99] + b"edit" + contents[0][99:]) < 700


@pytest.mark.parametrize("level", [1, 6, 9])
def test_a_gzipped_table_with_a_few_rows_changed(pair, level):
    cost(pair, "t.gz", gzip.compress(table(), level))
    assert cost(pair, "t.gz", gzip.compress(table(1), level)) < 8000


def test_a_gzip_that_only_grew_is_not_inflated(pair, monkeypatch):
    cost(pair, "log.gz", first := gzip.compress(table()))
    monkeypatch.setattr(members, "expand", None)
    assert cost(pair, "log.gz", first + gzip.compress(b"1,2,3\n")) < 600


@pytest.mark.parametrize("flaw", ["another deflater", "from the middle", "cut short", "damaged"])
def test_a_gzip_that_cannot_be_made_again_goes_as_it_is(pair, flaw):
    deflate, text = zlib.compressobj(wbits=31), table()
    at = {"another deflater": 1000, "from the middle": len(text) // 2}.get(flaw)
    content = deflate.compress(text[:at]) + deflate.flush(
        zlib.Z_SYNC_FLUSH if at else zlib.Z_FINISH
    )
    content += deflate.compress(text[at:]) + deflate.flush() if at else b""
    if flaw == "cut short":
        content = content[:-5000]
    if flaw == "damaged":
        content = content[:150_000] + b"\xff" * 50 + content[150_000:]
    assert cost(pair, "t.gz", content) < 1.02 * len(content)


def test_a_receiver_whose_zlib_differs_gets_the_file_as_it_is(pair, monkeypatch):
    class Other(members.Rebuilder):
        def run(self, marks, data):
            return super().run([m._replace(setting=m.setting and 129) for m in marks], data)

    class Theirs:
        Expanded, Rebuilder = members.Expanded, Other

    monkeypatch.setattr("rvce.core.sync.transforms.blocks.members", Theirs)
    content = gzip.compress(table(count=100_000))
    assert len(content) < cost(pair, "t.gz", content) < 1.3 * len(content)


@pytest.mark.parametrize("fate", ["deleted", "changed"])
def test_a_base_that_is_not_what_it_was_wastes_little_and_spares_other_deltas(pair, rng, fate):
    mesh = rng.randbytes(3_000_000)
    pair.write("z-mesh", mesh)
    whole = cost(pair, "model", weights(1, 600_000).tobytes()) - len(mesh)
    (pair.far / "model").unlink()
    if fate == "changed":
        pair.write("model", weights(3, 600_000).tobytes(), pair.far)
    pair.write("model", weights(2, 600_000).tobytes())
    pair.write("z-mesh", mesh + b"more")
    pair.sync(force=True)
    pair.assert_same()
    assert pair.cost < 1.25 * whole


@pytest.mark.parametrize("kind", ["weights", "CSV", "gzipped CSV"])
def test_a_cut_every_60_kB_still_makes_progress(pair, kind):
    content = NEW[kind][0]()
    pair.write("data", content)
    total = pair.sync_through_cuts(60_000)
    pair.assert_same()
    assert total < 1.3 * plain(content)


@pytest.mark.parametrize("reason", ["a fast link", "compress=no", "noise", "words", "too little"])
def test_nothing_is_tried(pair, rng, monkeypatch, reason):
    monkeypatch.setattr(Transformer, "__init__", None)
    if reason == "a fast link":
        monkeypatch.setattr(Channel, "rate", lambda *_, **__: 5e6)
    words = " ".join(rng.choices(["alpha", "beta", "gamma", "x1"], k=99_999))
    others = {"noise": rng.randbytes(999_999), "words": words, "too little": table(count=2000)}
    pair.write("data", others.get(reason) or weights(1).tobytes())
    pair.sync(PathRule(".", compress=reason != "compress=no"))
    pair.assert_same()


def test_small_changes_to_much_binary_data_start_no_trial(pair, monkeypatch):
    olds = [weights(1, 10_000 + n).tobytes()[::-1] + bytes([n]) for n in range(10)]
    for n, old in enumerate(olds):
        pair.write(f"{n}.mo", old)
    pair.sync()
    monkeypatch.setattr(Transformer, "__init__", None)
    for n, old in enumerate(olds):
        pair.write(f"{n}.mo", old[:9000] + weights(n + 2, 2000).tobytes() + old[9000:])
    pair.sync()
    pair.assert_same()


def test_numbers_that_repeat_are_left_to_the_codec(pair):
    step = weights(1, 50_000).tobytes()
    assert cost(pair, "data", step * 20) < 1.1 * len(step)


def test_a_zip_that_has_lost_members_goes_as_a_plain_delta(pair):
    layers = {f"layer{n}": weights(n, 50_000) * n for n in range(1, 25)}
    cost(pair, "all.npz", saved(np.savez_compressed, **layers))
    assert (
        cost(pair, "all.npz", saved(np.savez_compressed, **dict(list(layers.items())[12:]))) < 3000
    )


def test_an_inflated_file_is_read_no_further_than_it_was_listed(tmp_path):
    (tmp_path / "log.gz").write_bytes(b"listed, and written since")
    with open(tmp_path / "log.gz", "rb") as grown:
        read = File(0, grown.fileno(), None, 6).read
        assert (read(0, 99), read(9, 99)) == (b"listed", b"")


def test_an_inflated_delta_gets_through_regular_cuts(pair):
    cost(pair, "w.npz", saved(np.savez_compressed, w=weights(1)))
    pair.write("w.npz", content := saved(np.savez_compressed, w=weights(2)))
    assert pair.sync_through_cuts(80_000) < 1.15 * len(content)
    pair.assert_same()


@pytest.mark.parametrize("base", ["lost", "copied in this sync"])
def test_an_unusable_base_spares_the_deltas_beside_it(pair, rng, base):
    files = {f"{name}.dat": rng.randbytes(20_000) for name in "abcdwxyz"}
    for name, content in files.items():
        pair.write(name, content)
    cost(pair, "m/1.bin", held := rng.randbytes(40_000))
    for name, content in files.items():
        pair.write(name, content + b"edit")
    if base == "lost":
        (pair.far / "m/1.bin").unlink()
    else:
        (pair.near / "m/1.bin").rename(pair.near / "m/2.bin")
    assert cost(pair, "m/3.bin", held + b"edit") < (83_000 if base == "lost" else 2000)


def test_noise_does_not_cross_twice_for_want_of_its_old_version(pair, rng):
    cost(pair, "noise", rng.randbytes(200_000))
    (pair.far / "noise").unlink()
    assert cost(pair, "noise", rng.randbytes(200_000)) < 202_000
