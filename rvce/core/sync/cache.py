"""Copies of what a sender last sent, to compress the next version against.

It is bounded, may be deleted at any time, and a miss costs only bytes. A large file has a copy of
its own; small ones share numbered packs, which spares the inodes that quotas count.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import content, manifest
from rvce.core.sync.chunks import PIECE
from rvce.core.sync.manifest import Rows
from rvce.core.sync.table import Table

_PLACE = struct.Struct(">II")  # pack and offset
_PACK_SIZE = 16 << 20


class BaseCache:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._index = Table(folder / "index", flush=False)

    def refresh(self) -> None:
        self._index.refresh()

    def has(self, row: bytes) -> bool:
        if manifest.size_of(row) > PIECE:
            return self._large(row).exists()
        return manifest.tail_of(row) in self._index.rows

    def small(self, row: bytes) -> bytes | None:
        place = self._index.rows.get(manifest.tail_of(row))
        if place is None:
            return None
        pack, offset = _PLACE.unpack(place)
        with contextlib.suppress(OSError), open(self._folder / f"pack-{pack}", "rb") as file:
            data = content.read_at(file.fileno(), offset, manifest.size_of(row))
            if content.small_digest(data) == manifest.tail_of(row):
                return data
        return None

    def open_large(self, row: bytes) -> int | None:
        """Not verified again: if it is damaged, the receiver's check fails and it is not used."""
        with contextlib.suppress(OSError):
            return os.open(self._large(row), content.READ)
        return None

    def keep(self, files: Iterable[tuple[bytes, bytes]], locate: Callable[[bytes], bytes]) -> None:
        """Copy each file, given by its path and entry, if it still has that content."""
        wanted, room = {}, self._limit
        sized = [(manifest.size_of(row), path, row) for path, row in files]
        for size, path, row in sorted(sized, key=lambda file: file[0] > PIECE):
            if 0 < size <= room and not self.has(row):
                wanted[manifest.tail_of(row)] = (locate(path), row)
                room -= size
        if not wanted:
            return
        try:
            with Lock(durable.private_folder(self._folder) / "claim"):
                self._evict(room)
                self._keep_small([f for f in wanted.values() if manifest.size_of(f[1]) <= PIECE])
                for path, row in wanted.values():
                    if manifest.size_of(row) > PIECE:
                        self._keep_large(path, row)
        except OSError:
            self.clear()

    def drop(self, rows: Iterable[bytes], unless_in: Rows) -> None:
        """Forget versions that have been superseded. Small ones wait for their pack to age."""
        large = {manifest.tail_of(row): row for row in rows if manifest.size_of(row) > PIECE}
        for digest in large.keys() - map(manifest.tail_of, unless_in.values()) if large else ():
            self._large(large[digest]).unlink(missing_ok=True)

    def clear(self) -> bool:
        """Whether that made any room."""
        files = [path for path in self._folder.glob("*") if path.is_file()]
        for path in files:
            path.unlink(missing_ok=True)
        self.refresh()
        return bool(files)

    def _large(self, row: bytes) -> Path:
        return self._folder / f"file-{manifest.tail_of(row).hex()}"

    def _keep_small(self, files: list[tuple[bytes, bytes]]) -> None:
        pack = max((int(path.name[5:]) for path in self._folder.glob("pack-*")), default=0)
        places: Rows = {}
        files.reverse()
        while files:
            with open(self._folder / f"pack-{pack}", "ab") as target:
                offset = target.tell()
                while files and offset < _PACK_SIZE:
                    path, row = files.pop()
                    data = content.read_small(path, row)
                    if data is not None:
                        places[manifest.tail_of(row)] = _PLACE.pack(pack, offset)
                        offset += target.write(data)
            pack += 1
        self._index.update(places)

    def _keep_large(self, path: bytes, row: bytes) -> None:
        draft = self._folder / "file-draft"
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as source:
            with open(draft, "wb") as target:
                digest = content.copy(source.fileno(), target.fileno(), manifest.size_of(row))
            if digest == manifest.tail_of(row):
                draft.replace(self._large(row))
        draft.unlink(missing_ok=True)

    def _evict(self, room: int) -> None:
        """Keep the newest that fit in `room`."""
        files = [(path.stat(), path) for path in self._folder.glob("????-*")]
        packs = set()
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            room -= status.st_size
            if room < 0:
                path.unlink()
                if path.name.startswith("pack-"):
                    packs.add(int(path.name[5:]))
        if packs:
            rows = self._index.refresh().rows
            self._index.update({}, [k for k, at in rows.items() if _PLACE.unpack(at)[0] in packs])
