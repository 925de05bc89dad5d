"""Where content waits until a whole sync can be committed.

A staged file is named for its digest, so what arrived before a cut is found again, and the start
of one version is never joined to the end of another.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Container
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.sync import content, manifest
from rvce.core.sync.plan import Step
from rvce.core.sync.receive.staged_tree import StagedTree

_WRITE = os.O_WRONLY | os.O_CREAT | durable.BINARY


def name_of(row: bytes) -> str:
    return manifest.tail_of(row).hex()


class Stage:
    """The folder of what has arrived for one sync.

    Making one takes over the sync pair's last stage by renaming it, under the tree's lock.

    An agent that has lost its link without knowing then finds its stage gone, and cannot commit.
    """

    def __init__(self, pair_folder: Path) -> None:
        self.folder = durable.private_folder(pair_folder) / f"stage-{os.urandom(4).hex()}"
        earlier = next(pair_folder.glob("stage-*"), None)
        if earlier:
            earlier.rename(self.folder)
        durable.private_folder(self.folder)
        self._prefix = f"{self.folder}{os.sep}"
        self.staged_tree = StagedTree(self.folder)
        self._newcomers: dict[str, Step] = {}
        self._flushing = False
        self._take_stock()

    def _take_stock(self) -> None:
        self.staged_tree.dissolve()
        self._sizes = {
            item.name: item.stat(follow_symlinks=False).st_size
            for item in os.scandir(self.folder)
            if not item.is_dir(follow_symlinks=False)
        }
        self._sound: set[str] = set()
        self.in_tree: dict[str, bytes] = {}  # the path in the staged tree, for what is there

    def expect(self, names: Container[str], newcomers: dict[str, Step]) -> None:
        """Keep only `names`. `newcomers` are those that go into a new folder."""
        if self.staged_tree.folders:
            self._take_stock()
        self._newcomers = newcomers
        for name in [name for name in self._sizes if name not in names]:
            self.discard(name)

    def path(self, name: str) -> str:
        if name in self.in_tree:
            return os.fsdecode(self.staged_tree.place(self.in_tree[name]))
        return self._prefix + name

    def size(self, name: str) -> int:
        return self._sizes.get(name, 0)

    def write(self, name: str, start: int, data: bytes | int) -> None:
        """Add bytes, or that many zeros. Anything that would leave a gap is dropped."""
        size = self.size(name)
        end = start + (data if isinstance(data, int) else len(data))
        if not start <= size < end or name in self._sound:
            return
        try:
            descriptor = os.open(self.path(name), _WRITE, 0o600)
            try:
                if isinstance(data, int):
                    os.ftruncate(descriptor, end)
                else:
                    if size:
                        os.lseek(descriptor, size, os.SEEK_SET)
                    durable.write_all(descriptor, data[size - start :])
            finally:
                os.close(descriptor)
        except OSError:
            with contextlib.suppress(OSError):
                self._sizes[name] = os.stat(self.path(name)).st_size
            raise
        self._sizes[name] = end

    def write_file(self, row: bytes, start: int, data: bytes) -> None:
        """A small file that comes in one piece is verified now, to save reading it back."""
        name = name_of(row)
        whole = not start and name not in self._sizes and len(data) <= content.BLOCK
        sound = whole and content.small_digest(data).hex() == name
        step = self._newcomers.get(name) if sound else None
        if step and self.staged_tree.add(step.path, manifest.mode_of(step.row), data):
            self.in_tree[name], self._sizes[name] = step.path, len(data)
        else:
            self.write(name, start, data)
        if sound:
            self._sound.add(name)

    def copy_in(self, row: bytes, source: int) -> bool:
        """Stage content from an open file, if that really has it."""
        name = name_of(row)
        self.discard(name)
        target = os.open(self.path(name), _WRITE, 0o600)
        try:
            digest = content.copy(source, target, manifest.size_of(row))
        finally:
            os.close(target)
        if digest != manifest.tail_of(row):
            self.discard(name)
            return False
        self._sizes[name] = manifest.size_of(row)
        self._sound.add(name)
        return True

    def holds(self, name: str, row: bytes) -> bool:
        """Whether the content is here and right. If it is whole and wrong, it is discarded."""
        if name in self._sound:
            return True
        size = self._sizes.get(name)
        if size is None or size < manifest.size_of(row):
            return False
        with open(self.path(name), "rb") as file:
            if content.file_digest(file.fileno(), size) == manifest.tail_of(row):
                self._sound.add(name)
            else:
                self.discard(name)
        return name in self._sound

    def discard(self, name: str) -> None:
        self._sizes.pop(name, None)
        self._sound.discard(name)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(name))
        self.in_tree.pop(name, None)

    def flush_ahead(self) -> None:
        """Once, start on the commit's flush while the rest arrives."""
        if not self._flushing:
            self._flushing = True
            threading.Thread(target=self._flush, daemon=True).start()

    def _flush(self) -> None:
        with contextlib.suppress(OSError):
            durable.flush_filesystem(self.folder)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
