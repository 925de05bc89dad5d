"""The builtin queue's side of a sweep whose tasks ask for different resources."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rvce.core.errors import BackendError, UsageError
from rvce.core.model.queues import QueueConfig
from rvce.core.model.spec import JobSpec, Resources
from rvce.core.model.status import State
from rvce_server.backends.builtin.scheduler import admission
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.store.job import Job


def admit(spec: JobSpec, config: QueueConfig, disk: int, home: Path) -> JobSpec:
    """`admission.admit`, for each shape. The queue's time limit is for tasks that have none."""
    assert spec.tasks
    if (launcher := Daemon(home, "launcher").find()) and not launcher.knows_shapes:
        raise BackendError(
            "the queue was started by an older rvce, which cannot give each task its own "
            "resources. Try again a minute after your last job has ended or, if nobody shares "
            "the queue, after `rvce server stop`."
        )
    whole = admission.admit(spec, config, disk)
    for index, own in spec.shapes().items():
        try:
            admission.admit(own, config, disk)
        except UsageError as error:
            raise UsageError(f"task {index} of {error}") from None
    tables = {"": {"": Resources(time=whole.resources.time)}} | spec.tasks.resources
    return replace(spec, queue=whole.queue, tasks=replace(spec.tasks, resources=tables))


def to_ask_after(job: Job) -> dict[int | None, str]:
    """For each waiting task, the first of its shape, which waits for the same reason."""
    firsts: dict[object, str] = {}
    return {
        task.index: firsts.setdefault(job.spec.shape(task.index), str(task.id))
        for task in job.tasks.values()
        if task.state in (State.QUEUED, State.RETRYING)
    }
