"""Looking at what a receiver's tree really holds."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable

from rvce.core.errors import ConflictError
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.plan import Found
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.statcache import StatCache
from rvce.core.text import printable

MARK = struct.Struct(">QqQ")


def mark(status: os.stat_result) -> bytes:
    """Without the ctime, which moves when another hard link to the file is replaced."""
    return MARK.pack(status.st_size, status.st_mtime_ns, status.st_ino % 2**64)


def differences(
    tree: Tree, stats: StatCache, paths: Iterable[bytes], target: Rows
) -> dict[bytes, Found | None]:
    """Those of `paths` that are not on disk as `target` has them."""
    found: dict[bytes, Found | None] = {}
    for path in paths:
        # Nothing can be inside a folder that is absent.
        status = None if found.get(manifest.parent(path), True) is None else tree.status(path)
        if status is None:
            found[path] = None
        elif (row := _entry(tree, stats, path, status)) != (wanted := target.get(path)) and not (
            wanted and row == manifest.unmarked(wanted)
        ):
            found[path] = Found(row, mark(status), stats.was_placed(path, manifest.tail_of(row)))
    return found


def without_aliases(tree: Tree, target: Rows, leaving: list[bytes]) -> list[bytes]:
    """On a disk that is blind to case: refuse twins, and never remove a wanted path's twin."""
    fold = tree.name_folding()
    if fold is None:
        return leaving
    seen: dict[str, bytes] = {}
    for path in target:
        if (twin := seen.setdefault(fold(path), path)) != path:
            raise ConflictError(
                f"{printable(twin)} and {printable(path)} are one name on the disk that holds "
                f"{printable(tree.root)}; rename one of them or leave it out"
            )
    return [path for path in leaving if fold(path) not in seen]


def _entry(tree: Tree, stats: StatCache, path: bytes, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return manifest.link_entry(tree.read_link(path))
    if not stat.S_ISREG(status.st_mode):
        return manifest.entry(status.st_mode)
    digest = stats.lookup(path, status)
    if digest is None and (descriptor := tree.open_file(path)) is not None:
        try:
            status, digest = stats.read(path, descriptor)
        finally:
            os.close(descriptor)
    return manifest.entry(status.st_mode, status.st_size, digest or b"unreadable")
