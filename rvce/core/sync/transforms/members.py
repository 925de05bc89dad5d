"""A gzip or zip file with its members inflated, and the way back to the same bytes. No I/O.

Deflate has no one right output. So a member counts only while this machine's zlib, at some
setting, gives the very bytes that the file has.
"""

from __future__ import annotations

import contextlib
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rvce.core.sync.transforms.arrays import Read

_STEP, _KEPT = 32 << 10, 6 << 20
_GZIP = re.compile(rb"\x1f\x8b\x08([\0-\x1f]).{6}", re.DOTALL)
_ZIP = re.compile(rb"PK\x03\x04.{4}\x08\0.{16}(.{4})", re.DOTALL)
# A setting is a level, plus 16 times zlib's memory level. The likeliest come first.
SETTINGS = tuple(16 * memory + level for memory in (8, 9) for level in (6, 9, 1, 4, 5, 2, 3, 7, 8))


class Part(NamedTuple):
    data: bytes
    member: int | None = None  # where its deflate stream starts; None for bytes between members
    last: bool = False  # of its member


class Mark(NamedTuple):
    """What to do with the next so many bytes."""

    size: int
    setting: int = 0  # 0 leaves them as they are
    last: bool = False


def expand(read: Read) -> Iterator[Part]:
    """The whole file, or as far as its first damaged member."""
    header, at = _GZIP if read(0, 2) == b"\x1f\x8b" else _ZIP, 0
    while data := read(at, _STEP):
        if not (found := header.search(data)):
            data = data if len(data) < _STEP else data[:-32]  # a header may lie across the edge
            yield Part(data)
            at += len(data)
            continue
        member = _past_header(read, at + found.end(), found[1])
        yield Part(read(at, member - at))
        at = -1
        for data, at in _inflate(read, member):
            yield Part(data, member, last=at >= 0)
        if at < 0:
            return


def setting_of(read: Read, member: int, likely: int) -> int:
    """One that gives the start of this member, or else 0."""
    for setting in dict.fromkeys((likely or SETTINGS[0], *SETTINGS)):
        deflate, made = _deflater(setting), b""
        for data, end in _inflate(read, member):
            if made := deflate.compress(data) + (deflate.flush() if end >= 0 else b""):
                break
        if made and read(member, len(made)) == made:
            return setting
    return 0


class Rebuilder:
    """Turns the expanded bytes back into the file's."""

    def __init__(self) -> None:
        self._deflate: Any = None

    def run(self, marks: Sequence[Mark], data: bytes) -> bytes:
        made, at = [], 0
        for size, setting, last in marks:
            part, at = data[at : at + size], at + size
            if setting:
                if setting not in SETTINGS:
                    raise ValueError("no such deflate setting")
                self._deflate = self._deflate or _deflater(setting)
                part = self._deflate.compress(part)
                if last:
                    part, self._deflate = part + self._deflate.flush(), None
            made.append(part)
        return b"".join(made)


class Expanded:
    """Reads of an expanded file, which may go back only a few megabytes."""

    def __init__(self, read: Read) -> None:
        self._parts, self._held, self._start = expand(read), bytearray(), 0

    def read(self, start: int, size: int) -> bytes:
        while self._start + len(self._held) < start + size and (part := next(self._parts, None)):
            self._held += part.data
            if (spare := len(self._held) - _KEPT) > 0:
                del self._held[:spare]
                self._start += spare
        start -= self._start
        return bytes(self._held[start : start + size]) if start >= 0 else b""


def _past_header(read: Read, at: int, fields: bytes) -> int:
    """`fields` are zip's two lengths, or gzip's flags."""
    if len(fields) == 4:
        return at + int(sum(struct.unpack("<HH", fields)))
    if fields[0] & 4:
        at += 2 + int.from_bytes(read(at, 2), "little")
    for name_or_comment in (8, 16):
        if fields[0] & name_or_comment:
            at += read(at, _STEP).find(0) + 1
    return at + (fields[0] & 2)


def _inflate(read: Read, at: int) -> Iterator[tuple[bytes, int]]:
    """Pieces, each with -1, but the last with where the member ends."""
    inflate = zlib.decompressobj(-15)
    with contextlib.suppress(zlib.error):
        while not inflate.eof:
            if not (packed := inflate.unconsumed_tail):
                at += len(packed := read(at, _STEP))
            data = inflate.decompress(packed, _STEP)
            if not (data or packed):
                return
            yield data, at - len(inflate.unused_data) if inflate.eof else -1


def _deflater(setting: int) -> Any:
    return zlib.compressobj(setting % 16, zlib.DEFLATED, -15, setting // 16)
