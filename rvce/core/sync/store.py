"""A tree's content store: files by digest, within a budget.

It gives deltas their bases, and a receiver what it held before. Here a miss costs only bytes; the
near end adds to it the files of its jobs. A large file has a copy of its own, and small ones are
compressed into numbered packs, which spares the inodes that quotas count.
"""

from __future__ import annotations

import contextlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import content, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Rows
from rvce.core.sync.table import Table

PLACE = struct.Struct(">II")  # pack and offset; if the file is compressed, its length follows
_PACK_SIZE = 16 << 20
_WORTH_COMPRESSING = 512


class ContentStore:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._index = Table(folder / "index", flush=False)

    def refresh(self) -> None:
        self._index.refresh()

    def has(self, row: bytes) -> bool:
        if manifest.size_of(row) > PIECE:
            return self.large(row).exists()
        return manifest.tail_of(row) in self._index.rows

    def small(self, row: bytes) -> bytes | None:
        place = self._index.rows.get(manifest.tail_of(row))
        if place is None:
            return None
        (pack, offset), length = PLACE.unpack_from(place), int.from_bytes(place[8:], "big")
        path = self.folder / f"pack-{pack}"
        with contextlib.suppress(OSError, zlib.error), open(path, "rb") as file:
            data = content.read_at(file.fileno(), offset, length or manifest.size_of(row))
            data = zlib.decompress(data) if length else data
            if content.small_digest(data) == manifest.tail_of(row):
                return data
        return None

    def large(self, row: bytes) -> Path:
        return self.folder / f"file-{manifest.tail_of(row).hex()}"

    def open_large(self, row: bytes) -> int | None:
        """Not verified again: if it is damaged, the receiver's check fails and it is not used."""
        with contextlib.suppress(OSError):
            return os.open(self.large(row), content.READ)
        return None

    def keep(
        self,
        files: Iterable[tuple[bytes, bytes]],
        locate: Callable[[bytes], bytes],
        *,
        leaving: bool = False,
        read: Callable[[bytes, bytes], bytes | None] = content.read_small,
    ) -> None:
        """Copy each file, given by its path and entry, if it still has that content.

        If they are `leaving` the tree, large ones are linked instead.
        """
        wanted, room = {}, self.limit
        sized = [(manifest.size_of(row), path, row) for path, row in files]
        for size, path, row in sorted(sized, key=lambda file: file[0] > PIECE):
            if 0 < size <= room and not self.has(row):
                wanted[manifest.tail_of(row)] = (locate(path), row)
                room -= size
        if not wanted:
            return
        try:
            with Lock(durable.private_folder(self.folder) / "claim"):
                self._evict(room)
                small = (file for file in wanted.values() if manifest.size_of(file[1]) <= PIECE)
                self._pack((row, read(path, row)) for path, row in small)
                for path, row in wanted.values():
                    if manifest.size_of(row) > PIECE:
                        self._keep_large(path, row, leaving)
        except OSError:
            self.make_room()

    def drop(self, rows: Iterable[bytes], unless_in: Rows) -> None:
        """Let go of versions that have been superseded. Small ones wait for their pack to age."""
        large = {manifest.tail_of(row): row for row in rows if manifest.size_of(row) > PIECE}
        for digest in large.keys() - map(manifest.tail_of, unless_in.values()) if large else ():
            self._drop_large(large[digest])

    def make_room(self) -> bool:
        """The disk is full: give up what can be spared. Whether there was anything."""
        files = [path for path in self.folder.glob("*") if path.is_file()]
        for path in files:
            path.unlink(missing_ok=True)
        self.refresh()
        return bool(files)

    def _drop_large(self, row: bytes) -> None:
        self.large(row).unlink(missing_ok=True)

    def _pack(self, files: Iterable[tuple[bytes, bytes | None]], first: int = 0) -> None:
        """Add small files, given by entry and content, to the last pack or from `first` on."""
        pack = first or max((int(path.name[5:]) for path in self.folder.glob("pack-*")), default=0)
        places: Rows = {}
        pending, full = iter(files), True
        while full:
            with open(self.folder / f"pack-{pack}", "ab") as target:
                offset = target.tell()
                while not (full := offset >= _PACK_SIZE) and (file := next(pending, None)):
                    if (data := file[1]) is not None:
                        place = PLACE.pack(pack, offset)
                        if len(data) >= _WORTH_COMPRESSING:
                            data = zlib.compress(data, 1)
                            place += len(data).to_bytes(4, "big")
                        places[manifest.tail_of(file[0])] = place
                        offset += target.write(data)
            pack += 1
        self._index.update(places)

    def _keep_large(self, path: bytes, row: bytes, leaving: bool) -> None:
        if leaving:
            with contextlib.suppress(OSError):
                os.link(path, self.large(row))
            return
        draft = self.folder / "file-draft"
        try:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as source:
                with open(draft, "wb") as target:
                    digest = content.copy(source.fileno(), target.fileno(), manifest.size_of(row))
                if digest == manifest.tail_of(row):
                    draft.replace(self.large(row))
        finally:
            draft.unlink(missing_ok=True)

    def _evict(self, room: int) -> None:
        """Keep what fits in `room`: small files before large ones, and then the newest."""
        files = [(path.stat(), path) for path in self.folder.glob("????-*")]
        files.sort(key=lambda file: (not file[1].name.startswith("pack-"), -file[0].st_ctime))
        doomed = []
        for status, path in files:
            room -= status.st_size
            doomed += [path] * (room < 0)
        if doomed:
            self._remove(doomed)

    def _remove(self, paths: list[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
        if packs := {int(path.name[5:]) for path in paths if path.name.startswith("pack-")}:
            rows = self._index.refresh().rows
            gone = [key for key, at in rows.items() if PLACE.unpack_from(at)[0] in packs]
            self._index.update({}, gone)
