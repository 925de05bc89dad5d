"""Whether the builtin queue takes a job. No I/O."""

from __future__ import annotations

from dataclasses import replace

from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.model.queues import QueueConfig
from rvce.core.model.spec import JobSpec
from rvce.core.text import duration_text, some
from rvce_server.backends.builtin.scheduler import reasons
from rvce_server.backends.builtin.scheduler.model import Request
from rvce_server.backends.builtin.scheduler.pool import ResourcePool, demand


def admit(spec: JobSpec, config: QueueConfig, disk: int) -> JobSpec:
    """`disk` is the size of the workspace's filesystem."""
    name, asked = spec.queue or config.default_queue, spec.resources
    if not (queue := config.queues.get(name)):
        raise UsageError(
            f"there is no queue {name}, only {some(list(config.queues))}. "
            "Change `queue`, or add it with `rvce queue apply`."
        )
    if not queue.enabled:
        raise NotAllowedError(f"queue {name} takes no new jobs until `rvce queue enable {name}`")
    if queue.max_time and asked.time and asked.time > queue.max_time:
        raise UsageError(
            f"this job can never run: its time is {duration_text(asked.time)}, and queue {name} "
            f"allows {duration_text(queue.max_time)}. Lower `time`, or name another `queue`."
        )
    if (asked.nodes or 1) > 1:
        raise UsageError(
            f"this job can never run: it needs {asked.nodes} nodes, and the builtin queue is for "
            "one machine. Remove `nodes`, or set `backend` to slurm or pbs."
        )
    request = Request("", asked, room=disk)
    if reason := reasons.impossible(ResourcePool(config), request, demand(request)):
        raise UsageError(
            f"this job can never run: it {reason}. Ask for less in [job], "
            "or declare what the machine has with `rvce queue apply`."
        )
    return replace(spec, queue=name, resources=replace(asked, time=asked.time or queue.max_time))
