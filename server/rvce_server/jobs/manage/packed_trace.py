"""Packs a job's trace when it is asked for, so that even a job that was killed has one."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator

from rvce.core.model import trace
from rvce.core.model.clusters import starts_ranks
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import JobStatus, State, StepStatus
from rvce.core.model.trace import Overview, Span, Trace
from rvce.core.storage import journal
from rvce_server.jobs.service import Jobs
from rvce_server.store.events import Ended, Noticed, Started
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_MOST_TASKS = 1000


def pack(jobs: Jobs, id: str) -> bytes:
    """The trace of a job's or task's latest attempt, as it is now."""
    job = jobs.open(id)
    status = jobs.status(id, tasks=True)
    overview = _overview(status, job.spec.of_task(Id.parse(id).task))
    if not overview.tasks:
        task = job.task(Id.parse(id))
        spans = (*_earlier_segments(job, task), *overview.spans)
        pauses = tuple(_pauses(job, task, status.ended or time.time()))
        overview = dataclasses.replace(overview, spans=spans, pauses=pauses)
    folder = None if overview.tasks else job.attempt_folder(job.task(Id.parse(id))) / "trace"
    if not folder or not folder.is_dir():
        return trace.encode(Trace(overview))
    from rvce_server.runner.tracing import lanes, notes, sampler

    overview = dataclasses.replace(overview, warnings=notes.read_warnings(folder))
    return trace.encode(Trace(overview, lanes.read_lanes(folder), sampler.read_processes(folder)))


def _overview(status: JobStatus, spec: JobSpec) -> Overview:
    asked = spec.resources
    return Overview(
        *(status.id, status.name, status.state.value, status.submitted or 0),
        final=status.state.final,
        attempt=status.attempt,
        tasks=sum(status.counts.values()),
        spans=tuple(_spans(status, status.ended or time.time())),
        kinds=spec.trace.kinds,
        cpus=asked.asked_cpus,
        memory=asked.memory,
        max_size=spec.trace.max_size if spec.trace.kinds else 0,
        reason="; ".join(filter(None, [status.reason, status.tally()])),
        failed_at=status.failed_at or "",
        ranks_apart=starts_ranks(spec.backend) and bool(spec.parallel or (asked.ranks or 1) > 1),
    )


def _pauses(job: Job, task: Task, last: float) -> Iterator[tuple[float, float]]:
    since, own = None, (task.index, task.attempt)
    for event in job.history():
        if isinstance(event, Noticed) and (event.task, event.attempt) == own:
            if event.state is State.PAUSED:
                since = since or event.at
            elif event.state is State.RUNNING and since:
                yield since, event.at
                since = None
    if since:
        yield since, max(since, last)


def _earlier_segments(job: Job, task: Task) -> Iterator[Span]:
    """When the attempts before the latest ran, if the task has been restarted."""
    for attempt in range(task.first_attempt, task.attempt) if task.restart else ():
        folder = job.attempt_folder(task, attempt)
        start, end = journal.first(folder / "start", Started), journal.first(folder / "exit", Ended)
        if start and end:
            yield Span(f"attempt {attempt}", start.at, end.at)


def _spans(status: JobStatus, last: float) -> Iterator[Span]:
    if (build := status.build) and build.started:
        yield _span("build", build, build.started, last, step=False)
    if status.queued:
        yield Span("queue", status.queued, max(status.queued, status.started or last))
    if not status.started:
        return
    steps = [
        _span(step.name, step, step.started, last, step=True)
        for step in status.steps
        if step.started and not step.id.endswith(".0")
    ]
    used = [step.cpu for step in steps if step.cpu is not None]
    peak = max((step.memory for step in steps if step.memory), default=None)
    yield Span("run", status.started, last, sum(used) if used else None, peak)
    yield from steps
    for task in status.tasks[:_MOST_TASKS]:
        if task.started:
            yield Span(task.id, task.started, task.ended or last, step=True, failure=_failure(task))


def _span(name: str, status: StepStatus, began: float, last: float, *, step: bool) -> Span:
    used = status.cpu_seconds, status.peak_memory
    return Span(name, began, status.ended or last, *used, step, _failure(status))


def _failure(status: JobStatus | StepStatus) -> str:
    failed = status.state.final and status.state is not State.SUCCESS
    return (status.reason or status.state.value) if failed else ""
