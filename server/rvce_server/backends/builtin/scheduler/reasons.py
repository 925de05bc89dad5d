"""The words for why a job waits, or can never run.

They hold no countdown or reading, since each change of words crosses the link to whoever follows.
"""

from __future__ import annotations

import time

from rvce.core.text import plural, size_text, some
from rvce_server.backends.builtin.scheduler.model import Request
from rvce_server.backends.builtin.scheduler.pool import LIMITS, Amounts, Resource, ResourcePool


def shortage(pool: ResourcePool, request: Request, resource: Resource, amount: int) -> str:
    kind, name, queue = resource
    if kind in LIMITS:
        limit = int(pool.capacity(resource, request))
        if kind == "throttle":
            return f"its throttle allows {plural(limit, 'task')} at a time"
        whose = "" if kind == "queue" else f" for {kind} {name}"
        return f"queue {queue} allows {plural(limit, 'running job')}{whose}"
    holders = pool.holders(resource)
    held = f"job {holders[0]} holds" if len(holders) == 1 else f"jobs {some(holders, 3)} hold"
    if (free := int(pool.free(resource, request))) > 0:
        return f"needs {_amount(resource, amount)}; {_count(resource, free)} free, {held} the rest"
    them = "it" if pool.used[resource] == 1 else "all"
    return f"needs {_amount(resource, amount)}; {held} {them}"


def impossible(pool: ResourcePool, request: Request, amounts: Amounts) -> str:
    """What the machine could not give even if it were empty."""
    has, asked = pool.config.resources, request.resources
    for resource, amount in amounts.items():
        if amount > (capacity := pool.capacity(resource, request)):
            there = _count(resource, int(capacity)) if capacity else "none"
            return f"needs {_amount(resource, amount)}, and this machine has {there}"
    for label in asked.needs:
        if label not in has.labels:
            return f"needs the label {label}, and this machine has {some(has.labels) or 'none'}"
    if asked.gpu_type and asked.gpu_type.lower() not in (has.gpu_type or "").lower():
        return f"needs {asked.gpu_type} GPUs, and this machine's are {has.gpu_type or 'of no type'}"
    return ""


def too_early(request: Request) -> str:
    when = time.gmtime(min(request.not_before, 2**37))  # a doubled delay can outgrow the calendar
    return time.strftime("waits until %Y-%m-%d %H:%M:%S UTC", when)


def failing(request: Request, count: int, outcome: str) -> str:
    return (
        f"{plural(count, 'job')} named {request.name} failed in a row with {outcome}; "
        "`rvce job release` lets the rest go on"
    )


def _count(resource: Resource, amount: int) -> str:
    return size_text(amount) if resource.kind in ("memory", "disk") else str(amount)


def _amount(resource: Resource, amount: int) -> str:
    nouns = {"cpus": "CPU", "gpus": "GPU", "license": f"{resource.name} licence"}
    if resource.kind in nouns:
        return plural(amount, nouns[resource.kind])
    return f"{size_text(amount)} of {resource.kind}"
