"""Listing a folder, and laying it out again elsewhere by copies or by links."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rvce.core.storage import durable
from rvce.core.sync import manifest

_FICLONE = 0x40049409

Place = Callable[[bytes, bytes], object]  # given a file's path in the tree, and its new place


class Entry(NamedTuple):
    """A file, a folder or a symlink, by its path from the top."""

    path: bytes
    item: os.DirEntry[bytes] | None = None  # a file's
    mode: int = 0  # a folder's
    link: bytes = b""


def entries(
    root: bytes,
    shared: Callable[[bytes], bool] = lambda path: False,
    wanted: Callable[[bytes, bool], bool] = lambda path, is_folder: True,
    below: bytes = b"",
) -> Iterator[Entry]:
    """What is `wanted` under `root`, folders first. What is `shared` becomes a link to itself."""
    for item in list(os.scandir(os.path.join(root, below))):
        path, is_folder = manifest.join(below, item.name), item.is_dir(follow_symlinks=False)
        with contextlib.suppress(FileNotFoundError):  # another job removed it just now
            if shared(path):
                yield Entry(path, link=item.path)
            elif item.name == manifest.STATE or not wanted(path, is_folder):
                continue
            elif item.is_symlink():
                yield Entry(path, link=link_from(root, path, os.readlink(item.path)))
            elif is_folder:
                yield Entry(path, mode=stat.S_IMODE(item.stat().st_mode) | stat.S_IRWXU)
                yield from entries(root, shared, wanted, path)
            elif item.is_file():
                yield Entry(path, item)


def lay_out(listed: list[Entry], target: Path, place: Place) -> None:
    """A new folder is made under another name and then renamed, so one that exists is whole."""
    draft = durable.private_folder(target.parent) / f".{target.name}"
    durable.remove_tree(draft)
    try:
        draft.mkdir()
        for entry in listed:
            _make(entry, os.path.join(os.fsencode(draft), entry.path), place)
        os.rename(draft, target)
    except BaseException:
        durable.remove_tree(draft)
        raise


def lay_over(listed: list[Entry], target: Path, place: Place) -> None:
    """Put them into a folder that has files already. Nothing is written through a link."""
    root, kept_out = os.fsencode(target), set()
    for entry in listed:
        path = os.path.join(root, entry.path)
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if (
            manifest.parent(entry.path) in kept_out
            or (is_folder and not entry.mode)
            or (entry.mode and os.path.islink(path))
        ):
            kept_out.add(entry.path)
        elif not is_folder:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            _make(entry, path, place)


class Copier:
    """Copies files from under `root`, as clones for as long as the filesystem makes those."""

    def __init__(self, root: bytes) -> None:
        self._root, self._clones = root, sys.platform == "linux"

    def __call__(self, path: bytes, target: bytes) -> None:
        source = os.path.join(self._root, path)
        if self._clones:
            with open(source, "rb") as old, open(target, "wb") as new:
                try:
                    fcntl.ioctl(new, _FICLONE, old.fileno())
                except OSError:
                    self._clones = False
        if not self._clones:
            shutil.copyfile(source, target)
        shutil.copystat(source, target)


def unlink_shared(link: Path) -> None:
    """Remove a job's link to its chain's copy, and with the last such link the copy."""
    name = os.readlink(link)
    link.unlink()
    others = (item for item in os.scandir(link.parent) if item.is_symlink())
    if name.endswith("-chain") and all(os.readlink(item) != name for item in others):
        durable.remove_tree(link.with_name(name))


def make_read_only(path: bytes) -> None:
    os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~0o222)


def _make(entry: Entry, path: bytes, place: Place) -> None:
    if entry.link:
        os.symlink(entry.link, path)
    elif entry.mode:
        os.mkdir(path)
        os.chmod(path, entry.mode)
    else:
        try:
            place(entry.path, path)
        except FileNotFoundError:
            if entry.item and os.path.lexists(entry.item.path):
                raise


def link_from(root: bytes, path: bytes, text: bytes) -> bytes:
    """What a link at `path` under `root` must say in a copy, which lies elsewhere.

    One that leads into the tree must lead into the copy, and any other to where it did.
    """
    reached = os.path.join(root, manifest.parent(path), text)
    if not os.path.isabs(text):
        return text if manifest.within(os.path.normpath(reached), root) else reached
    for top in (root, os.path.realpath(root)):
        inside = os.path.relpath(text, top)
        if inside.partition(b"/")[0] not in (b"..", manifest.STATE):
            return os.path.relpath(text, os.path.join(top, manifest.parent(path)))
    return text
