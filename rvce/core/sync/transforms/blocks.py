"""A transformed stream: blocks that each say how they were made. Decoding trusts nothing. No I/O.

A block carries the checksum of the file's bytes that it gives. So a base that has changed, or
another zlib, shows at once, and nothing wrong is staged.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from rvce.core.sync.transforms import arrays, members, planes, tables
from rvce.core.sync.transforms.arrays import HISTORY, Read
from rvce.core.sync.transforms.members import Mark
from rvce.core.wire import compression

MOST = 1 << 20  # bytes in a block
MOST_MARKS = 4096
KINDS = ("array", "table", "none", "zstd", "lzma", "zlib")
_HEAD, _MARK = struct.Struct(">BIqIIII"), struct.Struct(">IB?")


class Block(NamedTuple):
    kind: str
    size: int
    packed: bytes
    old_start: int = 0
    old_size: int = 0

    def to_bytes(self, gives: bytes, marks: Sequence[Mark] = ()) -> bytes:
        """With `marks`, what the block holds is deflated to give the file's bytes."""
        listed = planes.pack([b"".join(_MARK.pack(*mark) for mark in marks)], False)
        place, sizes = (self.old_start, self.old_size), (len(listed), len(self.packed))
        head = _HEAD.pack(KINDS.index(self.kind), self.size, *place, *sizes, zlib.crc32(gives))
        return head + listed + self.packed


class Decoder:
    """Feed it bytes in any pieces. It raises ValueError if they do not give what they should."""

    def __init__(self, read_old: Read, inflated: bool, sink: compression.Sink) -> None:
        self._read_old = members.Expanded(read_old).read if inflated else read_old
        self._rebuilder = members.Rebuilder() if inflated else None
        self._sink, self._buffer, self._history = sink, bytearray(), b""

    def feed(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= _HEAD.size:
            kind, size, start, old_size, listed, length, crc = _HEAD.unpack_from(self._buffer)
            fits = size <= MOST and max(old_size, listed + length) <= 2 * MOST
            if not fits or kind >= len(KINDS) or abs(start) >> 60:
                raise ValueError("an impossible block")
            middle = _HEAD.size + listed
            if len(self._buffer) < middle + length:
                return
            marks, packed = self._buffer[_HEAD.size : middle], self._buffer[middle:][:length]
            del self._buffer[: middle + length]
            made = self._decode(Block(KINDS[kind], size, bytes(packed), start, old_size))
            self._history = (self._history + made)[-HISTORY:]
            if self._rebuilder:
                made = self._rebuilder.run(_marks(bytes(marks)), made)
            if zlib.crc32(made) != crc:
                raise ValueError("a block does not give the bytes that it should")
            self._sink(made)

    def _decode(self, block: Block) -> bytes:
        old = b""
        if block.old_size:
            old = arrays.padded(self._read_old, block.old_start, block.old_size)
        if block.kind == "array":
            made = arrays.decode(block.packed, block.size, self._history, old)
        elif block.kind == "table":
            made = tables.decode(block.packed, block.size)
        else:
            made = _decompress(block, old)
        if len(made) != block.size:
            raise ValueError("a block is not of its stated size")
        return made


def _decompress(block: Block, old: bytes) -> bytes:
    made = bytearray()

    def take(piece: bytes) -> None:
        made.extend(piece)
        if len(made) > block.size:
            raise ValueError("a block unpacks past its stated size")

    compression.decompressor(block.kind, old, take)(block.packed)
    return bytes(made)


def _marks(listed: bytes) -> list[Mark]:
    flat = planes.unpack(listed, MOST_MARKS * _MARK.size)
    if len(flat) % _MARK.size:
        raise ValueError("a mark is cut short")
    return list(map(Mark._make, _MARK.iter_unpack(flat)))
