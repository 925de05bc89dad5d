"""Moving staged content into a tree, so that a crash at any point can be finished later.

The order is: flush the stage, journal the plan, rename, flush the folders, record the manifest,
remove the plan. Every step can be repeated, and all of it runs under the tree's lock.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Record
from rvce.core.sync import content, manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.plan import Step
from rvce.core.sync.receive.mover import Mover
from rvce.core.sync.receive.stage import Stage, name_of
from rvce.core.sync.receive.staged_tree import StagedTree
from rvce.core.sync.receive.survey import MARK
from rvce.core.sync.state import TreeState
from rvce.core.sync.table import Edit

_FEW = 32  # more files than this are flushed by flushing their filesystem


class _PendingCommit(Record, kind="intent"):
    """Two edits follow it: the steps, then the change to the manifest."""

    pairing: str
    stage: str


def commit(
    state: TreeState, stage: Stage, steps: list[Step], change: Change, after: bytes
) -> list[str]:
    """Carry out `steps`, whose content is all staged, and return warnings for the user.

    `after` is the digest of the manifest that `change` leads to.
    """
    pending = _PendingCommit(stage.folder.parent.name, stage.folder.name)
    held = state.manifest(pending.pairing)
    if not steps:
        held.update(change.puts, change.removes, held.tag, after)
        return []
    names = _staged_names(steps)
    folders = [
        Path(os.fsdecode(stage.staged_tree.place(path))) for path in stage.staged_tree.folders
    ]
    files = _prepare(stage, steps, names)
    _flush(state, map(stage.path, files), [stage.folder, *folders], len(files))
    edit = Edit.of(change.puts, change.removes, held.tag, after)
    journal.rewrite(state.sync / "intent", pending, Edit.of(dict(map(_pack, steps))), edit)
    mover = Mover(state, stage.folder, names, set(stage.in_tree.values()))
    return _carry_out(state, pending.pairing, mover, steps, change, edit)


@contextlib.contextmanager
def locked(state: TreeState) -> Iterator[None]:
    """Hold the tree still, with no commit half made. Never wait on the link under this lock."""
    with Lock(durable.private_folder(state.sync) / "claim"):
        if (state.sync / "intent").exists():
            _recover(state)
        yield


def _recover(state: TreeState) -> None:
    """Complete the commit that a crash interrupted."""
    path = state.sync / "intent"
    found, edits = journal.read(path, [_PendingCommit]), journal.read(path, [Edit])
    if len(found) == 1 and len(edits) == 2:
        steps = [_unpack(*item) for item in edits[0].unpack()[0].items()]
        change = Change(state.manifest(found[0].pairing).rows, *edits[1].unpack())
        names, stage = _staged_names(steps), state.sync / found[0].pairing / found[0].stage
        staged_tree = StagedTree(stage)
        mover = Mover(
            state, stage, names, {p for p in names if os.path.lexists(staged_tree.place(p))}
        )
        with contextlib.suppress(OSError):  # the sync that needs the path will report it
            _carry_out(state, found[0].pairing, mover, steps, change, edits[1])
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
    """Make the links, empty files and duplicates. Returns the names of the staged files."""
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
            files.append(name)
    return files


def _flush(state: TreeState, files: Iterable[str], folders: list[Path], count: int = 0) -> None:
    if count + len(folders) > _FEW and durable.flush_filesystem(state.sync):
        return
    for file in files:
        durable.flush_file(file)
    for folder in folders:
        durable.flush_folder(folder)


def _carry_out(
    state: TreeState, pair: str, mover: Mover, steps: list[Step], change: Change, edit: Edit
) -> list[str]:
    """A step that fails is left out of the manifest, and raised once the others are done."""
    warnings = mover.run(steps)
    folders = {os.path.join(state.root, p) for p in {manifest.parent(s.path) for s in steps}}
    _flush(state, [], [Path(os.fsdecode(folder)) for folder in folders])
    held, after = state.manifest(pair), edit.after
    if held.tag == edit.before:
        if mover.failed:
            puts = {path: row for path, row in change.puts.items() if path not in mover.failed}
            change = Change(change.base, puts, [p for p in change.removes if p not in mover.failed])
            after = change.digest_after(edit.before)
        held.update(change.puts, change.removes, edit.before, after)
    (state.sync / "intent").unlink()
    for path, error in mover.failed.items():
        error.filename = os.path.join(state.root, path)
        raise error
    return warnings
