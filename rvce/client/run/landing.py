"""Where a fetch lands: the names that it asked for are all that the far end may write here."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from rvce.client.records.fetched import REHEARSAL, FetchedFiles, place_of
from rvce.client.records.plan import RunPlan
from rvce.client.records.results import ResultFolders
from rvce.client.run import local_names
from rvce.core.errors import ConflictError
from rvce.core.log import suppressed
from rvce.core.messages.run import ARCHIVE
from rvce.core.model.verbs import FetchKind
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.plan import Plan, Policy, Step
from rvce.core.sync.receive.gate import Gate
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.rules import Selection
from rvce.core.text import printable

OnPlaced = Callable[[list[Step], list[str]], None]  # what was done, and any warnings


class Landing(Gate):
    """Guards the folder in one fetch. `name` is the job's under `results/`, if they go there."""

    def __init__(self, folder: Path, plan: RunPlan, name: str | None, on_placed: OnPlaced) -> None:
        self._folder, self._plan, self.placed = folder, plan, on_placed
        self._selection = Selection(plan.spec.fetch, arriving=True)
        self._named = {
            part
            for rule in plan.spec.fetch
            for part in os.fsencode(rule.target or rule.source).split(b"/")
            if not plan.apart
        }
        own = rb"results(?:/%s(?:_\d+)?(?:/(.+))?)?" % re.escape(name or "").encode()
        self._own = re.compile(own, re.DOTALL).fullmatch if name else lambda path: None
        self.arrived: Rows = {}
        self.warnings: list[str] = []
        self._place = place_of(plan.remote, plan.spec.rehearsal)
        self._fetched = FetchedFiles(folder / ".rvce" / "sync").refresh()

    @property
    def policy(self) -> Policy:
        return Policy(mirror=False, accepts=self._accepts, may_destroy=self._may_destroy)

    def fit(self, target: Rows) -> Rows:
        fold = Tree(os.fsencode(self._folder)).name_folding()
        fitting, self.warnings = local_names.fit(target, fold, sys.platform == "win32")
        return fitting

    def admit(self, plan: Plan) -> None:
        folders = ResultFolders(self._folder).refresh()
        for step in plan.steps:
            owner = None if self._own(step.path) else folders.owner(step.path)
            top = os.fsdecode(b"/".join(step.path.split(b"/")[:2]))
            if owner and owner != self._plan.job_token and (self._folder / top).exists():
                raise ConflictError(
                    f"{printable(step.path)} would land among another job's results. Move "
                    f"{printable(top)} away, and fetch again."
                )

    def committing(self, plan: Plan) -> None:
        rows = {s.path: s.row for s in plan.steps if s.row and not self._is_apart(s.path)}
        renaming = Selection((r for r in self._plan.spec.fetch if r.target), arriving=True)
        with suppressed("noting what is fetched", OSError):
            self._fetched.note(self._place, rows, set(filter(renaming.covers, rows)))

    def committed(self, plan: Plan, target: Rows, digest: bytes) -> None:
        self.arrived = target
        self.placed(plan.steps, [])

    @property
    def own_folders(self) -> list[bytes]:
        """The folders under `results/` that this fetch covered: the job's, or its tasks'."""
        return [path for path in self.arrived if path.count(b"/") == 1 and self._own(path)]

    def leftovers(self) -> list[bytes]:
        """The files in the job's own folders that this fetch did not bring."""
        root, arrived = os.fsencode(self._folder), self.arrived
        found: list[bytes] = []
        for top in self.own_folders:
            for place, folders, names in os.walk(os.path.join(root, top)):
                folders[:] = set(folders) - {ARCHIVE.encode()}
                found += (os.path.relpath(os.path.join(place, name), root) for name in names)
        return sorted(path for path in found if path.replace(os.sep.encode(), b"/") not in arrived)

    def _is_apart(self, path: bytes) -> bool:
        inner = self._own(path)
        return bool(inner and inner[1])

    def _accepts(self, path: bytes, is_folder: bool) -> bool:
        # A hook planted in a repository would run here.
        if any(name.lower() == b".git" and name not in self._named for name in path.split(b"/")):
            return False
        inner = self._own(path)
        if inner and not inner[1] and is_folder:
            return True
        if self._plan.fetch is FetchKind.ARCHIVE:
            return bool(inner and manifest.within(inner[1] or b"", ARCHIVE.encode()))
        test = self._selection.leads_to if is_folder else self._selection.covers
        return (test(path) and not self._plan.apart) or bool(inner and inner[1] and test(inner[1]))

    def _may_destroy(self, path: bytes) -> bool:
        """A result from another workspace is kept aside, unless it was only a rehearsal's."""
        ours = () if self._is_apart(path) else (self._place,)
        return self._fetched.came_from(path) in (None, REHEARSAL, *ours)
