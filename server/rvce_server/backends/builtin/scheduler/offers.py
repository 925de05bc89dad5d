"""From a job's folder to the requests that the scheduler is offered."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace

from rvce_server.backends.builtin.scheduler.model import Request
from rvce_server.store.job import Job
from rvce_server.store.state import Task


def terms(job: Job, index: int | None) -> Request:
    """What the job's tasks of the same shape as this one have in common."""
    spec = job.spec.of_task(index)
    request = Request(
        job.id,
        spec.resources,
        throttle=spec.tasks.throttle if spec.tasks else None,
        name=spec.name,
        project=spec.project or "",
        queue=spec.queue or "",
        priority=spec.priority or 0,
        submitted=job.submission.at,
    )
    if spec.resources.disk:
        with contextlib.suppress(OSError):
            volume, space = str(os.stat(spec.workspace).st_dev), os.statvfs(spec.workspace)
            return replace(request, volume=volume, room=space.f_bavail * space.f_frsize)
    return request


def requests(job: Job, tasks: list[Task], dependency: str) -> list[Request]:
    """One request for the most tasks that wait alike, and one for each of the others."""
    alike: dict[tuple[str, float, bool, object], list[Task]] = {}
    for task in tasks:
        alike.setdefault(_own_terms(job, task, dependency), []).append(task)
    found: list[Request] = []
    for (blocked, not_before, urgent, _), group in sorted(alike.items(), key=lambda p: -len(p[1])):
        request = terms(job, group[0].index)
        request = replace(request, blocked=blocked, not_before=not_before, urgent=urgent)
        request = replace(request, held=bool(group[0].held))
        if len(group) > 1 and not found:
            found.append(replace(request, tasks=tuple(task.index or 0 for task in group)))
        else:
            found += [replace(request, id=str(task.id)) for task in group]
    return found


def _own_terms(job: Job, task: Task, dependency: str) -> tuple[str, float, bool, object]:
    start_at = 0 if task.urgent else job.spec.start_at or 0
    blocked = task.reason or "held" if task.held else dependency
    return blocked, max(task.not_before, start_at), task.urgent, job.spec.shape(task.index)
