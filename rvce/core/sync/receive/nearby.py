"""Content that need not cross the link, since the receiver has it in a tree or a store."""

from __future__ import annotations

import os

from rvce.core.sync import manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Rows
from rvce.core.sync.plan import Step
from rvce.core.sync.receive.stage import Stage, name_of
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.state import TreeState


def stage_from(
    state: TreeState, held: list[Rows], steps: list[Step], stage: Stage, stored: bool
) -> list[Step]:
    """Stage what a tree has of these steps' content, or has `stored`. Returns the other steps.

    `held` says where in the tree to look. Every copy is checked against its digest.
    """
    wanted = {step.row[2:] for step in steps}
    places = {row[2:]: path for rows in held for path, row in rows.items() if row[2:] in wanted}
    state.store.refresh()
    with Tree(state.root) as tree:
        return [
            step
            for step in steps
            if not _from_tree(state, tree, places.get(step.row[2:]), step.row, stage)
            and not (stored and _from_store(state, step.row, stage))
        ]


def _from_tree(state: TreeState, tree: Tree, path: bytes | None, row: bytes, stage: Stage) -> bool:
    status = tree.status(path) if path else None
    if not path or not status or status.st_size != manifest.size_of(row):
        return False
    may_match = state.stats.lookup(path, status) in (None, manifest.tail_of(row))
    return may_match and _copy(tree.open_file(path), row, stage)


def _from_store(state: TreeState, row: bytes, stage: Stage) -> bool:
    if manifest.size_of(row) > PIECE:
        return _copy(state.store.open_large(row), row, stage)
    if data := state.store.small(row):
        stage.discard(name_of(row))
        stage.write_file(row, 0, data)
    return bool(data)


def _copy(descriptor: int | None, row: bytes, stage: Stage) -> bool:
    if descriptor is None:
        return False
    try:
        return stage.copy_in(row, descriptor)
    finally:
        os.close(descriptor)
