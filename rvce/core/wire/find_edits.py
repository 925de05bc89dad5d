"""The sender's half of the `edits` codec. A far end gets it with its first delta."""

from __future__ import annotations

import itertools
import logging
import struct
import zlib
from collections.abc import Callable, Iterator

from rvce.core.wire import compression
from rvce.core.wire.edits import LEAST_COPY, LIMIT, MARGIN, Copy, context_of

_log = logging.getLogger(__name__)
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
        self._new, self._old_size = new, len(old)
        self._fresh_size = self._packed = 0

    def fresh(self, start: int = 0, end: int = LIMIT) -> bytes:
        """The bytes in this stretch of the new that no copy gives."""
        gaps = (gap for gap in self._gaps if gap[0] < end and gap[1] > start)
        return b"".join(self._new[max(first, start) : min(last, end)] for first, last in gaps)

    def pays(self, plain: float, longest_head: int) -> bool:
        """Whether it is less work than zstd alone, and packs smaller than its `plain` size."""
        self._fresh_size = len(fresh := self.fresh())
        # Indexing a byte of context takes about as long as compressing one.
        if len(fresh) + len(self.context) > 0.8 * (len(self._new) + self._old_size):
            return False
        trial = compression.compressor("zstd", 3, len(fresh), self.context)(fresh, True)
        self._packed = len(self.head) + len(trial)
        # Nothing can be decoded until the whole list has come, and a cut would lose it.
        return self._packed < plain and len(self.head) <= longest_head

    def lumps(self, rate: float, goal: Callable[[], int]) -> Iterator[tuple[bytes, int, int]]:
        """If it `pays`: what follows the head, in lumps of about `goal()` bytes.

        Each comes with the number of new bytes that it gives, and the step in which to send it.
        """
        size, work = len(self._new), self._fresh_size + len(self.context)
        level = compression.level_for(self._packed / (work + 1), rate)
        _log.debug("edits level %d for %d B, against %d B of old", level, size, self._old_size)
        compress = compression.compressor("zstd", level, self._fresh_size, self.context)
        position = counted = 0
        while position < size:
            wanted = goal()
            end = min(position + wanted * size // self._packed + 1, size)
            if some := compress(self.fresh(position, end), end == size):
                yield some, end - counted, 2 * wanted
                counted = end
            position = end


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
