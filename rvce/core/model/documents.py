"""A status as public JSON. It is apart from `status.py`, since running a job does not need it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvce.core.model.status import JobStatus, StepStatus


def of_step(it: StepStatus) -> dict[str, object]:
    return {
        "id": it.id,
        "name": it.name,
        "state": it.state.value,
        "exit_code": it.exit_code,
        "reason": it.reason or None,
        "started": iso_time(it.started),
        "ended": iso_time(it.ended),
        "cpu_seconds": it.cpu_seconds,
        "peak_memory": it.peak_memory,
    }


def of_job(job: JobStatus) -> dict[str, object]:
    document: dict[str, object] = {
        "id": job.id,
        "name": job.name,
        "state": job.state.value,
        "reason": job.reason or None,
        "exit_code": job.exit_code,
        "failed_at": job.failed_at,
        "attempt": job.attempt,
        "restart": job.restart,
        "restarts": job.restarts,
        "stage": job.stage,
        "metrics": job.metrics,
        "counts": job.counts,
        "queue": job.queue,
        "priority": job.priority,
        "project": job.project,
        "account": job.account,
        "tags": list(job.tags),
        "params": job.params,
        "notes": list(job.notes),
        "user": job.user,
        "host": job.host,
        "backend": job.backend,
        "backend_id": job.backend_id,
        "submitted": iso_time(job.submitted),
        "queued": iso_time(job.queued),
        "started": iso_time(job.started),
        "ended": iso_time(job.ended),
        "version": job.version,
        "git": job.git and job.git.to_json(),
        "results": job.results,
        "warnings": list(job.warnings),
        "after": list(job.after),
        "chain": list(job.chain),
        "build": job.build and job.build.to_json(),
        "steps": [step.to_json() for step in job.steps],
        "tasks": [task.to_json() for task in job.tasks],
    }
    if not job.counts:
        del document["tasks"], document["counts"]
    return document


def iso_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{whole}.{int(seconds % 1 * 1000):03}+00:00"
