"""The names that a fetch asked for, which are all that the far end may write here."""

from __future__ import annotations

import os
import re

from rvce.client.run.journal import RunPlan, job_number
from rvce.core.messages.run import ARCHIVE
from rvce.core.sync import manifest
from rvce.core.sync.rules import Selection


class FetchFilter:
    def __init__(self, intent: RunPlan, job: str) -> None:
        self._selection = Selection(intent.spec.fetch, arriving=True)
        self._named = {
            name
            for rule in intent.spec.fetch
            for name in os.fsencode(rule.target or rule.source).split(b"/")
        }
        self._archive = intent.fetch == "archive"
        number = job_number(job or intent.job).encode()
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
