"""Carrying out a plan in a tree. Each step can be repeated, and none destroys another's file."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from rvce.core.storage import durable
from rvce.core.sync import manifest
from rvce.core.sync.plan import Step
from rvce.core.sync.receive.staged_tree import StagedTree
from rvce.core.sync.receive.survey import mark
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.state import TreeState
from rvce.core.text import printable, some

_ACL = "system.posix_acl_"


class Mover:
    """Puts staged items in place. `names` has each path's item, unless it is `in_tree`."""

    def __init__(
        self, state: TreeState, stage: Path, names: dict[bytes, str], in_tree: set[bytes]
    ) -> None:
        self._state, self._tree = state, Tree(state.root)
        self._stage, self._names = os.fsencode(stage) + b"/", names
        self._staged_tree, self._in_tree = StagedTree(stage), in_tree
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._aside = state.folder / "displaced" / name
        self._displaced: list[bytes] = []
        self.failed: dict[bytes, OSError] = {}
        self._now = 0
        self._made: set[bytes] = set()  # folders that nothing else can be in yet
        self._adopted: set[bytes] = set()  # folders that came from the staged tree
        self._defaults = functools.cache(_defaults_in)

    def run(self, steps: list[Step]) -> list[str]:
        """Returns warnings for the user. A step that fails does not stop the others."""
        with self._tree, self._state.stats:
            self._apply(steps)
        if not self._displaced:
            return []
        place = printable(str(self._aside))
        return [f"replaced {some(self._displaced)}, which came from elsewhere; kept in {place}"]

    def _apply(self, steps: list[Step]) -> None:
        # One time for all, later than anything that was built from the old files.
        self._now = self._state.stats.next_tick() if self._names else 0
        folders = [step for step in steps if manifest.is_folder(step.row)]
        removals = [step for step in steps if not step.row]
        replaced = [step for step in steps if step.replaces]
        self._each(self._unlock, sorted({*folders, *replaced}))
        self._each(self._remove, reversed(removals))
        self._each(self._stamp, (step for step in steps if step.path in self._in_tree))
        self._each(self._put, (step for step in steps if step.row))
        self._each(self._set_mode, reversed(folders))

    def _each(self, action: Callable[[Step], None], steps: Iterable[Step]) -> None:
        for step in steps:
            try:
                action(step)
            except OSError as error:
                self.failed.setdefault(step.path, error)

    def _unlock(self, step: Step) -> None:
        status = self._tree.status(step.path)
        if status and stat.S_ISDIR(status.st_mode) and status.st_mode & 0o700 != 0o700:
            self._tree.set_mode(step.path, status.st_mode | 0o700)

    def _set_mode(self, step: Step) -> None:
        self._tree.set_mode(step.path, manifest.mode_of(step.row))

    def _remove(self, step: Step) -> None:
        status = self._tree.status(step.path)
        if status and stat.S_ISDIR(status.st_mode):
            self._remove_if_empty(step.path)
        elif status and mark(status) == step.replaces:
            name, folder = self._tree.at(step.path)
            os.unlink(name, dir_fd=folder)
            self._state.stats.forget([step.path])

    def _remove_if_empty(self, path: bytes) -> bool:
        name, folder = self._tree.at(path)
        try:
            os.rmdir(name, dir_fd=folder)
        except OSError:
            return False
        return True

    def _put(self, step: Step) -> None:
        if manifest.is_folder(step.row):
            self._make_folder(step)
        elif step.mode_only:
            self._set_mode(step)
        elif step.path in self._in_tree and manifest.parent(step.path) in self._adopted:
            self._note_placed(step)
        else:
            self._move_in(step)

    def _stamp(self, step: Step) -> None:
        os.utime(self._staged_tree.place(step.path), ns=(self._now, self._now))

    def _make_folder(self, step: Step) -> None:
        status = self._tree.status(step.path)
        if status and stat.S_ISDIR(status.st_mode):
            if manifest.parent(step.path) in self._adopted:
                self._adopted.add(step.path)
            return
        name, folder = self._tree.at(step.path)
        if status:
            if mark(status) != step.replaces:
                self._displace(step.path, status)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
        if self._in_tree and self._adopt(step.path):
            self._adopted.add(step.path)
        else:
            os.mkdir(name, 0o700, dir_fd=folder)
        self._made.add(step.path)

    def _adopt(self, path: bytes) -> bool:
        """Move in a staged folder, unless one made in place would get another group or ACL."""
        name, folder = self._tree.at(path)
        try:
            if self._defaults_for(path) != self._defaults(self._stage):
                return False
            os.rename(self._staged_tree.place(path), name, dst_dir_fd=folder)
        except OSError:
            return False
        return True

    def _move_in(self, step: Step) -> None:
        staged = self._stage + self._names[step.path].encode()
        if step.path in self._in_tree:
            staged = self._staged_tree.place(step.path)
        is_file = step.needs_content
        try:
            os.lstat(staged)
        except FileNotFoundError:
            self._recognise(step)  # it was moved in before the crash
            return
        may_rename = self._inherit(staged, step)
        if is_file:
            os.chmod(staged, manifest.mode_of(step.row) & 0o777)
            os.utime(staged, ns=(self._now, self._now))
        status = None if manifest.parent(step.path) in self._made else self._tree.status(step.path)
        if status and stat.S_ISDIR(status.st_mode):
            if not self._remove_if_empty(step.path):
                self._displace(step.path, status)
        elif status and mark(status) != step.replaces:
            self._displace(step.path, status)
        name, folder = self._tree.at(step.path)
        try:
            if may_rename:
                os.replace(staged, name, dst_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            may_rename = False
        if not may_rename:
            self._move_across(staged, step)
        if is_file:
            self._note_placed(step)

    def _defaults_for(self, path: bytes) -> tuple[int | None, bytes]:
        return self._defaults(os.path.join(self._state.root, manifest.parent(path)))

    def _inherit(self, staged: bytes, step: Step) -> bool:
        """Give an item the group and ACL that it would get if made in place, or return False."""
        group, acl = self._defaults_for(step.path)
        has_group, has_acl = self._defaults(self._stage)
        try:
            if group != has_group:
                os.lchown(staged, -1, os.getegid() if group is None else group)
            if acl != has_acl and step.needs_content:
                os.setxattr(staged, _ACL + "access", acl)
        except OSError:  # a folder hands down even a group that its user is not in
            return False
        return True

    def _note_placed(self, step: Step) -> None:
        if status := self._tree.status(step.path):
            self._state.stats.placed(step.path, status, manifest.tail_of(step.row))

    def _recognise(self, step: Step) -> None:
        """A file that is placed early is in no manifest, so only this tells that it is ours."""
        if step.needs_content and (descriptor := self._tree.open_file(step.path)) is not None:
            with open(descriptor, "rb"):
                status, digest = self._state.stats.read(step.path, descriptor)
            if digest == manifest.tail_of(step.row):
                self._state.stats.placed(step.path, status, digest)

    def _move_across(self, staged: bytes, step: Step) -> None:
        """By a copy, as into a mount point. `at` has just shown that no link is on the way."""
        target = os.path.join(self._state.root, step.path)
        draft = os.path.join(os.path.dirname(target), b".rvce-%s~" % os.urandom(8).hex().encode())
        try:
            shutil.copyfile(staged, draft, follow_symlinks=False)
            if step.needs_content:
                durable.flush_file(os.fsdecode(draft))
                os.chmod(draft, manifest.mode_of(step.row) & 0o777)
                os.utime(draft, ns=(self._now, self._now))
            os.replace(draft, target)
        finally:
            Path(os.fsdecode(draft)).unlink(missing_ok=True)
        os.unlink(staged)

    def _displace(self, path: bytes, status: os.stat_result) -> None:
        aside = self._aside / os.fsdecode(path)
        durable.private_folder(aside.parent)
        self._unlock(Step(path, b""))
        name, folder = self._tree.at(path)
        try:
            if stat.S_ISREG(status.st_mode):  # linked, so that the path is never absent
                os.link(name, aside, src_dir_fd=folder, follow_symlinks=False)
            else:
                os.rename(name, aside, src_dir_fd=folder)
        except OSError:
            shutil.move(os.fsdecode(os.path.join(self._state.root, path)), aside)
        self._displaced.append(path)


def _defaults_in(folder: bytes) -> tuple[int | None, bytes]:
    """The group and the ACL that a folder gives to what is made in it."""
    status, acl = os.stat(folder), b""
    with contextlib.suppress(OSError, AttributeError):
        acl = os.getxattr(folder, _ACL + "default")
    return status.st_gid if status.st_mode & stat.S_ISGID else None, acl
