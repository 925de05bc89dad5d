"""What a receiver must do to its tree, given what it put there and what it finds. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rvce.core.storage.records import Frozen
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows, same_content


class Found(NamedTuple):
    """What is on disk at a path."""

    row: bytes
    mark: bytes  # to know it again just before it is replaced
    placed: bool = False  # rvce put this content there


class Step(NamedTuple):
    path: bytes
    row: bytes  # empty to remove the path
    replaces: bytes = b""  # the mark of what may be destroyed; anything else there is kept aside
    mode_only: bool = False

    @property
    def needs_content(self) -> bool:
        return manifest.is_file(self.row) and not self.mode_only


class Policy(Frozen):
    """What a sync may do to the receiver's tree.

    A workspace is a `mirror`: files leave it, and a changed one stops the sync.
    """

    mirror: bool
    force: bool = False
    comes_back: Callable[[bytes], bool] = lambda path: False  # it is in `[fetch]` too
    accepts: Callable[[bytes, bool], bool] = lambda path, is_folder: True
    may_destroy: Callable[[bytes], bool] = lambda path: True  # of what rvce put there
    exact: bool = False  # nothing that is there stands in for what is sent


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)  # sorted by path
    conflicts: list[bytes] = field(default_factory=list)  # sent, and since changed here
    disturbed: list[bytes] = field(default_factory=list)  # files that change or go
    added: list[bytes] = field(default_factory=list)  # files where there were none
    standing: list[bytes] = field(default_factory=list)  # newer here than what is sent
    left: list[bytes] = field(default_factory=list)  # no longer sent, but changed here


def make(held: Rows, target: Rows, found: dict[bytes, Found | None], policy: Policy) -> Plan:
    """`found` has the paths of `target` that differ on disk, and those that might be removed."""
    plan = Plan()
    for path in sorted(found):
        row, there = target.get(path), found[path]
        if there is None:
            if row:
                plan.steps.append(Step(path, row))
                plan.added += [path] * (not manifest.is_folder(row))
        elif row is None:
            _remove(plan, path, there, held[path], policy)
        else:
            _replace(plan, path, there, row, held.get(path), policy)
    _unlock_parents(plan, target)
    return plan


def _remove(plan: Plan, path: bytes, there: Found, old: bytes, policy: Policy) -> None:
    if policy.comes_back(path):
        return
    if not same_content(there.row, old):
        plan.left.append(path)
        return
    plan.steps.append(Step(path, b"", there.mark))
    if not manifest.is_folder(old):
        plan.disturbed.append(path)


def _replace(
    plan: Plan, path: bytes, there: Found, row: bytes, old: bytes | None, policy: Policy
) -> None:
    yields = manifest.yields(row) and not (policy.exact or policy.force)
    if same_content(there.row, row):
        plan.steps += [Step(path, row, mode_only=True)] * (policy.mirror or not yields)
        return None
    ours = there.placed or same_content(there.row, old)
    if yields and not (ours and policy.mirror):
        return plan.standing.append(path)
    if old and not ours and policy.mirror and not (policy.force or policy.exact):
        if not policy.comes_back(path):
            plan.conflicts.append(path)
        elif same_content(row, old):
            return plan.standing.append(path)  # the job's newer version, which will be fetched
    plan.steps.append(Step(path, row, there.mark if ours and policy.may_destroy(path) else b""))
    return plan.disturbed.append(path)


def _unlock_parents(plan: Plan, target: Rows) -> None:
    """A read-only folder with a step of its own is opened up for the commit, and closed again."""
    paths = {step.path for step in plan.steps}
    for folder in {manifest.parent(path) for path in paths} - paths:
        row = target.get(folder)
        if row and manifest.mode_of(row) & 0o300 != 0o300:
            plan.steps.append(Step(folder, row, mode_only=True))
    plan.steps.sort()
