"""Cutting large files at points that their content chooses, and matching new against old. No I/O.

Each byte maps to one pseudo-random bit, and a cut falls where those bits spell a fixed pattern,
which `translate` and `find` can do at C speed. An insertion then moves no cut but its own.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rvce.core.sync.content import PIECE, ZEROS

MARGIN = 64 << 10  # old bytes on either side of a piece
_BITS = bytes(hashlib.sha256(bytes([n])).digest()[0] & 1 for n in range(256))
# Digits are split evenly, or tables of numbers would rarely spell the pattern.
_BITS = _BITS[:48] + bytes([0, 1, 1, 0, 1, 0, 0, 1, 0, 1]) + _BITS[58:]
_PATTERN = bytes([1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0])
_RECORD = struct.Struct(">8sI")
_HOLE = bytes(8)


class Chunk(NamedTuple):
    digest: bytes
    size: int


class Run(NamedTuple):
    """Part of the new file. It is at `source` in the old one, or zeros, or else `fresh`."""

    start: int
    size: int
    source: int | None
    fresh: bool = False  # and then `source` is where its old form is likely to be


def cut(blocks: Iterable[bytes], old_size: int) -> Iterator[Chunk]:
    """Chunks grow with the old file, so that their number stays in the thousands."""
    scale = min(max(0, old_size.bit_length() - 27), 6)
    least, most, pattern = 8192 << scale, 65536 << scale, _PATTERN[: 13 + scale]
    data = b""

    def take(keep: int) -> Iterator[Chunk]:
        nonlocal data
        bits, view, start = data.translate(_BITS), memoryview(data), 0
        while len(data) - start > keep:
            end = bits.find(pattern, start + least, start + most)
            end = min(start + most, len(data)) if end < 0 else end
            yield Chunk(hashlib.sha256(view[start:end]).digest()[:8], end - start)
            start = end
        data = data[start:]

    for block in blocks:
        if block is ZEROS:
            yield from take(0)
            yield Chunk(_HOLE, len(block))
        else:
            data += block
            if len(data) > 2 * most:
                yield from take(most)
    yield from take(0)


def pack(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(_RECORD.pack(*chunk) for chunk in chunks)


def unpack(data: bytes) -> Iterator[Chunk]:
    return map(Chunk._make, _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]))


def match(new: Iterable[Chunk], old: Iterable[Chunk], start: int, shortest: int) -> Iterator[Run]:
    """The new file from `start` on. A match under `shortest` between fresh runs joins them."""
    places: dict[bytes, int] = {}
    digests: dict[int, bytes] = {}
    position = 0
    for digest, size in old:
        places.setdefault(digest, position)
        digests[position] = digest
        position += size
    runs: list[Run] = []
    expected = start
    for digest, size in new:
        source = expected if digests.get(expected) == digest else places.get(digest)
        if digest == _HOLE:
            run = Run(start, size, None)
        else:
            run = Run(start, size, expected if source is None else source, fresh=source is None)
        expected = (expected if run.source is None else run.source) + size
        start += size
        if run.fresh and len(runs) == 2 and runs[0].fresh and runs[1].size < shortest:
            runs[:] = [runs[0]._replace(size=runs[0].size + runs[1].size)]
        if runs and _continues(runs[-1], run):
            runs[-1] = runs[-1]._replace(size=runs[-1].size + size)
        else:
            runs.append(run)
        # Long runs are let go early, so that sending overlaps the matching.
        while len(runs) > 2 or (runs and runs[0].fresh and runs[0].size >= 16 * PIECE):
            yield runs.pop(0)
    yield from runs


def align(piece: bytes, read_old: Callable[[int, int], bytes], guess: int) -> int:
    """Where `piece` most likely began in the old file, judging by samples that occur once."""
    start = max(0, guess - 2 * PIECE)
    region = read_old(start, 5 * PIECE)
    for at in range(0, len(piece) - 48, max(48, len(piece) // 8)):
        found = region.find(piece[at : at + 48])
        if found >= 0 and region.find(piece[at : at + 48], found + 1) < 0:
            return start + found - at
    return guess


def _continues(run: Run, following: Run) -> bool:
    if run.fresh or following.fresh:
        return run.fresh and following.fresh
    return following.source == (None if run.source is None else run.source + run.size)
