"""Fuzz the decoders of transforms, deltas and bonds. Each may refuse, but not crash or overrun.

pip install atheris
python -m benchmarks.fuzz blocks|members|edits|bond [-max_total_time=60]
"""

import contextlib
import sys
import tempfile
import threading
import zlib
from pathlib import Path
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["rvce"]):
    from rvce.core.errors import ProtocolError
    from rvce.core.sync.transforms import blocks, members
    from rvce.core.wire import bond, compression, frames

OLD = b"".join(b"%d,%d.5\n" % (n, n * n) for n in range(900))
MOST = 20 << 20


def reader(data):
    return lambda start, size: data[start : start + size]


def bounded_sink():
    sizes = []

    def sink(data):
        assert len(data) <= 2 * blocks.MOST
        sizes.append(len(data))
        if sum(sizes) > MOST:
            raise ValueError("more than the file's size")

    return sink


def fuzz_blocks(data):
    blocks.Decoder(reader(OLD), data[:1] == b"\1", bounded_sink()).feed(data[1:])


def fuzz_members(data):
    """The base, which a user's own program may have left in any state."""
    try:
        assert len(members.Expanded(reader(data)).read(0, 1 << 20)) <= 1 << 20
        members.setting_of(reader(data), 10, 0)
    except ValueError as error:
        raise AssertionError("no base is an error") from error


def fuzz_edits(data):
    head, _, rest = data.partition(b"\xff\xff")
    compression.decompressor("edits", OLD, bounded_sink())(zlib.compress(head, wbits=-15) + rest)


def fuzz_bond(data):
    def decode(decoder, data):
        decoder.feed(data)
        while decoder.next():
            pass

    channel = SimpleNamespace(
        _changed=threading.Condition(), _decoder=frames.Decoder(), _decode=decode, delivered=0,
        _emit=None, _guard=lambda work: None,
    )  # fmt: skip
    bond.Bond(channel)
    with channel._changed:
        for payload in data.split(b"\xff\xff"):
            channel.on_bond(payload)


def seeds(name):
    from tests.sync.test_transform_codecs import archive, random, sound_blocks

    if name == "blocks":
        return [bytes([number == 2]) + block for number, block in enumerate(sound_blocks())]
    if name == "members":
        return [archive(random.Random(seed))[0][:4000] for seed in range(20)]
    if name == "edits":
        return [
            bytes([2, 0, 0, 0, 0, 0, 99, 0, 0, 255, 255])
            + compression.compressor("zstd", 3, 9)(b"new bytes", True)
        ]
    return [b"P" + bytes(8) + frames.Frame(frames.DATA, b"x").to_bytes(), b"C" + bytes(8)]


def main():
    name, target = sys.argv[1], globals()[f"fuzz_{sys.argv[1]}"]

    def one(data):
        with contextlib.suppress(ValueError, ProtocolError):
            target(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(name)):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-timeout=10", *sys.argv[2:]], one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
