"""New bytes as long copies from old ones, and the fresh bytes between them.

zstd's strong levels index every byte, old and new, though most of a delta is a few long copies.
Finding those by their lines is far quicker. Then zstd sees only the fresh bytes, against their
context: the old bytes that were dropped, or that lie near an edit.

On the link, the list of copies comes first, deflated. The fresh bytes follow, compressed.
"""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable

Copy = tuple[int, int, int]  # the fresh bytes before it, where it starts in the old, and its size
_Sink = Callable[[bytes], None]
_Feed = Callable[[bytes], object]

LIMIT = 1 << 24  # a number has three bytes, so the old and the new must each be shorter
LEAST_COPY = 64
_MOST_HEAD = 9 * LIMIT // LEAST_COPY
MARGIN = 512  # of context, at each end of a copy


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
            self._decompress = self._decompressor(context_of(self._old, copies), weave)
            weave(b"")
            data = self._inflate.unused_data
        if data:
            self._decompress(data)


class _Weaver:
    """Puts the copies between the fresh bytes. It knows no `Patcher`, so no cycle holds `old`."""

    def __init__(self, old: bytes, copies: list[Copy], sink: _Sink) -> None:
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


def context_of(old: bytes, copies: list[Copy]) -> bytes:
    kept, position = [], 0
    for source, size in sorted(copy[1:] for copy in copies if copy[2] > 2 * MARGIN):
        kept.append(old[position : source + MARGIN])
        position = max(position, source + size - MARGIN)
    return b"".join([*kept, old[position:]])


def _read(head: bytes, old_size: int) -> list[Copy]:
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
