"""Jobs as people read them: a table of many, or one with its steps and tasks."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence

from rvce.cli.terminal import print_table
from rvce.client.folder import from_here
from rvce.client.outcome import failed_line
from rvce.core.model.status import JobStatus, StepStatus
from rvce.core.text import duration_text, printable, size_text

_TITLES = ("ID", "NAME", "STATE", "TIME", "QUEUE", "PROJECT", "USER", "STAGE", "METRICS", "REASON")
_MOST_TASKS = 50
RECENT = 20  # finished jobs that a list shows by default


def print_jobs(jobs: Sequence[JobStatus], steps: bool) -> None:
    several_users = len({job.user for job in jobs}) > 1
    print_table(_TITLES, (row for job in jobs for row in _rows(job, steps, several_users)))


def print_job(job: JobStatus, every_task: bool) -> None:
    print(printable(job.summary()))
    line = job.failed_at and from_here(job.failed_at)
    facts = {
        "failed at": failed_line(job) if job._pipefail else line,
        "name": job.name,
        "queue": job.queue,
        "priority": job.priority or None,
        "project": job.project,
        "account": job.account,
        "tags": ", ".join(job.tags),
        "user": job.user,
        "host": job.host,
        f"{job.backend} id": job.backend_id,
        "submitted": local_time(job.submitted),
        "started": local_time(job.started),
        "ended": local_time(job.ended),
        "version": job.version if job.version and job.version.strip("0") else None,
        "git": job.git,
        "results": from_here(job.results) if job.results and job.results != "." else None,
        "params": _pairs(_common_params(job)),
        "metrics": _pairs(job.metrics),
    }
    texts = (*(("warning", text) for text in job.warnings), *(("note", text) for text in job.notes))
    for title, fact in (*facts.items(), *texts):
        if fact:
            print(printable(f"  {title:<10} {fact}"))
    if steps := [step for step in (job.build, *job.steps) if step]:
        print()
        titles = ("STEP", "NAME", "STATE", "EXIT", "TIME", "CPU", "MEMORY", "REASON")
        print_table(titles, map(_step_row, steps))
    if job.tasks:
        print()
        _print_tasks(job, every_task)


def print_chain(jobs: list[JobStatus]) -> None:
    if jobs:
        print()
        rows = ((it.id, it.name, it.state, _elapsed(it), ",".join(it.after)) for it in jobs)
        print_table(("CHAIN", "NAME", "STATE", "TIME", "AFTER"), rows)


def local_time(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else None


def _print_tasks(job: JobStatus, every_task: bool) -> None:
    """Of a large array, those that need attention."""
    tasks = list(job.tasks)
    if not every_task:
        dull = ("success", "queued", "held")
        chosen = {task.id for task in sorted(tasks, key=lambda t: t.state in dull)[:_MOST_TASKS]}
        tasks = [task for task in tasks if task.id in chosen]
    params = [
        n for n in tasks[0].params if any(t.params.get(n) != job.params.get(n) for t in tasks)
    ]
    metrics = list(dict.fromkeys(name for task in tasks for name in task.metrics))
    rows = (
        (
            *(task.id, task.state, _elapsed(task), *(task.params.get(name) for name in params)),
            *(task.stage, *map(task.metrics.get, metrics), task.reason),
        )
        for task in tasks
    )
    print_table(("TASK", "STATE", "TIME", *params, "STAGE", *metrics, "REASON"), rows)
    if len(tasks) < len(job.tasks):
        print(f"and {len(job.tasks) - len(tasks):,} more, which --all shows")


def _rows(job: JobStatus, steps: bool, user: bool) -> Iterator[tuple[object, ...]]:
    restart = f"restart {job.restart} of {job.restarts}" if job.restart else ""
    reason = "; ".join(filter(None, [job.tally(), restart, job.reason, *job.warnings]))
    yield (
        *(job.id, job.name, job.state, _elapsed(job), job.queue, job.project),
        *(job.user if user else None, job.stage, _pairs(job.metrics), reason),
    )
    for step in job.steps if steps else ():
        yield (step.id, step.name, step.state, _elapsed(step), *[None] * 5, step.reason)


def _step_row(step: StepStatus) -> tuple[object, ...]:
    cpu = None if step.cpu_seconds is None else duration_text(step.cpu_seconds)
    memory = step.peak_memory and size_text(step.peak_memory)
    return step.id, step.name, step.state, step.exit_code, _elapsed(step), cpu, memory, step.reason


def _elapsed(status: JobStatus | StepStatus) -> str | None:
    before = status._before if isinstance(status, JobStatus) else 0
    if not status.started:
        return duration_text(before) if before else None
    return duration_text(before + max(0, (status.ended or time.time()) - status.started))


def _common_params(job: JobStatus) -> dict[str, str]:
    """Without the defaults that a sweep's tasks have replaced."""
    given = job.params.items()
    return {k: v for k, v in given if all(task.params.get(k, v) == v for task in job.tasks)}


def _pairs(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
