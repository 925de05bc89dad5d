"""Whether the builtin queue takes a job, and how `run --local` makes one fit. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.model.queues import Capacity, QueueConfig
from rvce.core.model.spec import JOB_KEYS, JobSpec
from rvce.core.text import duration_text, plural, size_text, some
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


def cut_down(spec: JobSpec, has: Capacity, notice: Callable[[str], None]) -> JobSpec:
    """The job cut down to this machine, without what exists only at the real remote."""
    asked = spec.resources
    cpus, ranks = _within(has.cpus or 1, asked.cpus, asked.ranks)
    memory = _at_most(asked.memory, has.memory)
    gpus = _at_most(asked.gpus, has.gpus)
    given = replace(asked, cpus=cpus, ranks=ranks, memory=memory, gpus=gpus, gpu_type=None)
    steps = []
    for step in spec.steps:
        cpus, ranks = _within(given.total_cpus, step.cpus, step.ranks)
        steps.append(replace(step, cpus=cpus, ranks=ranks, memory=_at_most(step.memory, memory)))

    cuts = [
        f"{key} {text(before)} -> {text(getattr(given, key) or 0)}"
        for key, text in (("ranks", str), ("cpus", str), ("memory", size_text), ("gpus", str))
        if (before := getattr(asked, key)) and before != getattr(given, key)
    ]
    fitted = replace(spec, resources=given, steps=tuple(steps))
    local = fitted.with_keys_of(JobSpec(), lambda key: key.site)
    ignored = [name for name, key in JOB_KEYS.items() if key.get(local) != key.get(fitted)]
    if asked.nodes == 1:
        ignored.remove("nodes")
    changes = [f"scaled down ({', '.join(cuts)})"] if cuts else []
    if ignored:
        changes.append(f"ignoring {', '.join(ignored)}")
    if changes:
        notice(f"rehearsing on this machine's {plural(has.cpus or 1, 'CPU')}: {'; '.join(changes)}")
    return local


def _within(total: int, cpus: int | None, ranks: int | None) -> tuple[int | None, int | None]:
    """CPUs and ranks that fit in `total`. Ranks come first: they change what a program does."""
    ranks = _at_most(ranks, total)
    return _at_most(cpus, total // (ranks or 1)), ranks


def _at_most(asked: int | None, limit: int | None) -> int | None:
    return min(asked or 0, limit or 0) or None
