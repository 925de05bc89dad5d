"""What scanning a project adds to scanning: links that travel, batches, and a look at one file."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Iterable

from rvce.client.scan.reading import Reader
from rvce.core.model.spec import PathRule
from rvce.core.sync import manifest, rules
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Rows, join
from rvce.core.sync.scan import Scanner, Skip, Source, Walk, leaves_out
from rvce.core.sync.statcache import StatCache, signature

_File = tuple[bytes, bytes, os.stat_result, bool]  # as `_add_file` takes it
_BATCH_FILES, _BATCH_BYTES = 400, 4 << 20
_OVERHEAD = 150  # the memory that holding a content takes, beyond its size


class ProjectScanner(Scanner):
    """A scanner for `[send]`. `contents` has small files that it read, by digest, within `room`."""

    def __init__(
        self,
        source: Source,
        stats: StatCache,
        skip_under: Callable[[PathRule, bytes], Skip],
        room: int = 0,
    ) -> None:
        super().__init__(source, stats, skip_under)
        self.contents: Rows = {}
        self._room, self._reader = room, Reader()
        self._is_walking = False
        self._unread: list[_File] = []
        self._being_read: list[_File] = []
        self._unread_bytes = 0
        self._holds = False  # the contents of the batch that is being read

    def add(self, entries: Iterable[PathRule], folder: bytes = b"", prefix: bytes = b"") -> None:
        with contextlib.closing(self._reader):
            super().add(entries, folder, prefix)

    def refresh(self, key: bytes) -> bool:
        """Look again at one file. False if that is not enough, and a whole scan is needed."""
        walks = [walk for walk in self.walks if manifest.within(key, walk.key)]
        rows = self.source.rows
        for walk in walks:
            below = key[len(walk.key) :].lstrip(b"/")
            path, old = join(walk.path, below), rows.get(join(walk.path, below))
            if not meets(walk, key, is_folder=False):
                continue
            folder = manifest.parent(path)
            if (old and not manifest.is_file(old)) or self.source.key(path) != key:
                return False
            try:
                status = os.lstat(os.path.join(self.source.root, key))
            except (FileNotFoundError, NotADirectoryError):
                # Only a whole scan can tell a folder that has been emptied.
                if old and not (below and self._has_other_files(path)):
                    return False
                rows.pop(path, None)
                continue
            if not stat.S_ISREG(status.st_mode) or (folder and folder not in rows):
                return False
            self._add_file(key, path, status, walk.compress)
        self.source.hollow = [top for top in self.source.hollow if not manifest.within(key, top)]
        return bool(walks) and not self.source.unsteady

    def _walk(self, walk: Walk) -> None:
        self._is_walking = True
        super()._walk(walk)
        self._is_walking = False
        while self._unread or self._being_read:
            self._next_batch()

    def _add_file(self, key: bytes, path: bytes, status: os.stat_result, compress: bool) -> None:
        if not self._is_walking or status.st_size > PIECE or key in self.source.restless:
            super()._add_file(key, path, status, compress)
        elif digest := self._stats.lookup(key, status):
            self._files += 1
            self._put_file(key, path, status, compress, digest)
        else:
            self._unread.append((key, path, status, compress))
            self._unread_bytes += status.st_size + _OVERHEAD
            if len(self._unread) == _BATCH_FILES or self._unread_bytes > _BATCH_BYTES:
                self._next_batch()

    def _next_batch(self) -> None:
        """Have the unread files read, and meanwhile add those of the batch before."""
        files, held = self._being_read, self._holds
        found = self._reader.finish() if files else []
        self._being_read, self._unread = self._unread, []
        if self._being_read:
            self._room, self._unread_bytes = self._room - self._unread_bytes, 0
            self._holds, place = self._room >= 0, self.source.place
            self._stats.before_reading()
            wanted = [(place(key), status.st_size) for key, _, status, _ in self._being_read]
            self._reader.begin(wanted, self._holds)
        for (key, path, status, compress), read in zip(files, found, strict=True):
            if read and read[0] == signature(status):
                self._files += 1
                self._stats.note(key, status, read[1])
                self._put_file(key, path, status, compress, read[1])
                if held:
                    self.contents[read[1]] = read[2]
            else:  # it has changed since the walk met it, or there is an error to report
                with contextlib.suppress(FileNotFoundError):
                    super()._add_file(key, path, status, compress)

    def _has_other_files(self, path: bytes) -> bool:
        folder = manifest.parent(path)
        names = os.listdir(os.path.dirname(self.source.locate(path)))
        return sum(manifest.is_file(self.source.rows.get(join(folder, n))) for n in names) > 1

    def _through_links(self, match: bytes) -> bytes:
        return self._add_links(match) or match

    def _add_links(self, match: bytes) -> bytes | None:
        """Add the links on the way to `match`, and say where it ends, if that is in the tree."""
        root, links, place, names = self.source.root, {}, b"", match.split(b"/")
        while names:
            name = names.pop(0)
            step = manifest.parent(place) if name == b".." else join(place, name)
            if name == b".." and not place:
                return None
            if name in (b"", b".", b"..") or not os.path.islink(os.path.join(root, step)):
                place = place if name in (b"", b".") else step
                continue
            target = os.readlink(os.path.join(root, step))
            if os.path.isabs(target):  # it must still lead there at the other end
                target = os.path.relpath(os.path.realpath(target), os.path.join(root, place))
            links[step] = target
            names[:0] = target.split(b"/")
        if not place or manifest.path_fault(place):
            return None
        for path, target in links.items():
            self._add_parents(path, b"", b"")
            self.source.rows[path] = manifest.link_entry(target)
        return place


def meets(walk: Walk, key: bytes, is_folder: bool) -> bool:
    """Whether the walk reaches `key`, which lies under its top, or leaves it out."""
    below = key[len(walk.key) :].lstrip(b"/")
    skipped = any(map(rules.ALWAYS_SKIPPED, below.split(b"/")))
    return not (skipped or leaves_out(walk.skip, walk.name, join(walk.name, below), is_folder))
