"""The one append-only format: run checkpoints, manifests, job events and the audit log.

A segment is a header line, then records. A record is `CRC KIND BLOB-LENGTH JSON`, a newline, and
the blob. A damaged record is skipped and the rest is kept. NFS appends are not atomic, so a
segment has one writer at a time.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rvce.core.errors import FormatError
from rvce.core.storage import durable, records
from rvce.core.storage.records import Record

VERSION = 1
HEADER = b"rvce-journal %d\n" % VERSION
_HEADER = re.compile(rb"rvce-journal (\d{1,9})[.\n]")
_RECORD = re.compile(rb"([0-9a-f]{8}) (([a-z-]{1,40}) (\d{1,12}) (\{[^\n\0]*)\n)")


R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    blob: bytes = getattr(record, "blob", b"")
    line = b"%s %d %s\n" % (record.KIND.encode(), len(blob), records.dumps(record))
    return b"%08x %s%s" % (zlib.crc32(blob, zlib.crc32(line)), line, blob)


def decode(data: bytes, types: Iterable[type[R]], name: object = "a journal") -> Iterator[R]:
    """The sound records in `data`. Kinds that are not in `types` are passed over."""
    header = _HEADER.match(data)
    if header and int(header[1]) > VERSION:
        raise FormatError(f"{name} was written by a newer rvce: upgrade rvce to read it")
    known = {cls.KIND.encode(): cls for cls in types}
    position = 0
    while found := _RECORD.search(data, position):
        end = found.end() + int(found[4])
        blob = data[found.end() : end]
        if zlib.crc32(blob, zlib.crc32(found[2])) != int(found[1], 16):
            position = found.start() + 1
            continue
        position = end
        if found[3] in known:
            yield records.loads(known[found[3]], found[5], blob)


def read(path: Path, types: Iterable[type[R]]) -> list[R]:
    """One segment's records; none if it does not exist."""
    try:
        return list(decode(path.read_bytes(), types, path))
    except FileNotFoundError:
        return []


def first(path: Path, kind: type[R]) -> R | None:
    """The record that `rewrite` or `create` stored there, if any."""
    return next(iter(read(path, [kind])), None)


def append(path: Path, *entries: Record, flush: bool = True) -> None:
    data = b"".join(map(encode, entries))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | durable.BINARY, 0o600)
    new = os.fstat(descriptor).st_size == 0
    durable.write_and_close(descriptor, HEADER * new + data, path, flush)
    if new and flush:
        durable.flush_folder(path.parent)


def rewrite(path: Path, *entries: Record, flush: bool = True) -> None:
    """Replace a segment atomically. This is also how a single versioned record is stored."""
    durable.write_file(path, b"".join([HEADER, *map(encode, entries)]), flush=flush)


def create(path: Path, record: Record, *, flush: bool = True) -> bool:
    """Store one record unless `path` exists. Of several rivals exactly one gets True."""
    return durable.create_file(path, HEADER + encode(record), flush=flush)
