"""The one door to the jobs of a home, for request handlers. Ids are text: `12`, `12_3`, `12.2`.

Every call is safe to repeat. Looking at a job also mends it: a submission that was cut short is
finished, and a dead build or runner is noticed.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.core import limits
from rvce.core.errors import (
    LimitError,
    NotAllowedError,
    NotFoundError,
    UsageError,
)
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.ids import Id, is_foreign
from rvce.core.model.origin import MARK_LENGTH, Origin
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import JobStatus, State
from rvce.core.storage import durable
from rvce.core.storage.process import Process
from rvce_server.backends import base
from rvce_server.jobs.statuses import Statuses
from rvce_server.runner import lost, plan, toolchain
from rvce_server.store import audit
from rvce_server.store.events import Description, Submission
from rvce_server.store.job import Job, workspace_clock
from rvce_server.store.store import Store
from rvce_server.system import login, parts

Notice = Callable[[str], None]

_BUILDER_DUE = 5.0  # seconds after which a build that has not begun is started again
_BUILDER_TRIES = 12


def _ignore(_: str) -> None:
    pass


class Jobs:
    """Submits a home's jobs, and says what has become of them."""

    def __init__(self, home: Path) -> None:
        self.store = Store(home)
        self.backends: dict[str, base.Backend] = {}
        self._urged: dict[tuple[int, int], tuple[int, float]] = {}
        self._latest: Job | None = None  # a request looks at one job again and again

    def backend(self, name: str | None) -> base.Backend:
        name = name or "builtin"
        if name not in self.backends:
            self.backends[name] = base.load(name, self.store)
        return self.backends[name]

    def open(self, id: str) -> Job:
        if is_foreign(id):
            raise NotAllowedError(f"job {id} is another user's, and only its owner can look inside")
        number = Id.parse(id).job
        if self._latest and self._latest.number == number:
            self._latest.refresh()
        else:
            self._latest = self.store.open(number)
        return self._latest

    def verify(self, tokens: dict[str, str]) -> None:
        """Raise if one of these numbers is now another job's than the one with its token."""
        for id, token in tokens.items():
            if self.store.find(token) == id or not self.store.has(Id.parse(id).job):
                continue
            if not (other := self.open(id).first.token).startswith(token):
                raise NotFoundError(
                    f"job {id} is gone from the far end, where the numbers have started again. "
                    f"To mean the job that has its number now, write {id}@{other[:MARK_LENGTH]}."
                )

    def find(self, token: str) -> str | None:
        """The job that this token submitted or ran again. It is then sure to be on its way."""
        if id := self.store.find(token):
            with contextlib.suppress(NotFoundError):
                self.hand_over(self.open(id))
        return id

    def check(self, spec: JobSpec, notice: Notice = _ignore) -> JobSpec:
        """Raise what a submit would, with no effect. Returns the spec as it would be stored."""
        if spec.script is not None:
            from rvce_server.backends.cluster.scripts.adopt import adopt

            spec = adopt(spec)
        if spec.start_in is not None:
            spec = replace(spec, start_at=time.time() + spec.start_in, start_in=None)
        if spec.tasks and spec.tasks.count() > limits.TASKS:
            raise LimitError(f"the job has more tasks than the limit of {limits.TASKS:,}")
        for other in spec.dependencies:
            try:
                self.statuses(self.store.open(Id.parse(other).job)).brief(Id.parse(other))
            except NotFoundError as error:
                raise UsageError(f"the job cannot come after {other}: {error}") from None
        for own in spec.shapes().values():
            for step in () if spec.rehearsal else spec.steps:
                if problem := plan.excess(own, step):
                    raise UsageError(f"step {step.name} {problem}. Raise the figure in [job].")
            for part in toolchain.parts_needed(own):
                parts.require(part)
        spec = replace(spec, backend=spec.backend or _default_backend())
        spec = self.backend(spec.backend).check(spec, notice)
        if spec.restarts:
            from rvce_server.runner.checkpoints import restarts

            restarts.advise(spec, notice)
        return spec

    def preview(self, spec: JobSpec) -> str:
        spec = self.check(spec)
        return self.backend(spec.backend).preview(spec)

    def submit(
        self,
        spec: JobSpec,
        token: str,
        description_text: str = "",
        *,
        actor: str = "",
        notice: Notice = _ignore,
        origin: Origin | None = None,
    ) -> str:
        """Returns at once: the build and all that follows happen in other processes."""
        if id := self.find(token):
            return id
        submission = new_submission(self.check(spec, notice), token, actor, origin)
        job = self.store.create(submission, Description(description_text), login.capture())
        self._latest = job
        if job.first.at == submission.at:
            audit.record(job.home, "submit", job.id, spec.name, actor=actor)
        self.hand_over(job)
        return job.id

    def hand_over(self, job: Job) -> None:
        if not job.final:
            self.backend(job.spec.backend).hand_over(job)

    def poll(self, jobs: Sequence[Job]) -> None:
        """Bring these jobs up to date with the world."""
        by_backend: dict[str | None, list[Job]] = {}
        for job in jobs:
            lost.check_build(job)
            if job.counts[State.CREATED] and job.submission.by.is_here:
                self._urge_build(job)
            if not job.final:
                by_backend.setdefault(job.spec.backend, []).append(job)
        for name, unfinished in by_backend.items():
            with durable.if_there_is_room():
                self.backend(name).poll(unfinished)
            for job in unfinished:
                job.refresh()
        for job in jobs:
            job.settle()

    def current(self, id: str) -> Job:
        job = self.open(id)
        self.poll([job])
        return job

    def statuses(self, job: Job) -> Statuses:
        known_here = job.final and job.spec.backend == "builtin"
        return Statuses(job, {} if known_here else self.backend(job.spec.backend).views(job))

    def status(self, id: str, *, tasks: bool = False) -> JobStatus:
        """With its steps; for an array, with a count by state, and with `tasks` each of them."""
        return self.statuses(self.current(id)).full(Id.parse(id), tasks=tasks)

    def await_end(self, id: str, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with self.store.wakeups.listen(self.open(id).id) as listener:
            while not self.statuses(self.current(id)).brief(Id.parse(id)).state.final:
                if time.monotonic() >= deadline:
                    return False
                listener.wait(min(1, max(0, deadline - time.monotonic())))
        return True

    def _urge_build(self, job: Job) -> None:
        """Start again a build that has not begun, and in the end give up with what is known."""
        if job.round == 1 and any(it.final for it in self.store.each([*map(int, job.chain[:1])])):
            from rvce_server.runner.chains import building

            building.follow(job, self.hand_over)  # nobody is left to build it, so this ends it
            return None
        key = (job.number, job.round)
        tries, last = self._urged.get(key, (0, job.submission.at))
        if time.time() < last + _BUILDER_DUE:
            return None
        self._urged[key] = (tries + 1, time.time())
        if tries < _BUILDER_TRIES:
            return self.hand_over(job)
        errors = job.folder / "runner-errors"
        lines = errors.read_text(errors="replace").splitlines() if errors.exists() else []
        cause = lines[-1] if lines else "see `rvce server status`"
        return base.refuse(job, f"its build could not be started: {cause}")


def new_submission(spec: JobSpec, token: str, actor: str, origin: Origin | None) -> Submission:
    user = audit.user_name(os.getuid())
    prepare = spec.builds or spec.snapshot
    if spec.python:
        from rvce_server.runner.environments import hooks

        hooks.require_settled(spec)
    Path(spec.workspace).mkdir(parents=True, exist_ok=True)
    who, clock = (user, Process.current(), actor or user), workspace_clock(spec.workspace)
    return Submission(time.time(), spec, token, *who, prepare, clock=clock, origin=origin)


def _default_backend() -> str:
    path = login.capture().env["PATH"]
    for program, name in ((kind.submit, name) for name, kind in CLUSTERS.items()):
        if shutil.which(program, path=path):
            raise UsageError(
                f"this host has {program}, so it may be a cluster's login node. Say in [remote] "
                f"where jobs should run: `backend = {name}` for the cluster, or "
                "`backend = builtin` for this machine itself."
            )
    return "builtin"
