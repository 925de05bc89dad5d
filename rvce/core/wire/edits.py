"""New bytes as long copies from old ones, and the fresh bytes between them.

zstd's strong levels index every byte, old and new, though most of a delta is a few long copies.
Finding those by their lines is far quicker. Then zstd sees only the fresh bytes, against their
context: the old bytes that were dropped, or that lie near an edit.

On the link, the list of copies comes first, deflated. The fresh bytes follow, compressed.
"""

from __future__ import annotations

import itertools
import struct
import zlib
from collections import deque
from collections.abc import Callable

_Copy = tuple[int, int, int]  # the fresh bytes before it, where it starts in the old, and its size
_Sink = Callable[[bytes], None]
_Feed = Callable[[bytes], object]

LIMIT = 1 << 24  # a number has three bytes, so the old and the new must each be shorter
_LEAST_COPY = 64
_MOST_HEAD = 9 * LIMIT // _LEAST_COPY
_LEAST_LINE = 8
_PROBE = 32
_NEARBY = 4096
_MARGIN = 512  # of context, at each end of a copy


class Edits:
    def __init__(self, old: bytes, new: bytes) -> None:
        copies = _find_copies(old, new)
        self.head, self.context = _write(copies), _context(old, copies)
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


class Patcher:
    """Gives `sink` the new bytes as they become known. `decompressor` takes a prefix and a sink."""

    def __init__(
        self, old: bytes, sink: _Sink, decompressor: Callable[[bytes, _Sink], _Feed]
    ) -> None:
        self._old, self._sink, self._decompressor = old, sink, decompressor
        self._inflate, self._head = zlib.decompressobj(-15), b""
        self._decompress: _Feed | None = None

    def __call__(self, data: bytes) -> None:
        if not self._decompress:
            try:
                self._head += self._inflate.decompress(data, _MOST_HEAD + 1 - len(self._head))
            except zlib.error as error:
                raise ValueError(str(error)) from None
            if len(self._head) > _MOST_HEAD:
                raise ValueError("too many copies")
            if not self._inflate.eof:
                return
            copies = _read(self._head, len(self._old))
            weave = _Weaver(self._old, copies, self._sink)
            self._decompress = self._decompressor(_context(self._old, copies), weave)
            weave(b"")
            data = self._inflate.unused_data
        if data:
            self._decompress(data)


class _Weaver:
    """Puts the copies between the fresh bytes. It knows no `Patcher`, so no cycle holds `old`."""

    def __init__(self, old: bytes, copies: list[_Copy], sink: _Sink) -> None:
        self._old, self._copies, self._sink = old, deque(copies), sink
        self._given = 0  # fresh bytes since the last copy

    def __call__(self, fresh: bytes) -> None:
        woven, used = bytearray(), 0
        while self._copies and self._copies[0][0] - self._given <= len(fresh) - used:
            gap, source, size = self._copies.popleft()
            end = used + gap - self._given
            woven += fresh[used:end] + self._old[source : source + size]
            used, self._given = end, 0
            if len(woven) > 1 << 18:  # so that the sink can stop a bomb
                self._sink(bytes(woven))
                woven.clear()
        self._given += len(fresh) - used
        self._sink(bytes(woven) + fresh[used:])


def _find_copies(old: bytes, new: bytes) -> list[_Copy]:
    lines = old.split(b"\n", len(old) // _LEAST_LINE)
    starts = dict(zip(lines, itertools.accumulate((len(it) + 1 for it in lines), initial=0)))
    copies: list[_Copy] = []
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
            if size >= _LEAST_COPY:
                copies.append((position - back - done, source - back, size))
                done, expected = position - back + size, source - back + size
                position = done + _PROBE // 2  # many an edit is a word or a number
                continue
        # The longer nothing matches, the more lines are passed over. A copy reaches back for them.
        stride = min(_LEAST_LINE + (position - done) // 16, _MARGIN)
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


def _context(old: bytes, copies: list[_Copy]) -> bytes:
    kept, position = [], 0
    for source, size in sorted(copy[1:] for copy in copies if copy[2] > 2 * _MARGIN):
        kept.append(old[position : source + _MARGIN])
        position = max(position, source + size - _MARGIN)
    return b"".join([*kept, old[position:]])


def _write(copies: list[_Copy]) -> bytes:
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


def _read(head: bytes, old_size: int) -> list[_Copy]:
    count, copies, expected = len(head) // 9, [], 0
    for index in range(count):
        row = head[index::count]
        gap, skip, size = (int.from_bytes(row[at : at + 3], "little") for at in (0, 3, 6))
        source = (expected + skip) % LIMIT
        expected = source + size
        if expected > old_size:
            raise ValueError("a copy from outside the old version")
        copies.append((gap, source, size))
    return copies
