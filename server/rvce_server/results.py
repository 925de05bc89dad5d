"""Gathering what a fetch brings back, and only what is really that job's."""

from __future__ import annotations

import os

from rvce.core.messages.cycle import ARCHIVE, Remarks
from rvce.core.spec import PathRule
from rvce.core.sync import manifest
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Scanner, Source
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce_server.holds import Holds
from rvce_server.jobs import Jobs


class Results:
    """`kind` is "results", "paths" or "archive". With no `job`, it is the workspace as it is."""

    def __init__(
        self,
        state: TreeState,
        jobs: Jobs,
        holds: Holds,
        job: str,
        kind: str,
        rules: tuple[PathRule, ...],
    ) -> None:
        self._state, self._jobs, self._holds = state, jobs, holds
        self._job, self._kind, self._rules = job, kind, rules
        self._warnings: list[str] = []

    def scan(self) -> Source:
        source = Source(self._state.root, growing=True)
        self._warnings = source.notes
        excluded = Selection(self._rules).excludes
        with self._state.stats as stats:
            scanner = Scanner(source, stats, lambda top: lambda name, _: excluded(name), True)
            if self._kind == "archive":
                scanner.add(self._archive(), prefix=f"results/{self._job}/{ARCHIVE}".encode())
            elif not self._job:
                scanner.add(self._rules)
            elif self._kind == "results" and self._holds.is_forgotten(self._job):
                self._warnings.append(f"job {self._job} was replaced, so it has no results")
            else:
                self._scan_job(scanner)
        return source

    def remarks(self, source: Source) -> Remarks:
        unfinished = bool(self._job) and not self._jobs.status(self._job).state.final
        return Remarks(tuple(source.missing[:100]), tuple(source.notes[:20]), unfinished)

    def _archive(self) -> list[PathRule]:
        paths = self._jobs.archive_paths(self._job).items()
        return [PathRule(str(path), name, optional=True, literal=True) for name, path in paths]

    def _scan_job(self, scanner: Scanner) -> None:
        folders = {folder.prefix: folder for folder in self._jobs.result_folders(self._job)[::-1]}
        for prefix, folder in sorted(folders.items()):
            place = os.path.realpath(os.fsencode(folder.folder))
            if not prefix or os.path.isdir(place):
                scanner.add(self._rules, place, prefix.encode())
        if self._kind == "results" and "" in folders:
            starts = [f.started_ns for f in self._jobs.result_folders(self._job) if f.started_ns]
            self._judge_ages(scanner.source, min(starts, default=None))

    def _judge_ages(self, source: Source, started_ns: int | None) -> None:
        status = self._jobs.status(self._job)
        since = started_ns or int((status.ended or status.submitted or 0) * 1e9)
        later = self._holds.successor(self._job, self._rules, since)
        # Other jobs may have come and gone between this one's end and its successor's start.
        cutoff = min(later[1] / 1e9, (status.ended or float("inf")) + 2) if later else None
        stale, foreign = [], []
        for path, row in source.rows.items():
            if manifest.is_file(row):
                modified, changed = self._state.stats.times(source.key(path))
                if cutoff is not None and changed >= cutoff:
                    foreign.append(path)
                elif modified < since / 1e9:
                    stale.append(path)
        for path in foreign:
            del source.rows[path]
        if later and foreign:
            self._warnings.append(
                f"left out {some(foreign)}: job {later[0]} has run since job {self._job}, "
                "and written there"
            )
        if stale:
            self._warnings.append(f"older than job {self._job}, so not made by it: {some(stale)}")
