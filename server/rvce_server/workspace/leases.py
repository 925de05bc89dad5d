"""Which jobs need a workspace as it is, and so what a later command may not do to it.

A lease is written before its job is submitted and is named for the token, so a crash between the
two leaves no job unguarded. Change leases only under the workspace's lock.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
import os
import re
from pathlib import Path

from rvce.core.errors import ProtocolError, WorkspaceBusyError
from rvce.core.messages.run import RunRequest
from rvce.core.model.ids import Id, job_of
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.status import JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable, journal, records
from rvce.core.storage.records import Record
from rvce.core.sync.rules import Selection
from rvce.core.text import some
from rvce_server.jobs.service import Jobs
from rvce_server.store.events import Controlled

_RECENT = 200
_WAYS_ON = (
    "Use `rvce resume` to see it through and fetch its results, --wait to do that first, "
    "--replace to cancel it and forget its results, or --force to go ahead anyway. "
    "With `snapshot = yes` in [job], a job has a copy of its own and holds nothing back."
)


class WorkspaceLease(Record, kind="hold"):
    """One job's need for the workspace's build and results to stay as they are."""

    token: str
    build: str = ""  # a digest of all that decides what the build makes
    fetch: tuple[PathRule, ...] = ()  # none if its results are in its own snapshot
    forgotten: bool = False


class Leases:
    """A workspace's leases, for one request: its `force` passes them, its `replace` cancels."""

    def __init__(self, folder: Path, jobs: Jobs, request: RunRequest) -> None:
        self._folder, self._jobs, self._request = folder / "holds", jobs, request
        self.replaced: dict[str, str] = {}  # job by token

    def guard_files(self, disturbed: list[bytes], description: str) -> None:
        paths = [path for path in disturbed if path != os.fsencode(description)]
        if paths:
            holders = [(h, job) for h, job in self._all() if self._jobs.holds_workspace(job)]
            self._object(holders, f"is unfinished, and this would change {some(paths)} under it")

    def guard_job(self, spec: JobSpec) -> None:
        if self._jobs.find(self._request.token):
            return  # an agent whose link was cut has submitted it meanwhile
        new, again = _lease("", spec), job_of(self._request.job)
        others = (
            [each for each in self._all() if each[1] != again] if spec.build or new.fetch else []
        )
        builders = [(h, job) for h, job in others if new.build and h.build != new.build]
        builders = [(h, job) for h, job in builders if self._jobs.holds_workspace(job)]
        self._object(builders, "is unfinished, and this would run a different build under it")
        after = {*spec.after, *spec.after_any, *spec.after_fail}
        rivals = [
            (lease, job)
            for lease, job in others
            if job not in after and lease.token not in self.replaced
            if _overlap(lease.fetch, new.fetch) and self._owes_results(lease, job)
        ]
        self._object(rivals, "is unfinished or unfetched, and this one has the same [fetch] paths")

    def add(self, token: str, spec: JobSpec) -> None:
        new = _lease(token, spec)
        active = set(self._jobs.store.active())
        leases = sorted(self._all(), key=lambda each: -int(each[1]))
        # A recent job that wrote other results is kept too: it shows that older ones' are gone.
        kept = {
            lease.token
            for age, (lease, job) in enumerate(leases)
            if int(job) in active
            or (lease.fetch and lease.fetch != new.fetch and age < _RECENT)
            or (lease.fetch and self._owes_results(lease, job))
        }
        for path in durable.private_folder(self._folder).iterdir():
            if path.name not in kept:
                path.unlink()
        journal.rewrite(self._path(token), new)

    def forget(self, token: str) -> None:
        """Cancel the job that has this token, and give up its results."""
        job = self._jobs.find(token)
        if job is None or not self._jobs.store.has(int(job)):
            return
        for lease in journal.read(self._path(token), [WorkspaceLease]):
            journal.rewrite(self._path(token), dataclasses.replace(lease, forgotten=True))
        if not self._jobs.status(job).state.final:
            from rvce_server.jobs.manage import control

            cancel = Controlled(verb=JobVerb.CANCEL, reason="replaced by a later run")
            control.apply(self._jobs, job, cancel)
            if not self._jobs.await_end(job, 120):
                raise WorkspaceBusyError(f"job {job} was cancelled but has not ended yet", (job,))
        self._jobs.mark_fetched(job)
        self.replaced[token] = job

    def is_forgotten(self, job: str) -> bool:
        own = [lease.forgotten for lease, other in self._all() if other == job]
        return bool(own) and all(own)

    def successor(self, job: str, fetch: tuple[PathRule, ...], since: float) -> JobStatus | None:
        """The first other job to have started after `since` that writes these results."""
        number, later = Id.parse(job).job, []
        for lease, other in self._all(removed=True):
            if int(other) == number or not _overlap(lease.fetch, fetch):
                continue
            if not self._jobs.store.has(int(other)):  # only its number tells when it ran
                later += [JobStatus(other, started=math.inf)] * (int(other) > number)
            elif ((status := self._jobs.status(other)).started or 0) > since:
                later.append(status)
        return min(later, key=lambda status: status.started or 0, default=None)

    def _owes_results(self, lease: WorkspaceLease, job: str) -> bool:
        if not self._jobs.status(job).state.final:
            return True  # even if forgotten: the request may have ended before it cancelled
        if lease.forgotten:
            return False
        ran = any(folder.started_ns for folder in self._jobs.result_folders(job))
        return ran and not self._jobs.was_fetched(job)

    def _object(self, holders: list[tuple[WorkspaceLease, str]], why: str) -> None:
        if self._request.replace and all(h.token != self._request.token for h, _ in holders):
            for lease, _ in holders:
                self.forget(lease.token)
        elif holders and not self._request.force:
            jobs = tuple(sorted({job for _, job in holders}, key=int))
            others = f" (and so {'is job' if len(jobs) == 2 else 'are jobs'} {some(jobs[1:])})"
            message = f"job {jobs[0]} {why}{others if jobs[1:] else ''}. {_WAYS_ON}"
            raise WorkspaceBusyError(message, jobs)

    def _all(self, removed: bool = False) -> list[tuple[WorkspaceLease, str]]:
        leases = [
            lease
            for path in self._folder.glob("[!.]*")
            for lease in journal.read(path, [WorkspaceLease])
        ]
        found = [(lease, self._jobs.store.find(lease.token)) for lease in leases]
        has = self._jobs.store.has
        return [(lease, job) for lease, job in found if job and (removed or has(int(job)))]

    def _path(self, token: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{8,64}", token):
            raise ProtocolError("the other end sent a malformed token")
        return self._folder / token


def _lease(token: str, spec: JobSpec) -> WorkspaceLease:
    build = ""
    if spec.build:
        words = set(re.findall(r"\w+", " ".join([spec.setup, spec.build, *spec.env.values()])))
        params = {name: value for name, value in spec.params.items() if name in words}
        build = hashlib.sha256(
            records.dumps([spec.setup, spec.build, spec.env, params])
        ).hexdigest()
    return WorkspaceLease(token, build[:16], () if spec.snapshot else spec.fetch)


def _overlap(one: tuple[PathRule, ...], other: tuple[PathRule, ...]) -> bool:
    return Selection(one).overlaps(Selection(other))
