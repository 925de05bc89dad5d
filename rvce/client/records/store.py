"""The near end's content store, which also keeps the files that its jobs were submitted with.

A large file that a job had gets a twin, `kept-<digest>`. That is empty while the file is current,
and holds it compressed from then on.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, cast

from rvce.client.folder import state_folder
from rvce.client.records.journal import unfinished
from rvce.client.records.versions import Versions
from rvce.core.log import suppressed
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import content, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Rows
from rvce.core.sync.scan import Source
from rvce.core.sync.state import TreeState
from rvce.core.sync.store import PLACE, ContentStore

BUDGET = 2 << 30
_WORTH_COMPRESSING = 0.9


def tree_state(folder: Path) -> TreeState:
    state_folder(folder)
    return TreeState(folder, BUDGET, JobStore)


def store_of(state: TreeState) -> JobStore:
    assert isinstance(state.store, JobStore)
    state.store.refresh()
    return state.store


class JobStore(ContentStore):
    """A store that is slow to give up the files that a job had, or that a frozen run needs."""

    def keep(
        self,
        files: Iterable[tuple[bytes, bytes]],
        locate: Callable[[bytes], bytes],
        *,
        leaving: bool = False,
        read: Callable[[bytes, bytes], bytes | None] = content.read_small,
    ) -> None:
        """Smallest first, up to half the budget, so that one large tree cannot evict the rest."""
        chosen = list(files)
        if sum(manifest.size_of(row) for _, row in chosen) > self.limit // 2:
            chosen.sort(key=lambda file: manifest.size_of(file[1]))
            room = self.limit // 2
            chosen = [file for file in chosen if (room := room - manifest.size_of(file[1])) >= 0]
        super().keep(chosen, locate, leaving=leaving, read=read)

    def keep_for_a_job(self, source: Source, *, large: bool, at_hand: Rows | None = None) -> None:
        """Keep a job's small files, and with `large` the others too.

        `at_hand` has contents by their digest, which spares reading those files again.
        """
        contents = at_hand or {}

        def read(place: bytes, row: bytes) -> bytes | None:
            return contents.get(manifest.tail_of(row)) or content.read_small(place, row)

        files = [
            (path, row)
            for path, row in source.rows.items()
            if manifest.is_file(row) and (large or path not in source.large)
        ]
        self.keep(files, source.locate, read=read)
        for row in (source.rows[p] for p in source.large if large and p in source.rows):
            if self.has(row) and not self._twin(row).exists():
                with suppressed("keeping a job's file", OSError):
                    self._twin(row).touch(0o600)

    def holds(self, row: bytes) -> bool:
        """Whether it has this file, in any form."""
        if manifest.size_of(row) <= PIECE:
            return not manifest.size_of(row) or self.has(row)
        return self.has(row) or self._is_compressed(row)

    def copy_out(self, row: bytes, target: Path) -> bool:
        """Write a file's content. False, with nothing written, unless it is here and sound."""
        size = manifest.size_of(row)
        if size <= PIECE:
            data = self.small(row) if size else b""
            return data is not None and target.write_bytes(data) == size
        damaged = contextlib.suppress(FileNotFoundError, EOFError, zlib.error, gzip.BadGzipFile)
        with damaged, self._open(row) as source, open(target, "w+b") as file:
            while block := source.read(content.BLOCK):
                if block == content.ZEROS:
                    file.seek(len(block), os.SEEK_CUR)
                else:
                    file.write(block)
            file.truncate()
            file.flush()
            if content.file_digest(file.fileno(), file.tell()) == manifest.tail_of(row):
                return True
        target.unlink(missing_ok=True)
        return False

    def thaw(self, row: bytes) -> Path | None:
        """Where a large file can be read as it is."""
        if not self.has(row) and self._is_compressed(row):
            draft = self.folder / f"file-{os.urandom(4).hex()}"
            if self.copy_out(row, draft):
                draft.replace(self.large(row))
        return self.large(row) if self.has(row) else None

    def make_room(self) -> bool:
        """Remove the large files that no job has had. Returns whether there were any."""
        if not Versions(self._project).folder.exists():
            return super().make_room()
        files = self.folder.glob("file-*")
        spare = [path for path in files if not path.with_name(f"kept-{path.name[5:]}").exists()]
        return self._frees(spare)

    def give_up_history(self, needed: int) -> bool:
        """Remove earlier jobs' large files, or else the rest, unless all that is too little."""
        large = [*self.folder.glob("file-*"), *self.folder.glob("kept-*")]
        packs = list(self.folder.glob("pack-*"))
        helps = sum(path.stat().st_size for path in large + packs) >= needed
        return helps and (self._frees(large) or self._frees(packs))

    def _frees(self, paths: list[Path]) -> bool:
        with durable.if_there_is_room():  # the index may go on naming what has gone
            self._remove(paths)
        return not all(path.exists() for path in paths)

    def trim(self, entries: Iterable[bytes], dry_run: bool) -> int:
        """Remove all but the content of these entries, and say how much room that makes."""
        needed = {manifest.tail_of(row): row for row in entries if manifest.is_file(row)}
        if not self.folder.is_dir():
            return 0
        with Lock(self.folder / "claim"):
            names = {digest.hex() for digest in needed}
            large = (*self.folder.glob("file-*"), *self.folder.glob("kept-*"))
            doomed = [path for path in large if path.name[5:] not in names]
            packs, places = list(self.folder.glob("pack-*")), dict(self._index.refresh().rows)
            sizes = _stored_sizes(places, {int(p.name[5:]): p.stat().st_size for p in packs})
            unused = sum(size for digest, size in sizes.items() if digest not in needed)
            freed = unused + sum(path.stat().st_size for path in doomed)
            if not dry_run:
                self._repack(packs * bool(unused), [needed[it] for it in places if it in needed])
                super()._remove(doomed)
        return freed

    @property
    def _project(self) -> Path:
        return self.folder.parents[1]

    def _repack(self, packs: list[Path], rows: list[bytes]) -> None:
        """The old packs go only once the index leads to the new ones."""
        if packs:
            first = max(int(path.name[5:]) for path in packs) + 1
            self._pack(((row, self.small(row)) for row in rows), first)
            durable.flush_filesystem(self.folder)
            super()._remove(packs)

    def _remove(self, paths: list[Path]) -> None:
        """Spares the files of runs that are yet to be sent."""
        waiting = (run for run in unfinished(self._project) if run.plan.frozen and not run.job)
        versions = {run.scanned.version for run in waiting if run.scanned and paths}
        trees = filter(None, map(Versions(self._project).get, versions))
        digests = {manifest.tail_of(row) for rows in trees for row in rows.values()}
        places = self._index.refresh().rows
        spared = {str(PLACE.unpack_from(places[digest])[0]) for digest in digests & places.keys()}
        spared |= {digest.hex() for digest in digests}
        super()._remove([path for path in paths if path.name[5:] not in spared])

    def _drop_large(self, row: bytes) -> None:
        with suppressed("compressing a job's file", OSError):
            if (
                self._twin(row).exists()
                and not self._is_compressed(row)
                and not self._compress(row)
            ):
                return
            super()._drop_large(row)

    def _compress(self, row: bytes) -> bool:
        draft = self.folder / f"kept-{os.urandom(4).hex()}"
        with open(self.large(row), "rb") as source:
            sample = content.read_at(source.fileno(), manifest.size_of(row) // 2, PIECE // 2)
            if len(zlib.compress(sample, 1)) > _WORTH_COMPRESSING * len(sample):
                return False
            try:
                with gzip.open(draft, "wb", compresslevel=1) as target:
                    shutil.copyfileobj(source, target, content.BLOCK)
                durable.flush_file(draft)
                draft.replace(self._twin(row))
            finally:
                draft.unlink(missing_ok=True)
        return True

    def _open(self, row: bytes) -> IO[bytes]:
        if self.has(row):
            return open(self.large(row), "rb")
        return cast("IO[bytes]", gzip.open(self._twin(row), "rb"))

    def _twin(self, row: bytes) -> Path:
        return self.folder / f"kept-{manifest.tail_of(row).hex()}"

    def _is_compressed(self, row: bytes) -> bool:
        return self._twin(row).exists() and self._twin(row).stat().st_size > 0


def _stored_sizes(places: Rows, pack_sizes: dict[int, int]) -> dict[bytes, int]:
    """The room that each small file takes, which runs to the next file in its pack."""
    sizes, ends = {}, dict(pack_sizes)
    for digest, place in sorted(places.items(), key=lambda item: item[1], reverse=True):
        pack, offset = PLACE.unpack_from(place)
        if pack in ends:
            sizes[digest], ends[pack] = ends[pack] - offset, offset
    return sizes
