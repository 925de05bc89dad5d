"""The manifests that this folder's jobs were submitted with, by digest.

Each is stored as its change from an earlier one, so an edit costs about as much as its one row.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change, Rows
from rvce.core.sync.table import Edit, Table

_LONGEST_CHAIN = 50


class _Version(Record, kind="version"):
    """The blob is that of an `Edit` from `parent`, deflated."""

    parent: bytes = b""
    puts: int = 0
    removes: int = 0
    blob: bytes = b""

    def unpack(self) -> tuple[Rows, list[bytes]]:
        return Edit(puts=self.puts, removes=self.removes, blob=zlib.decompress(self.blob)).unpack()


class Versions:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / ".rvce" / "versions"

    def add(self, rows: Rows, version: bytes, known: Table) -> None:
        """Store a manifest under its digest. `known` is likely to be much like it."""
        if not version or self._chain(version):
            return
        parent = known.tag
        if not (depth := len(self._chain(parent))):
            parent = self._newest()
            depth = len(self._chain(parent))
        base = known.rows if parent == known.tag else self.get(parent)
        if base is None or not 0 < depth < _LONGEST_CHAIN:
            parent, base = manifest.EMPTY, {}
        change = Change.between(base, rows)
        edit = Edit.of(change.puts, change.removes)
        stored = _Version(parent, edit.puts, edit.removes, zlib.compress(edit.blob, 1))
        journal.rewrite(durable.private_folder(self.folder) / version.hex(), stored, flush=False)

    def get(self, version: bytes) -> Rows | None:
        """None if it is not here whole."""
        rows: Rows = {}
        for stored in reversed(self._chain(version)):
            puts, removes = stored.unpack()
            rows |= puts
            for path in removes:
                rows.pop(path, None)
        return rows if Change({}, rows, []).digest_after(manifest.EMPTY) == version else None

    def entries(self, versions: Iterable[bytes]) -> Iterator[bytes]:
        """Every entry of these versions, and some of their ancestors'."""
        for stored in self._needed(versions).values():
            yield from stored.unpack()[0].values()

    def unneeded(self, versions: Iterable[bytes]) -> list[Path]:
        needed = {version.hex() for version in self._needed(versions)}
        return [path for path in self._paths() if path.name not in needed]

    def newer_than(self, at: float) -> list[bytes]:
        return [bytes.fromhex(path.name) for path in self._paths() if path.stat().st_mtime > at]

    def _needed(self, versions: Iterable[bytes]) -> dict[bytes, _Version]:
        found: dict[bytes, _Version] = {}
        for version in versions:
            while version and version not in found and (stored := self._read(version)):
                found[version], version = stored, stored.parent
        return found

    def _chain(self, version: bytes) -> list[_Version]:
        """From this version back to a whole one. Empty if a link is missing."""
        chain = list(self._needed([version]).values())
        return chain if chain and not chain[-1].parent else []

    def _read(self, version: bytes) -> _Version | None:
        return journal.first(self.folder / version.hex(), _Version)

    def _paths(self) -> Iterable[Path]:
        return self.folder.glob("[0-9a-f]" * 18)

    def _newest(self) -> bytes:
        path = max(self._paths(), key=os.path.getmtime, default=None)
        return bytes.fromhex(path.name) if path else manifest.EMPTY
