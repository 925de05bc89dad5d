"""Gathering what a fetch brings back, and only what is really that job's."""

from __future__ import annotations

import os
import time
from math import inf

from rvce.core.messages.run import ARCHIVE, FetchNotes
from rvce.core.model.spec import PathRule
from rvce.core.model.status import JobStatus
from rvce.core.model.verbs import FetchKind
from rvce.core.sync import manifest
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Scanner, Source
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce_server.jobs.service import Jobs
from rvce_server.workspace.leases import Leases


class Results:
    """The files for one fetch. With no `job`, they are the workspace's as it is."""

    def __init__(
        self,
        state: TreeState,
        jobs: Jobs,
        leases: Leases,
        job: str,
        kind: FetchKind,
        rules: tuple[PathRule, ...],
    ) -> None:
        self._state, self._jobs, self._leases = state, jobs, leases
        self._job, self._kind, self._rules = job, kind, rules
        self._warnings: list[str] = []
        # Asked before any scan: a job that ends during one may have written more.
        self._unfinished = bool(job) and not jobs.status(job).state.final

    def scan(self) -> Source:
        source = Source(self._state.root, growing=True)
        self._warnings = source.notes
        excluded = Selection(self._rules).excludes
        with self._state.stats as stats:
            scanner = Scanner(source, stats, lambda top: lambda name, _: excluded(name), True)
            if self._kind == FetchKind.ARCHIVE:
                scanner.add(self._archive(), prefix=f"results/{self._job}/{ARCHIVE}".encode())
            elif not self._job:
                scanner.add(self._rules)
            elif self._kind == FetchKind.RESULTS and self._leases.is_forgotten(self._job):
                self._warnings.append(f"job {self._job} was replaced, so it has no results")
            else:
                self._scan_job(scanner)
        return source

    def notes(self, source: Source) -> FetchNotes:
        return FetchNotes(tuple(source.missing[:100]), tuple(source.notes[:20]), self._unfinished)

    def _archive(self) -> list[PathRule]:
        from rvce_server.jobs.manage import history

        paths = history.archive(self._jobs, self._job).items()
        return [PathRule(str(path), name, optional=True, literal=True) for name, path in paths]

    def _scan_job(self, scanner: Scanner) -> None:
        folders = self._jobs.result_folders(self._job)
        for folder in folders:
            place = os.path.realpath(os.fsencode(folder.folder))
            scanner.add(self._rules, place, folder.prefix.encode())
        if self._kind == FetchKind.RESULTS and folders and not folders[0].prefix:
            status = self._jobs.status(self._job)
            self._leave_out_later_work(scanner.source, status)
            self._warn_of_stale(scanner.source, folders[0].started_ns)

    def _leave_out_later_work(self, source: Source, status: JobStatus) -> None:
        later = self._leases.successor(
            self._job, self._rules, status.started or status.ended or inf
        )
        if later is None:
            return
        # Other jobs may have come and gone between this one's end and its successor's start.
        cutoff = min(later.started or inf, (status.ended or inf) + 2)
        skew = self._state.stats.clock().st_mtime - time.time()  # a file server has its own clock
        cutoff += skew if abs(skew) > 1 else 0
        foreign = [path for path, (_, changed) in self._times(source) if changed >= cutoff]
        for path in foreign:
            del source.rows[path]
        if foreign:
            self._warnings.append(
                f"job {later.id} has run since job {self._job}, so what has changed since then "
                f"is not fetched: {some(foreign)}"
            )

    def _warn_of_stale(self, source: Source, began_ns: int | None) -> None:
        began = began_ns / 1e9 if began_ns else inf
        if stale := [path for path, (modified, _) in self._times(source) if modified < began]:
            self._warnings.append(f"older than job {self._job}, so not made by it: {some(stale)}")

    def _times(self, source: Source) -> list[tuple[bytes, tuple[float, float]]]:
        files = (path for path, row in source.rows.items() if manifest.is_file(row))
        return [(path, self._state.stats.times(source.key(path))) for path in files]
