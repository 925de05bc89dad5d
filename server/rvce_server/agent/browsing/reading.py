"""`rvce cat`: sending part of a file, which may be written meanwhile.

Once it has been sent, the span is read again and hashed. The near end succeeds only if that is
what it printed, so a file may grow, but two versions of it cannot pass for one.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rvce.core.errors import FileError, LimitError
from rvce.core.messages.browsing import Closed, Opened, ReadFile
from rvce.core.sync import content, statcache
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel
from rvce_server.agent.browsing import places, spans
from rvce_server.agent.context import Context
from rvce_server.runner import outputs

_SAMPLE = 64 << 10  # a shorter span is not worth timing the link for
_LONGEST_GENERATED = 16 << 20


class _File(NamedTuple):
    read: spans.Read
    size: int
    stamp: bytes  # empty if nothing shows whether it has changed
    modified: int


def read_file(request: ReadFile, context: Context) -> Closed:
    found, channel, held = places.find(request.place, context.jobs), context.channel, request.held
    with _opened(found.path) as file:
        start, end = spans.bounds(request.span, file.size, file.read)
        at = start + (held.size if held else 0)
        may_differ = held and not (file.stamp and file.stamp == held.stamp)
        if held and (at > end or (may_differ and _digest(file, start, at) != held.digest)):
            return Closed()
        codec, level = _codec(request.codecs, file.read(at, min(_SAMPLE, end - at)), channel)
        is_later = bool(found.job and found.job.final and file.modified > outputs.ended(found.job))
        channel.send(Opened(start, end, file.stamp, codec, is_later), more=True)
        compress = compression.compressor(codec, level, end - at)
        # A cut loses the piece in flight, so pieces grow only as the connection proves itself.
        while at < end and (data := file.read(at, min(4 * channel.portion, end - at))):
            at += len(data)
            channel.send_data(compress(data, at == end))
        return Closed(_digest(file, start, end) if at == end else b"")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_File]:
    _require_file(path, path.stat())  # merely to open a device may act on it
    descriptor = os.open(path, content.READ)
    try:
        _require_file(path, status := os.fstat(descriptor))
        if status.st_blocks or status.st_size > _SAMPLE:
            read = functools.partial(content.read_at, descriptor)
            yield _File(read, status.st_size, statcache.signature(status), status.st_mtime_ns)
            return
        # Files under /proc and /sys misstate their size, and differ at each reading.
        data = content.read_at(descriptor, 0, _LONGEST_GENERATED)
        if len(data) == _LONGEST_GENERATED:
            raise LimitError(f"{path} states no size, and has {len(data) >> 20} MiB or more")
        yield _File(lambda at, size: data[at : at + size], len(data), b"", status.st_mtime_ns)
    finally:
        os.close(descriptor)


def _require_file(path: Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise FileError(f"{path} is a folder. `rvce ls` lists it.")
    if not stat.S_ISREG(status.st_mode):
        raise FileError(f"{path} is a FIFO, a socket or a device, and only files can be read")


def _codec(wanted: tuple[str, ...], sample: bytes, channel: Channel) -> tuple[str, int]:
    codecs = tuple(codec for codec in compression.available() if codec in wanted)
    is_long = len(sample) == _SAMPLE
    rate = channel.rate(ask=is_long, wary=True)
    # A file's start may be all that does not compress, so a long one is never sent as it is.
    ratio = min(compression.ratio(codecs, sample, b""), 0.9 if is_long else 1)
    return compression.choose(codecs, ratio, rate, bulk=False)


def _digest(file: _File, start: int, end: int) -> bytes:
    digest = hashlib.sha256()
    for at in range(start, end, content.BLOCK):
        digest.update(file.read(at, min(content.BLOCK, end - at)))
    return digest.digest()
