"""What each file of a tree held when it was last read, so that it need not be read again.

A row is the file's signature, whether that can be trusted, whether rvce put the content there,
and its digest. Times are compared only with the same filesystem's own clock.
"""

from __future__ import annotations

import contextlib
import os
import struct
import time
from collections.abc import Iterable
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.sync import content
from rvce.core.sync.manifest import Rows
from rvce.core.sync.table import Table

_SIGNATURE = struct.Struct(">QqqQ")
_COARSEST_TICK = 2_000_000_000  # FAT's, in nanoseconds


def signature(status: os.stat_result) -> bytes:
    inode = status.st_ino % 2**64  # Windows has 128 bits
    return _SIGNATURE.pack(status.st_size, status.st_mtime_ns, _changed(status), inode)


def _changed(status: os.stat_result) -> int:
    """On Windows the ctime is when the file was made."""
    return status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns


class StatCache:
    """The digests of a tree's files. As a context, it is read on entry and saved on exit.

    Writes through `mmap` need not move a file's times. So while a job may be writing, set
    `provisional`: what is read then is trusted only by others who have set it.
    """

    provisional = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._table = Table(folder / "stats", flush=False)
        self._new: Rows = {}
        self._gone: list[bytes] = []
        self._stamp: os.stat_result | None = None

    def __enter__(self) -> StatCache:
        self._table.refresh()
        self._stamp, self.provisional = None, False
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # results must be fetchable from a full disk
            self._table.update(self._new, self._gone)
            self._new, self._gone = {}, []

    def lookup(self, key: bytes, status: os.stat_result) -> bytes | None:
        row = self._table.rows.get(key)
        trusted = row and 0 < row[32] <= 1 + self.provisional
        return row[34:] if row and trusted and row[:32] == signature(status) else None

    def read(self, key: bytes, descriptor: int) -> tuple[os.stat_result, bytes]:
        """Hash an open file, at the length that it has now."""
        self.before_reading()
        status = os.fstat(descriptor)
        digest = content.file_digest(descriptor, status.st_size)
        self.note(key, status, digest)
        return status, digest

    def before_reading(self) -> None:
        if self._stamp is None:
            with contextlib.suppress(OSError):
                self._stamp = self.clock()

    def note(self, key: bytes, status: os.stat_result, digest: bytes) -> None:
        """What a file held when it was read, which must be since `before_reading`."""
        now = self._stamp
        # A second write in the same tick of the clock would leave the signature as it is.
        margin = 0 if now and status.st_dev == now.st_dev else _COARSEST_TICK
        trusted = now is not None and _changed(status) < now.st_mtime_ns - margin
        self._record(key, status, digest, trusted << self.provisional, self.was_placed(key, digest))

    def placed(self, key: bytes, status: os.stat_result, digest: bytes) -> None:
        """rvce has just put this file there. A later write would move its mtime to now."""
        self._record(key, status, digest, status.st_mtime_ns < _changed(status), placed=True)

    def was_placed(self, key: bytes, digest: bytes) -> bool:
        return self._row(key)[33:] == b"\1" + digest

    def last_seen(self, key: bytes) -> tuple[int, int, int]:
        """The file's size, and when its content and when anything about it changed, in ns."""
        return _SIGNATURE.unpack_from(self._row(key) or bytes(32))[:3]

    def modified(self, key: bytes, digest: bytes) -> int:
        """When the file was last written, if it has this content; else 0."""
        return self.last_seen(key)[1] if self._row(key)[34:] == digest else 0

    def written_after(self, at: int) -> list[bytes]:
        """The keys of files last written after this time, and of any from before 1970."""
        since = at.to_bytes(8, "big")
        both = (self._table.rows, self._new)
        return [key for rows in both for key, row in rows.items() if row[8:16] > since]

    def forget(self, keys: Iterable[bytes]) -> None:
        self._gone += (key for key in keys if key in self._table.rows)

    def clock(self) -> os.stat_result:
        """The status of a file touched just now."""
        path = durable.private_folder(self._folder) / "clock"
        path.touch(0o600)
        return path.stat()

    def next_tick(self) -> int:
        """A time later than that of anything written so far, and not in the future."""
        first, pause = self.clock().st_mtime_ns, 0.001
        while (now := self.clock().st_mtime_ns) == first and pause < 3:
            time.sleep(pause)
            pause *= 2
        return now

    def _row(self, key: bytes) -> bytes:
        return self._new.get(key) or self._table.rows.get(key, b"")

    def _record(
        self, key: bytes, status: os.stat_result, digest: bytes, trusted: int, placed: bool
    ) -> None:
        self._new[key] = signature(status) + bytes((trusted, placed)) + digest
