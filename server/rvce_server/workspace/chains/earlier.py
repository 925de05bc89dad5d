"""The jobs that stand in for those of a chain that are not run again."""

from __future__ import annotations

import functools

from rvce.core.errors import ConflictError, UsageError
from rvce.core.messages.run import Chain, RunRequest
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.secrets import mask_values
from rvce_server.jobs.service import Jobs
from rvce_server.runner.chains import members
from rvce_server.store.job import Job


class Earlier:
    """Judges, for one request, the jobs that the near end last ran under each name."""

    def __init__(self, jobs: Jobs, request: RunRequest, chain: Chain) -> None:
        self._jobs, self._request, self._chain = jobs, request, chain
        self._insists = chain.alone or request.force
        self.notices: dict[str, None] = {}

    def put_before(self, spec: JobSpec) -> JobSpec:
        """The spec, with the ids of those that it is to come after."""
        named = (name for name in spec.waits if name in self._chain.earlier)
        return members.after(spec, [job for name in named if (job := self._usable(name, spec))])

    def check_unchanged(self, job: Job) -> None:
        """For `rerun --same`, which waits for nothing."""
        ids = job.submission.origin.after if job.submission.origin else ()
        for earlier in self._jobs.store.each([Id.parse(id).job for id in ids]):
            if earlier.spec.section in job.spec.waits:
                self._as_it_is_now(earlier)

    def _usable(self, name: str, spec: JobSpec) -> Job | None:
        (id, token), key, store = self._chain.earlier[name], spec.waits[name], self._jobs.store
        if store.find(token) != id or not store.has(int(id)):
            called = f"job {self._request.label}{id} ({name})"
            if spec.snapshot:
                self._unless_insisted(f"{called} is gone, with what it made", name)
            else:
                self._say(f"warning: {called} is gone, and what it made may be too")
            return None
        job = self._as_it_is_now(self._jobs.current(id))
        if job.final and job.state is not State.SUCCESS and key == "after":
            fault = f"{self._called(job)} ended as {job.state}, so its work may be half done"
            self._unless_insisted(fault, name)
            return None
        had = mask_values({k: it for k, it in job.spec.params.items() if spec.params.get(k) != it})
        if had:
            listed = ", ".join(f"{key}={value}" for key, value in had.items())
            self._say(f"warning: going on from {self._called(job)}, which ran with {listed}")
        elif not self._request.rerun:
            self._say(f"going on from {self._called(job)}")
        did_not_fail = job.final and job.state in (State.SUCCESS, State.CANCELLED)
        return None if key == "after_fail" and did_not_fail else job

    def _as_it_is_now(self, job: Job) -> Job:
        """In the workspace, what a job made gives way to the work of the next of its name."""
        alike = [it for it in self._recent if _place_of(it) == _place_of(job)]
        latest = max([job, *alike], key=_last_start)
        if job.spec.snapshot or not job.final or latest.id == job.id:
            return job
        if self._request.rerun and not self._request.force:
            raise ConflictError(
                f"{self._called(latest)} has run in the workspace since {self._called(job)}, which "
                "this one comes after. Run that again first, or use --force."
            )
        return latest

    @functools.cached_property
    def _recent(self) -> list[Job]:
        """The latest jobs that ran a description's own steps in a workspace."""
        named = (it for it in self._jobs.store.recent() if it.spec.section)
        return [it for it in named if not (it.spec.snapshot or _ran_a_command(it))]

    def _unless_insisted(self, fault: str, name: str) -> None:
        if not self._insists:
            raise UsageError(
                f"{fault}. Run it again first, as `--from {name}` does, or use --force."
            )
        self._say(f"warning: {fault}")

    def _called(self, job: Job) -> str:
        return f"job {self._request.label}{job.id} ({job.spec.section})"

    def _say(self, text: str) -> None:
        self.notices[text] = None


def _place_of(job: Job) -> tuple[str, str, str]:
    return job.spec.workspace, job.spec.description, job.spec.section


def _last_start(job: Job) -> float:
    return max((task.start.at for task in job.tasks.values() if task.start), default=0)


def _ran_a_command(job: Job) -> bool:
    return bool(job.submission.origin and job.submission.origin.command)
