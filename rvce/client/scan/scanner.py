"""What scanning a project adds to scanning: links that travel, and a look at just one file."""

from __future__ import annotations

import os
import stat

from rvce.core.sync import manifest, rules
from rvce.core.sync.manifest import join
from rvce.core.sync.scan import Scanner, Walk, leaves_out


class ProjectScanner(Scanner):
    """A scanner for `[send]`."""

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
