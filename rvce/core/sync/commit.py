"""Moving staged content into a tree, so that a crash at any point can be finished later.

The order is: flush the stage, journal the intent, rename, flush the folders, record the manifest,
remove the intent. Every step can be repeated, and all of it runs under the tree's claim.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from rvce.core import durable, journal
from rvce.core.sync import content, manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.plan import Step
from rvce.core.sync.stage import Stage, name_of
from rvce.core.sync.state import TreeState
from rvce.core.sync.survey import MARK, mark
from rvce.core.sync.table import Edit
from rvce.core.sync.tree import Tree
from rvce.core.text import printable, some

_FEW = 32  # more files than this are flushed by flushing their filesystem


@dataclass(frozen=True)
class _Intent:
    """Two edits follow it: the steps, then the change to the manifest."""

    KIND: ClassVar[str] = "intent"
    pairing: str
    stage: str


def commit(state: TreeState, stage: Stage, steps: list[Step], change: Change) -> list[str]:
    """Carry out `steps`, whose content is all staged, and return warnings for the user."""
    intent = _Intent(stage.folder.parent.name, stage.folder.name)
    held = state.manifest(intent.pairing)
    if not steps:
        held.update(change.puts, change.removes, held.tag, change.digest_after(held.tag))
        return []
    names = _staged_names(steps)
    _flush(state, _prepare(stage, steps, names), [stage.folder])
    edit = Edit.of(change.puts, change.removes, held.tag, change.digest_after(held.tag))
    journal.rewrite(state.sync / "intent", intent, Edit.of(dict(map(_pack, steps))), edit)
    return _Commit(state, intent, names).run(steps, change, edit)


def finish(state: TreeState) -> None:
    """Complete the commit that a crash interrupted."""
    path = state.sync / "intent"
    intents, edits = journal.read(path, [_Intent]), journal.read(path, [Edit])
    if len(intents) == 1 and len(edits) == 2:
        steps = [_unpack(*item) for item in edits[0].unpack()[0].items()]
        change = Change(state.manifest(intents[0].pairing).rows, *edits[1].unpack())
        with contextlib.suppress(OSError):  # the sync that needs the path will report it
            _Commit(state, intents[0], _staged_names(steps)).run(steps, change, edits[1])
    path.unlink(missing_ok=True)


def _pack(step: Step) -> tuple[bytes, bytes]:
    return step.path, bytes([step.mode_only]) + step.replaces.ljust(MARK.size, b"\0") + step.row


def _unpack(path: bytes, value: bytes) -> Step:
    return Step(path, value[1 + MARK.size :], value[1 : 1 + MARK.size], bool(value[0]))


def _staged_names(steps: list[Step]) -> dict[bytes, str]:
    """One staged item for each file and link. The first with some content keeps its name."""
    names, seen = {}, set()
    for number, step in enumerate(steps):
        if step.row and not step.mode_only and not manifest.is_folder(step.row):
            name = name_of(step.row) if manifest.size_of(step.row) else ""
            names[step.path] = name if name and name not in seen else f"item-{number}"
            seen.add(name)
    return names


def _prepare(stage: Stage, steps: list[Step], names: dict[bytes, str]) -> list[str]:
    """Make the links, empty files and duplicates. Returns the staged files."""
    files = []
    for step in steps:
        name = names.get(step.path, "")
        if name.startswith("item-"):
            stage.discard(name)
            if not step.needs_content:
                os.symlink(manifest.tail_of(step.row), stage.path(name))
                continue
            with open(stage.path(name), "wb") as target:
                if size := manifest.size_of(step.row):
                    with open(stage.path(name_of(step.row)), "rb") as source:
                        content.copy(source.fileno(), target.fileno(), size)
        if name:
            files.append(stage.path(name))
    return files


def _flush(state: TreeState, files: list[str], folders: list[Path]) -> None:
    if len(files) + len(folders) > _FEW and durable.flush_filesystem(state.sync):
        return
    for file in files:
        durable.flush_file(file)
    for folder in folders:
        durable.flush_folder(folder)


class _Commit:
    def __init__(self, state: TreeState, intent: _Intent, names: dict[bytes, str]) -> None:
        self._state, self._pairing = state, intent.pairing
        self._stage = os.fsencode(state.sync / intent.pairing / intent.stage) + b"/"
        self._tree = Tree(state.root)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._aside = state.folder / "displaced" / name
        self._displaced: list[bytes] = []
        self._failed: dict[bytes, OSError] = {}
        self._names = names
        self._now = 0
        self._made: set[bytes] = set()  # folders that nothing else can be in yet

    def run(self, steps: list[Step], change: Change, edit: Edit) -> list[str]:
        """A step that fails is left out of the manifest, and raised once the others are done."""
        state = self._state
        with self._tree, state.stats:
            self._apply(steps)
        folders = {os.path.join(state.root, p) for p in {manifest.parent(s.path) for s in steps}}
        _flush(state, [], [Path(os.fsdecode(folder)) for folder in folders])
        held = state.manifest(self._pairing)
        if held.tag == edit.before:
            change = self._achieved(change)
            after = change.digest_after(edit.before) if self._failed else edit.after
            held.update(change.puts, change.removes, edit.before, after)
        (state.sync / "intent").unlink()
        for path, error in self._failed.items():
            error.filename = os.path.join(state.root, path)
            raise error
        if not self._displaced:
            return []
        place = printable(str(self._aside))
        return [f"replaced {some(self._displaced)}, which rvce did not put there; kept in {place}"]

    def _achieved(self, change: Change) -> Change:
        if not self._failed:
            return change
        puts = {path: row for path, row in change.puts.items() if path not in self._failed}
        return Change(change.base, puts, [p for p in change.removes if p not in self._failed])

    def _apply(self, steps: list[Step]) -> None:
        # One time for all, later than anything that was built from the old files.
        self._now = self._state.stats.next_tick() if self._names else 0
        folders = [step for step in steps if manifest.is_folder(step.row or None)]
        removals = [step for step in steps if not step.row]
        replaced = [step for step in steps if step.replaces]
        self._each(self._unlock, sorted({*folders, *replaced}))
        self._each(self._remove, reversed(removals))
        self._each(self._put, (step for step in steps if step.row))
        self._each(self._set_mode, reversed(folders))

    def _each(self, action: Callable[[Step], None], steps: Iterable[Step]) -> None:
        for step in steps:
            try:
                action(step)
            except OSError as error:
                self._failed.setdefault(step.path, error)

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
        else:
            self._move_in(step)

    def _make_folder(self, step: Step) -> None:
        status = self._tree.status(step.path)
        if status and stat.S_ISDIR(status.st_mode):
            return
        name, folder = self._tree.at(step.path)
        if status:
            if mark(status) != step.replaces:
                self._displace(step.path, status)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
        os.mkdir(name, 0o700, dir_fd=folder)
        self._made.add(step.path)

    def _move_in(self, step: Step) -> None:
        staged = self._stage + self._names[step.path].encode()
        is_file = step.needs_content
        try:
            if is_file:
                os.chmod(staged, manifest.mode_of(step.row) & 0o777)
                os.utime(staged, ns=(self._now, self._now))
            else:
                os.lstat(staged)
        except FileNotFoundError:
            return  # it was moved in before the crash
        status = None if manifest.parent(step.path) in self._made else self._tree.status(step.path)
        if status and stat.S_ISDIR(status.st_mode):
            if not self._remove_if_empty(step.path):
                self._displace(step.path, status)
        elif status and mark(status) != step.replaces:
            self._displace(step.path, status)
        name, folder = self._tree.at(step.path)
        try:
            os.replace(staged, name, dst_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._move_across(staged, step.path)
        if is_file and (status := self._tree.status(step.path)):
            self._state.stats.placed(step.path, status, manifest.tail_of(step.row))

    def _move_across(self, staged: bytes, path: bytes) -> None:
        """Into a folder that is a mount point. `at` has just shown that no link is on the way."""
        target = os.path.join(self._state.root, path)
        draft = os.path.join(os.path.dirname(target), b".rvce-%s~" % os.urandom(8).hex().encode())
        shutil.copy2(staged, draft, follow_symlinks=False)
        durable.flush_filesystem(Path(os.fsdecode(draft)).parent)
        os.replace(draft, target)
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
