"""Who holds what, and what may be lent without delaying the job at the head. No I/O.

Everything that is counted is a resource here: CPUs, memory, disk, GPUs and licences, and also the
places under a queue's limits and an array's throttle.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from rvce.core.model.ids import job_of
from rvce.core.model.queues import Queue, QueueConfig
from rvce_server.backends.builtin.scheduler.model import Grant, Request


class Resource(NamedTuple):
    kind: str
    name: str = ""
    queue: str = ""


Amounts = dict[Resource, int]
CPUS, GPUS = Resource("cpus"), Resource("gpus")
LIMITS = ("queue", "project", "user", "throttle")


def demand(request: Request) -> Amounts:
    """What one unit of `request` holds while it runs."""
    asked, queue = request.resources, request.queue
    amounts = {
        Resource("throttle", job_of(request.id)): int(bool(request.throttle)),
        Resource("queue", queue, queue): 1,
        Resource("project", request.project, queue): int(bool(request.project)),
        Resource("user", request.user, queue): 1,
        **{Resource("license", name): count for name, count in asked.licenses.items()},
        GPUS: asked.gpus,
        Resource("disk", request.volume): asked.disk,
        Resource("memory"): asked.memory,
        CPUS: asked.total_cpus,
    }
    return {resource: amount for resource, amount in amounts.items() if amount}


class Reservation(NamedTuple):
    at: float  # by when the head will fit; infinite if that hangs on a job with no time limit
    spare: dict[Resource, float]  # what it will leave of the resources that it needs

    def allows(self, amounts: Amounts, end: float) -> bool:
        if end <= self.at < math.inf:
            return True
        return all(amounts.get(resource, 0) <= left for resource, left in self.spare.items())

    def lend(self, amounts: Amounts, end: float) -> None:
        if not end <= self.at < math.inf:
            for resource in self.spare:
                self.spare[resource] -= amounts.get(resource, 0)


class ResourcePool:
    def __init__(self, config: QueueConfig) -> None:
        self.config = config
        self.grants: dict[str, Grant] = {}
        self.used: Counter[Resource] = Counter()
        self._held: dict[str, Amounts] = {}

    def add(self, grant: Grant) -> None:
        self.remove(grant.id)
        self.grants[grant.id] = grant
        self._held[grant.id] = demand(grant.request)
        self.used.update(self._held[grant.id])

    def remove(self, unit: str) -> Grant | None:
        for resource, amount in self._held.pop(unit, {}).items():
            self.used[resource] -= amount
            if not self.used[resource]:
                del self.used[resource]
        return self.grants.pop(unit, None)

    def capacity(self, resource: Resource, request: Request) -> float:
        has, kind = self.config.resources, resource.kind
        if kind == "license":
            return has.licenses.get(resource.name, 0)
        if kind == "disk":
            return has.disk or request.room
        if kind not in LIMITS:
            return getattr(has, kind) or 0
        queue = self.config.queues.get(resource.queue) or Queue()
        limits = queue.max_running, queue.max_running_per_project, queue.max_running_per_user
        return (*limits, request.throttle)[LIMITS.index(kind)] or math.inf

    def free(self, resource: Resource, request: Request) -> float:
        return self.capacity(resource, request) - self.used[resource]

    def lacking(self, request: Request, amounts: Amounts) -> list[Resource]:
        return [item for item, amount in amounts.items() if amount > self.free(item, request)]

    def holders(self, resource: Resource) -> list[str]:
        return [unit for unit, amounts in self._held.items() if resource in amounts]

    def pick_gpus(self, count: int) -> tuple[int, ...]:
        if not count:
            return ()
        taken = {gpu for grant in self.grants.values() for gpu in grant.gpus}
        return tuple(sorted(set(range(self.config.resources.gpus or 0)) - taken)[:count])

    def reserve(self, request: Request, amounts: Amounts, now: float) -> Reservation:
        """Plan the start of `request`, which does not fit now, from the running jobs' limits."""
        spare = {item: self.free(item, request) - amount for item, amount in amounts.items()}
        later = dict(spare)
        ends = ((end_of(g.request, g.started), unit) for unit, g in self.grants.items())
        for end, unit in sorted(pair for pair in ends if pair[0] < math.inf):
            for item in later:
                later[item] += self._held[unit].get(item, 0)
            if min(later.values()) >= 0:
                return Reservation(max(end, now), later)
        # The order of the ends is unknown. But for each thing that is lacking, one of its holders
        # must end first, and that gives back at least what the smallest of them holds.
        groups = [self.holders(item) for item, left in spare.items() if left < 0]
        for item in spare:
            spare[item] += max(min(self._held[u].get(item, 0) for u in units) for units in groups)
        return Reservation(math.inf, {item: max(0, left) for item, left in spare.items()})


def end_of(request: Request, start: float) -> float:
    return start + (request.resources.time or math.inf)
