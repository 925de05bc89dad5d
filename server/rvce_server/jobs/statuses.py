"""From a job's state, and what its back end adds, to the status that users see. No I/O."""

from __future__ import annotations

import functools
from dataclasses import replace

from rvce.core.errors import NotFoundError
from rvce.core.model.ids import Id
from rvce.core.model.origin import MARK_LENGTH
from rvce.core.model.status import JobStatus, State, StepStatus
from rvce.core.secrets import mask_text, mask_values
from rvce_server.backends.base import View
from rvce_server.runner import plan
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_NO_VIEW = View()


class Statuses:
    """The statuses of one job, its tasks and its steps."""

    def __init__(self, job: Job, views: dict[int | None, View]) -> None:
        self._job, self._views = job, views
        self._submission_of = functools.cache(job.submission_of)

    def brief(self, id: Id) -> JobStatus:
        """Only what changes as a job runs. A step's status takes this shape too."""
        if id.task is None and id.step is None and self._job.spec.tasks:
            return self._array()
        task = self._job.task(id)
        if id.step is not None:
            step = self.step(id)
            return JobStatus(step.id, step.state, step.reason, step.exit_code)
        state, reason = self._shown(task)
        reason = reason and mask_text(reason)
        metrics = dict(task.metrics)
        exit_code = task.outcome.exit_code if task.outcome and state.final else None
        stage = metrics.pop("stage", None)
        status = JobStatus(
            *(str(id), state, reason, exit_code, task.attempt, stage, metrics),
            restart=task.restart,
            _before=round(task.before, 1),
            restarts=self._job.spec.restarts,
        )
        status = _with_line(status, task)
        return replace(status, warnings=tuple(self._job.warnings)) if id.task is None else status

    def full(self, id: Id, *, steps: bool = True, tasks: bool = False) -> JobStatus:
        job, spec = self._job, self._job.spec
        is_array = id.task is None and id.step is None and spec.tasks is not None
        members = list(job.tasks.values()) if is_array else [job.task(id)]
        view = self._views.get(id.task) or self._views.get(None, _NO_VIEW)
        start = None if is_array else members[0].start
        brief = self.brief(id)
        round = job.round if is_array else members[0].round
        ran = spec if is_array else job.spec_of(members[0])
        own = ran.tasks.params(id.task) if ran.tasks and id.task is not None else {}
        origin = (job.submission if round == job.round else self._submission_of(round)).origin
        started = min((task.start.at for task in members if task.start), default=None)
        started = min(job.spans)[0] if is_array and spec.restarts and job.spans else started
        # A rerun of some tasks leaves the others as an earlier submission ran them.
        kept = spec.tasks and started and started < job.submission.at
        status = replace(
            brief,
            name=spec.name,
            queue=spec.queue,
            priority=spec.priority or 0,
            project=spec.project,
            account=spec.account,
            tags=spec.tags,
            params=mask_values(ran.params | own),
            notes=tuple(map(mask_text, job.notes)) if id.task is None else (),
            user=job.first.user,
            host=start.host if start else view.host,
            backend=spec.backend or "builtin",
            backend_id=view.backend_id,
            submitted=(job.first if kept else job.submission).at,
            queued=min((task.queued for task in members if task.queued), default=None),
            started=started,
            ended=max(task.ended or 0 for task in members) or None if brief.state.final else None,
            build=self._build() if id.task is None else None,
            version=origin.version_text if origin else None,
            git=origin.git if origin else None,
            after=origin.after if origin and round > 1 else spec.dependencies,
            chain=tuple(job.chain),
            _mark=job.first.token[:MARK_LENGTH],
            _resources=ran.of_task(id.task).resources,
        )
        if id.step is not None:
            step = self.step(id)
            return replace(
                status, name=step.name, started=step.started, ended=step.ended, steps=(step,)
            )
        if is_array:
            each = (self.full(task.id, steps=steps) for task in members if tasks)
            return replace(status, tasks=tuple(each))
        return replace(status, steps=self._steps(members[0]) if steps else ())

    def step(self, id: Id) -> StepStatus:
        for step in self._steps(self._job.task(id)):
            if step.id == str(id):
                return step
        whole = id.without_step
        raise NotFoundError(f"{whole} has no step {id.step}. `rvce status {whole}` lists them.")

    def _shown(self, task: Task) -> tuple[State, str]:
        if task.stopping and task.state.started:
            return task.state, "being cancelled"
        view = self._views.get(task.index)
        if not view and task.state.waiting:
            view = self._views.get(None)
        if not view or not (task.state.waiting or task.state.started):
            return task.state, task.reason
        if task.state is State.RETRYING and view.state in (None, State.QUEUED):
            wait = view.reason.removeprefix(task.reason).removeprefix("; ")
            return task.state, "; ".join(filter(None, [task.reason, wait]))
        keeps_own = task.state in (State.HELD, State.PAUSED) and view.state is not State.UNKNOWN
        if keeps_own:
            return task.state, task.reason
        return view.state or task.state, view.reason or task.reason

    def _array(self) -> JobStatus:
        job = self._job
        counts, state, reason, exit_code = job.counts.copy(), job.state, "", None
        for index, view in self._views.items():
            if view.state and index in job.tasks:
                counts[job.tasks[index].state] -= 1
                counts[self._shown(job.tasks[index])[0]] += 1
        if state.final and (task := job.decisive()).outcome:
            exit_code, reason = task.outcome.exit_code, task.reason
            if task.start and reason:
                reason = f"task {task.id}: {reason}"
        elif state.waiting:
            reason = self._shown(next(t for t in job.tasks.values() if t.state is state))[1]
            state = state if counts[state] or not counts[State.HELD] else State.HELD
        tally = {each.value: counts[each] for each in State if counts[each]}
        status = JobStatus(job.id, state, reason, exit_code, job.round, counts=tally)
        status = _with_line(status, job.decisive()) if state.final else status
        return replace(status, warnings=tuple(job.warnings))

    def _steps(self, task: Task) -> tuple[StepStatus, ...]:
        """Step 0 is the runner. A step that the job never came to ends with it."""
        state, reason = self._shown(task)
        code = task.outcome.exit_code if task.outcome and state.final else None
        began = task.start.at if task.start else None
        steps = {0: StepStatus(f"{task.id}.0", "runner", state, code, reason, began, task.ended)}
        idle = State.CANCELLED if state.final else State.QUEUED
        for step in plan.declared(self._job.spec):
            steps[step.number] = StepStatus(f"{task.id}.{step.number}", step.spec.name, idle)
        for number, known in task.steps.items():
            stalled = known.state is State.RUNNING and state.started
            steps[number] = replace(known, state=state) if stalled else known
        return tuple(step for _, step in sorted(steps.items()))

    def _build(self) -> StepStatus | None:
        job = self._job
        if not job.builder or not job.spec.builds:
            return None
        if not job.build:
            return StepStatus(job.id, "build", State.RUNNING, started=job.builder.at)
        outcome = job.build.outcome
        return StepStatus(
            *(job.id, "build", outcome.state, outcome.exit_code, outcome.reason),
            *(job.builder.at, job.build.at, job.build.cpu_seconds, job.build.peak_memory),
        )


def _with_line(status: JobStatus, task: Task) -> JobStatus:
    if (outcome := task.outcome) and task.state.final:
        return replace(status, failed_at=outcome.line or None, _pipefail=outcome.pipefail)
    return status
