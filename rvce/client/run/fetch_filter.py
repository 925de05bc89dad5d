"""The names that a fetch asked for, which are all that the far end may write here."""

from __future__ import annotations

import os
import re

from rvce.client.run.plan import RunPlan
from rvce.core.messages.run import ARCHIVE
from rvce.core.model.ids import job_of
from rvce.core.model.verbs import FetchKind
from rvce.core.sync import manifest
from rvce.core.sync.rules import Selection


class FetchFilter:
    """Tells whether an arriving path is one that the plan asked for."""

    def __init__(self, plan: RunPlan, job: str) -> None:
        self._selection = Selection(plan.spec.fetch, arriving=True)
        self._named = {
            name
            for rule in plan.spec.fetch
            for name in os.fsencode(rule.target or rule.source).split(b"/")
        }
        self._archive = plan.fetch is FetchKind.ARCHIVE
        number = job_of(job or plan.job).encode()
        self._under_results = re.compile(rb"results(?:/%s(?:_\d+)?(?:/(.+))?)?" % number, re.DOTALL)
        self._has_job = bool(number)

    def accepts(self, path: bytes, is_folder: bool) -> bool:
        # A hook planted in a repository would run here.
        if any(name.lower() == b".git" and name not in self._named for name in path.split(b"/")):
            return False
        inner = self._under_results.fullmatch(path) if self._has_job else None
        if inner and not inner[1] and is_folder:
            return True
        if self._archive:
            return bool(inner and manifest.within(inner[1] or b"", ARCHIVE.encode()))
        test = self._selection.leads_to if is_folder else self._selection.covers
        return test(path) or bool(inner and inner[1] and test(inner[1]))
