"""The part of a stage where new folders are laid out as they will be, to move in with one rename.

Renaming a small file costs half as much as making it. Only whole, verified files come here.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.sync import content, manifest

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class StagedTree:
    def __init__(self, stage: Path) -> None:
        self._stage = os.fsencode(stage)
        self.root = self._stage + b"/new"
        self.folders: set[bytes] = set()

    def place(self, path: bytes) -> bytes:
        return self.root + b"/" + path

    def add(self, path: bytes, mode: int, data: bytes) -> bool:
        """False if the file must be staged on its own, which also reports any error."""
        if os.name != "posix" or not mode & stat.S_IRUSR:
            return False
        try:
            self._make(manifest.parent(path))
            descriptor = os.open(self.place(path), _CREATE, 0o600)
        except OSError:
            return False
        try:
            try:
                durable.write_all(descriptor, data)
                os.fchmod(descriptor, mode & 0o777)
            finally:
                os.close(descriptor)
        except OSError:
            os.unlink(self.place(path))
            return False
        return True

    def dissolve(self) -> None:
        """Move each file into the stage, named for its digest, since its path may be outdated."""
        self.folders.clear()
        # An agent that has just lost the stage may still be making a file in here.
        old = b"%s-%s" % (self.root, os.urandom(4).hex().encode())
        with contextlib.suppress(FileNotFoundError):
            os.rename(self.root, old)
        for name in os.listdir(self._stage):
            if name.startswith(b"new-"):
                self._rescue(os.path.join(self._stage, name))

    def _rescue(self, top: bytes) -> None:
        for folder, _, names in os.walk(top):
            for path in (os.path.join(folder, name) for name in names):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    name = content.small_digest(file.read()).hex().encode()
                    os.rename(path, os.path.join(self._stage, name))
        shutil.rmtree(top, ignore_errors=True)

    def _make(self, folder: bytes) -> None:
        if folder not in self.folders:
            if folder:
                self._make(manifest.parent(folder))
            os.mkdir(self.place(folder), 0o700)
            self.folders.add(folder)
