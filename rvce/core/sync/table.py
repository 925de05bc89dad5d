"""A dictionary of bytes that lasts, at a cost that follows the change and not its size.

It is one journal segment: a full copy, then changes, rewritten when those outweigh it. Each
change names the tag that it follows, so a damaged record leaves an older whole state, never a mix.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from rvce.core.errors import FormatError
from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Record
from rvce.core.sync.manifest import Rows


class Edit(Record, kind="edit"):
    """The blob is a 2-byte length for each key, value and removed key, then those bytes."""

    before: bytes = b""
    after: bytes = b""
    puts: int = 0
    removes: int = 0
    blob: bytes = b""

    @classmethod
    def of(
        cls, puts: Rows, removes: Sequence[bytes] = (), before: bytes = b"", after: bytes = b""
    ) -> Edit:
        parts = [*puts, *puts.values(), *removes]
        lengths = struct.pack(f">{len(parts)}H", *map(len, parts))
        return cls(before, after, len(puts), len(removes), lengths + b"".join(parts))

    def unpack(self) -> tuple[Rows, list[bytes]]:
        count, blob = 2 * self.puts + self.removes, self.blob
        if min(self.puts, self.removes) < 0 or 2 * count > len(blob):
            raise FormatError("a table in .rvce/sync is damaged; that folder is safe to delete")
        ends = list(itertools.accumulate(struct.unpack_from(f">{count}H", blob), initial=2 * count))
        parts = [blob[start:end] for start, end in zip(ends, ends[1:])]
        return dict(zip(parts, parts[self.puts : 2 * self.puts])), parts[2 * self.puts :]


class Table:
    """A stored dictionary, whose `rows` are changed in place by `refresh` and `update`."""

    def __init__(self, path: Path, *, flush: bool) -> None:
        self.rows: Rows = {}
        self.tag = b""
        self._path, self._flush = path, flush
        self._seen: object = None
        self._stored = 0  # rows in the file, superseded ones too

    def refresh(self) -> Table:
        """Catch up with what other processes have written."""
        version = self._version()
        if version != self._seen:
            self.rows.clear()
            self.tag, self._seen, self._stored = b"", version, 0
            for edit in journal.read(self._path, [Edit]):
                if edit.before == self.tag:
                    self._apply(*edit.unpack(), edit.after)
        return self

    def update(
        self, puts: Rows, removes: Sequence[bytes] = (), before: bytes = b"", after: bytes = b""
    ) -> None:
        """Does nothing unless the tag is still `before`."""
        if not puts and not removes:
            return
        durable.private_folder(self._path.parent)
        with Lock(self._path.with_suffix(".claim")):
            if self.refresh().tag != before:
                return
            self._seen = False  # if the write fails, memory and disk differ
            self._apply(puts, removes, after)
            if self._stored > 2 * len(self.rows) + 1000:
                journal.rewrite(self._path, Edit.of(self.rows, after=after), flush=self._flush)
                self._stored = len(self.rows)
            else:
                journal.append(self._path, Edit.of(puts, removes, before, after), flush=self._flush)
            self._seen = self._version()

    def _apply(self, puts: Rows, removes: Iterable[bytes], tag: bytes) -> None:
        self.rows.update(puts)
        self._stored += len(puts) + 1
        for key in removes:
            self.rows.pop(key, None)
        self.tag = tag

    def _version(self) -> object:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
