"""The results of a job of a chain, in a folder where the chain's other jobs write too.

An entry that several of them have, such as one of the plain `[fetch]`, is met by any of them.
"""

from __future__ import annotations

import os
from dataclasses import replace

from rvce.core.messages.run import FetchNotes
from rvce.core.model.verbs import FetchKind
from rvce.core.sync.rules import Selection
from rvce.core.text import some
from rvce_server.runner import outputs
from rvce_server.store.job import Job
from rvce_server.workspace.choosing.chosen import ChosenResults
from rvce_server.workspace.results import Damage


class ChainResults(ChosenResults):
    """A result that a later job has changed is lost, unless that job's fetch has it too."""

    def notes(self) -> FetchNotes:
        notes, job = super().notes(), self._job
        if not job or self._kind != FetchKind.RESULTS:
            return notes
        missing = notes.missing if job.has_run else ()
        return replace(notes, missing=tuple(it for it in missing if not self._is_anothers(it)))

    def _others(self) -> list[Job]:
        job = self._job
        assert job
        return list(self._jobs.store.each([int(id) for id in job.chain if id != job.id]))

    def _later(self) -> list[Job]:
        return [other for other in self._others() if self._job and other.number > self._job.number]

    def _is_anothers(self, entry: str) -> bool:
        """Whether a later job has this entry too, or the tasks of an earlier one have met it."""
        later = {other.id for other in self._later()}
        entry = entry.split("/", 2)[-1] if self._apart else entry  # without `results/ID/`
        for other in self._others():
            rules = [rule for rule in other.spec.fetch if rule.source == entry]
            tasks = other.tasks.values() if other.spec.tasks and other.spec.snapshot else ()
            lists = filter(None, (outputs.of(other, task) for task in tasks))
            made = (os.fsencode(name) for each in lists for name, _, _ in each.files)
            if rules and (other.id in later or any(map(Selection(rules).covers, made))):
                return True
        return False

    def _unclaimed(self, paths: list[bytes]) -> list[bytes]:
        """Those of which no later job's fetch will have something to say."""
        claimed = [Selection(other.spec.fetch).covers for other in self._later()]
        return [path for path in paths if not any(covers(path) for covers in claimed)]

    def _stale(self, paths: list[bytes]) -> None:
        super()._stale(self._unclaimed(paths))

    def _idle(self, tasks: list[str]) -> None:
        job = self._job
        assert job
        shared = {rule for other in self._others() for rule in other.spec.fetch}
        if job.has_run and not shared >= {*job.spec.fetch}:
            super()._idle(tasks)

    def _report(self, damage: Damage) -> None:
        job = self._job
        assert job
        (id, later, _, lost, gone), ended = damage, job.ended
        since = [
            other.id
            for other in self._others()
            if os.path.realpath(other.run_folder()) == os.path.realpath(job.run_folder())
            if any(task.start and (task.ended or ended) >= ended for task in other.tasks.values())
        ]
        if (later and later.id not in job.chain) or not since:
            return super()._report(damage)
        paths = [*map(os.fsencode, (*lost, *gone))]
        cause = f"{self._name(since[0])} has run since {self._name(id)}"
        if unclaimed := self._unclaimed(paths):
            self._lost.append(f"{cause}, and {some(unclaimed)} is no longer as that left it")
        elif paths and self._apart:  # in place, the later job's fetch brings the same path
            self._source.notes.append(f"{cause}, so {some(paths)} comes only with its results")
        return None
