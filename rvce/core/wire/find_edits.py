"""The sender's half of the `edits` codec. A far end gets it with its first delta."""

from __future__ import annotations

import itertools
import struct
import zlib

from rvce.core.wire.edits import LEAST_COPY, LIMIT, MARGIN, Copy, context_of

_LEAST_LINE = 8
_PROBE = 32
_NEARBY = 4096


class Edits:
    def __init__(self, old: bytes, new: bytes) -> None:
        copies = _find_copies(old, new)
        self.head, self.context = _write(copies), context_of(old, copies)
        self._gaps, position = [], 0
        for gap, _, size in copies:
            self._gaps.append((position, position + gap))
            position += gap + size
        self._gaps.append((position, len(new)))
        self._new = new

    def fresh(self, start: int = 0, end: int = LIMIT) -> bytes:
        """The bytes in this stretch of the new that no copy gives."""
        gaps = (gap for gap in self._gaps if gap[0] < end and gap[1] > start)
        return b"".join(self._new[max(first, start) : min(last, end)] for first, last in gaps)


def _find_copies(old: bytes, new: bytes) -> list[Copy]:
    lines = old.split(b"\n", len(old) // _LEAST_LINE)
    starts = dict(zip(lines, itertools.accumulate((len(it) + 1 for it in lines), initial=0)))
    copies: list[Copy] = []
    position = done = expected = 0
    while position + _PROBE <= len(new):
        end = new.find(b"\n", position, position + _NEARBY)
        probe = new[position : position + _PROBE]
        source = starts.get(new[position:end], -1) if end >= 0 else -1
        # A line may be there many times, and the one that follows the last copy is the likeliest.
        if source >= 0 or position <= done + _PROBE:
            near = old.find(probe, expected, expected + _NEARBY)
            source = source if near < 0 else near
        if source >= 0 and old.startswith(probe, source):
            reach = min(position - done, source, _NEARBY)
            before = new[position - reach : position][::-1]
            back = _common(before, 0, old[source - reach : source][::-1], 0)
            size = back + _common(new, position, old, source)
            if size >= LEAST_COPY:
                copies.append((position - back - done, source - back, size))
                done, expected = position - back + size, source - back + size
                position = done + _PROBE // 2  # many an edit is a word or a number
                continue
        # The longer nothing matches, the more lines are passed over. A copy reaches back for them.
        stride = min(_LEAST_LINE + (position - done) // 16, MARGIN)
        position = new.find(b"\n", position + stride) + 1 or len(new)
    return copies


def _common(one: bytes, start: int, other: bytes, other_start: int) -> int:
    """For how long the two agree from there on."""
    size, step = 0, 1024
    while step:
        piece = one[start + size : start + size + step]
        if len(piece) == step and other.startswith(piece, other_start + size):
            size += step
        else:
            step //= 2
    return size


def _write(copies: list[Copy]) -> bytes:
    """Each byte of each column is a block of its own, since each has its own statistics."""
    numbers, expected = [], 0
    for gap, source, size in copies:
        numbers += [gap, (source - expected) % LIMIT, size]
        expected = source + size
    table = struct.pack(f"<{len(numbers)}I", *numbers)
    deflate = zlib.compressobj(wbits=-15, strategy=zlib.Z_RLE)
    planes = (table[offset::12] for offset in range(12) if offset % 4 < 3)
    blocks = [deflate.compress(plane) + deflate.flush(zlib.Z_BLOCK) for plane in planes]
    return b"".join(blocks) + deflate.flush()
