"""Which version of each path a fetch last brought, and from which workspace.

A file that still equals it is no edit. It is written before the file is, so `watch` can tell.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import records
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.scan import Source
from rvce.core.sync.table import Table

_PLACE_SIZE = 8
REHEARSAL = b"rehearse"


def place_of(remote: RemoteSettings, rehearsal: bool) -> bytes:
    """A short name for a workspace."""
    whole = hashlib.sha256(records.dumps([remote.host, remote.command, remote.dir])).digest()
    return REHEARSAL if rehearsal else whole[:_PLACE_SIZE]


class FetchedFiles:
    """A row is the workspace, whether the file had another name there, and its content."""

    def __init__(self, sync: Path) -> None:
        self._table = Table(sync / "fetched", flush=False)

    def note(self, place: bytes, rows: Rows, renamed: set[bytes]) -> None:
        flags = {path: bytes([path in renamed]) for path in rows}
        self._table.update({path: place + flags[path] + row[2:] for path, row in rows.items()})

    def came_from(self, path: bytes) -> bytes | None:
        return self._table.rows.get(path, b"")[:_PLACE_SIZE] or None

    def is_as_fetched(self, key: bytes, row: bytes) -> bool:
        return self._table.rows.get(key, b"")[_PLACE_SIZE + 1 :] == row[2:]

    def mark(self, source: Source, place: bytes) -> None:
        """Have what came from this workspace, and is unchanged, yield to a newer version there."""
        for path in self.refresh()._table.rows.keys() & source.rows.keys():
            row = source.rows[path]
            unchanged = self._table.rows[path] == place + b"\0" + row[2:]
            if unchanged and manifest.is_file(row) and source.key(path) == path:
                source.rows[path] = manifest.yielding(row)

    def refresh(self) -> FetchedFiles:
        self._table.refresh()
        return self
