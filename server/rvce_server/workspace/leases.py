"""Which jobs need a workspace as it is, and so what a later command may not do to it.

A lease is written before its job is submitted and is named for the token, so a crash between the
two leaves no job unguarded. Change leases only under the workspace's lock.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rvce.core.errors import NotFoundError
from rvce.core.messages.run import RunRequest
from rvce.core.model.ids import job_of
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.storage import journal
from rvce.core.sync.plan import Plan
from rvce.core.sync.rules import Selection
from rvce.core.text import some
from rvce_server.jobs.service import Jobs
from rvce_server.store import dependencies, leases
from rvce_server.store.job import Job
from rvce_server.store.leases import Lease, Rival

_CHECKED_EACH_TIME = 4  # finished jobs' leases, in turn
_SNAPSHOT_WAIT = 5.0


class Objection(NamedTuple):
    holders: list[Lease]
    kind: str  # to a change of "files", another "build", the same "results", or new "inputs"
    paths: tuple[bytes, ...] = ()


class Leases:
    """A workspace's leases, for one request: its `force` passes them, its `replace` cancels."""

    def __init__(self, workspace: Path, jobs: Jobs, request: RunRequest) -> None:
        self._workspace, self._jobs, self._request = str(workspace), jobs, request
        self._store = jobs.store
        self.replaced: dict[str, str] = {}  # job by token
        self._settled: set[str] = set()  # the tokens of jobs seen to have their snapshots

    def holders(self) -> list[Lease]:
        """The jobs that run, or will, in the workspace itself."""
        return [lease for lease in self._active() if self._holds(lease)]

    def shared(self) -> Selection:
        return Selection(PathRule(path) for lease in self._active() for path in lease.share)

    def to_files(self, plan: Plan, description: str) -> list[Objection]:
        paths = [path for path in plan.disturbed if path != os.fsencode(description)]
        in_the_way: dict[tuple[bytes, ...], list[Lease]] = {}
        for lease in self._active() if paths else ():
            own = paths if self._holds(lease) else _under(lease.share, tuple(paths))
            if own and (job := self._open(lease.job)) and not job.final:
                in_the_way.setdefault(tuple(own), []).append(lease)
        return [Objection(holders, "files", own) for own, holders in in_the_way.items()]

    def to_build(self, spec: JobSpec) -> list[Objection]:
        build = leases.build_digest(spec)
        others = [it for it in self._active() if it.build != build] if build else []
        if spec.python:
            from rvce_server.runner.environments import hooks

            if hooks.recompiles(spec):
                others = self._active()
        holders = [it for it in others if it.job != job_of(self._request.job) and self._holds(it)]
        return [Objection(holders, "build")] * bool(holders)

    def to_results(self, spec: JobSpec) -> list[Objection]:
        rivals = self._rivals(spec)
        after = self._ancestors(spec) if rivals else set()
        holders = [lease for lease in rivals if lease.job not in after]
        return [Objection(holders, "results")] * bool(holders)

    def overcome(self, objections: list[Objection]) -> None:
        """Raise, unless the request has a way past them."""
        holders = [lease for each in objections for lease in each.holders]
        if self._request.replace and all(it.token != self._request.token for it in holders):
            for lease in sorted(holders, key=lambda it: -int(it.job)):  # so that none is set off
                self.forget(lease.token)
        elif holders and not self._request.force:
            from rvce_server.workspace.conflicts import refusal

            named, kind, paths = objections[0]
            first, ids = min((it.job for it in named), key=int), {it.job for it in holders}
            raise refusal(kind, paths, first, self._open(first), ids, self._request.label)

    def warn(self, objections: list[Objection]) -> None:
        """They are being passed by force."""
        for holders, kind, paths in objections:
            from rvce_server.workspace.conflicts import if_forced

            for job in map(self._open, (lease.job for lease in holders)):
                if job and not job.final:
                    job.warn(if_forced(kind, paths))

    def warn_of_new_files(self, paths: list[bytes]) -> None:
        """New files stop nothing, but a job may find them, and they are not in its version."""
        told = set()
        for lease in self._active() if paths else ():
            own = _under(lease.share, tuple(paths)) if lease.has_snapshot else paths
            job = self._open(lease.job) if own and not lease.told else None
            own = _under(lease.share, tuple(own)) if job and job.spec.snapshot else own
            if job and own and not job.final:
                job.warn(f"new files were sent where it can see them, such as {some(own, 3)}")
                told.add(lease.token)
        if told:
            self._save([replace(it, told=True) if it.token in told else it for it in self._all()])

    def await_snapshots(self) -> None:
        """Give the jobs that are about to have their own copies a moment to take them."""
        deadline = time.monotonic() + _SNAPSHOT_WAIT
        for lease in self._active():
            while time.monotonic() < deadline and self._holds(lease):
                if not ((job := self._open(lease.job)) and job.spec.snapshot):
                    break
                time.sleep(0.02)

    def add(self, token: str, spec: JobSpec, aside: bool) -> None:
        if not spec.snapshot:
            self.note_rival(token, spec)
        active = self._active_ids()
        others = [lease for lease in self._all() if lease.token not in self.replaced]
        live = [lease for lease in others if lease.job in active]
        for lease in live[-_CHECKED_EACH_TIME:]:
            self._holds(lease)
        ended = [lease for lease in others if lease.fetch and lease.job not in active]
        turn, rest = ended[:_CHECKED_EACH_TIME], ended[_CHECKED_EACH_TIME:]
        new = Lease(token, share=spec.share, has_snapshot=aside)
        new = new if aside else replace(new, build=leases.build_digest(spec))
        new = new if spec.snapshot else replace(new, fetch=spec.fetch)
        self._save([*rest, *filter(self._owes_results, turn), *live, new])

    def forget(self, token: str) -> None:
        """Cancel the job that has this token, and give up its results."""
        id = self._jobs.find(token)
        if id is None or not (job := self._open(id)):
            return
        job.mark("replaced")
        if not job.final:
            from rvce_server.jobs.manage import control

            control.cancel_for_a_later_run(self._jobs, id)
        job.mark("fetched")
        self.replaced[token] = id

    def note_rival(self, token: str, spec: JobSpec) -> None:
        """Tell the jobs whose results this one may overwrite, so that a fetch can explain."""
        rivals = {lease.job for lease in self._rivals(spec)}
        after = self._ancestors(spec) if rivals else set(map(job_of, spec.dependencies))
        for id in rivals | set(map(job_of, spec.dependencies)):
            if job := self._open(id):
                journal.append(job.folder / "rivals", Rival(token, id in after), flush=False)

    def _ancestors(self, spec: JobSpec) -> set[str]:
        return {str(id.job) for id in dependencies.ancestors(self._store, spec.dependencies)}

    def _rivals(self, spec: JobSpec) -> list[Lease]:
        if spec.snapshot or not spec.fetch:
            return []
        own = Selection(spec.fetch)
        return [
            lease
            for lease in self._all()
            if lease.job != job_of(self._request.job) and lease.token not in self.replaced
            if Selection(lease.fetch).overlaps(own) and self._owes_results(lease)
        ]

    def _holds(self, lease: Lease) -> bool:
        if lease.has_snapshot or lease.token in self._settled:
            return False
        job = self._open(lease.job)
        if job and job.spec.snapshot and not job.holds_workspace:
            self._settled.add(lease.token)
        return bool(job and job.holds_workspace)

    def _owes_results(self, lease: Lease) -> bool:
        job = self._open(lease.job)
        if not job or job.spec.snapshot:
            return False
        if not job.final:
            return True  # even if replaced: the request may have ended before it cancelled
        ran = bool(job.builder) or job.has_run
        return ran and not any(map(job.is_marked, ("fetched", "replaced", "salvaged")))

    def _open(self, id: str) -> Job | None:
        with contextlib.suppress(NotFoundError):
            return self._jobs.current(id) if self._store.has(int(id)) else None
        return None

    def _active_ids(self) -> set[str]:
        return set(map(str, self._store.active()))

    def _active(self) -> list[Lease]:
        active = self._active_ids()
        return [lease for lease in self._all() if lease.job in active]

    def _all(self) -> list[Lease]:
        stored = leases.read(self._store.home, self._workspace)
        found = (
            it if it.job else replace(it, job=self._store.find(it.token) or "") for it in stored
        )
        # A rerun's lease takes the place of its job's last, but only once it has been submitted.
        return list({lease.job: lease for lease in found if lease.job}.values())

    def _save(self, kept: list[Lease]) -> None:
        kept = [replace(it, has_snapshot=True) if it.token in self._settled else it for it in kept]
        leases.write(self._store.home, self._workspace, kept)


@functools.lru_cache(maxsize=4)
def _under(share: tuple[str, ...], paths: tuple[bytes, ...]) -> list[bytes]:
    return list(filter(Selection(map(PathRule, share)).covers, paths))
