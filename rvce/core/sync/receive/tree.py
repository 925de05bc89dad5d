"""A receiver's only way into its tree: by descriptor, one name at a time, never through a link."""

from __future__ import annotations

import errno
import os
import stat
import unicodedata
from collections.abc import Callable

from rvce.core.sync import content, manifest

_BY_DESCRIPTOR = os.open in os.supports_dir_fd  # not on Windows
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0)
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EMLINK, errno.ENAMETOOLONG)


class Tree:
    """The folders of the last path stay open, so going through paths in order is cheap."""

    def __init__(self, root: bytes) -> None:
        self.root = root
        self._open: list[tuple[bytes, int]] = []

    def __enter__(self) -> Tree:
        return self

    def __exit__(self, *_: object) -> None:
        self.forget()

    def at(self, path: bytes) -> tuple[bytes, int | None]:
        """The name and `dir_fd` to hand to a call that does not follow links itself."""
        folder, _, name = path.rpartition(b"/")
        if _BY_DESCRIPTOR:
            return name, self._folder(folder)
        if b"\\" in path or b":" in path:  # on Windows either could lead out of the tree
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        for above in manifest.ancestors(path):
            if not stat.S_ISDIR(os.lstat(os.path.join(self.root, above)).st_mode):
                raise NotADirectoryError(errno.ENOTDIR, "Not a directory", above)
        return os.path.join(self.root, path), None

    def status(self, path: bytes) -> os.stat_result | None:
        try:
            name, folder = self.at(path)
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            error.filename = os.path.join(self.root, path)
            raise

    def open_file(self, path: bytes) -> int | None:
        """A descriptor to read, if `path` is a regular file that can be read."""
        try:
            name, folder = self.at(path)
            descriptor = os.open(name, content.READ | _NO_FOLLOW, dir_fd=folder)
        except OSError:
            return None
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return descriptor
        os.close(descriptor)
        return None

    def read_link(self, path: bytes) -> bytes:
        name, folder = self.at(path)
        return os.readlink(name, dir_fd=folder)

    def set_mode(self, path: bytes, mode: int) -> None:
        status = self.status(path)
        if status and stat.S_IFMT(status.st_mode) == stat.S_IFMT(mode):
            name, folder = self.at(path)
            # A folder keeps its setgid bit, which shared project areas depend on.
            kept = status.st_mode & stat.S_ISGID if stat.S_ISDIR(mode) else 0
            os.chmod(name, mode & 0o777 | kept, dir_fd=folder)

    def forget(self) -> None:
        """Call after a folder has been moved or removed."""
        while self._open:
            os.close(self._open.pop()[1])

    def name_folding(self) -> Callable[[bytes], str] | None:
        """If this disk takes unlike names for one, the function that makes them alike."""
        state = os.path.join(self.root, manifest.STATE)
        other = os.path.join(self.root, manifest.STATE.upper())
        if not (os.path.exists(other) and os.path.samefile(state, other)):
            return None
        return lambda path: unicodedata.normalize("NFD", os.fsdecode(path)).casefold()

    def _folder(self, path: bytes) -> int:
        stack = self._open
        if not stack:
            stack.append((b"", os.open(self.root, _FOLDER)))
        elif stack[-1][0] == path:
            return stack[-1][1]
        while not manifest.within(path, stack[-1][0]):
            os.close(stack.pop()[1])
        while stack[-1][0] != path:
            above, descriptor = stack[-1]
            name = path[len(above) :].lstrip(b"/").partition(b"/")[0]
            below = os.open(name, _FOLDER | _NO_FOLLOW, dir_fd=descriptor)
            stack.append((manifest.join(above, name), below))
        return stack[-1][1]
