"""The waiting requests, kept so that a decision does not look at each of them. No I/O.

Requests that the policy cannot tell apart, save by age, stand in one lane, and only the front of a
lane is ever considered. One that is blocked, or whose time has not come, stands in none.
"""

from __future__ import annotations

import bisect
import dataclasses
import heapq
from collections import deque
from collections.abc import Iterator

from rvce.core.model.ids import job_of
from rvce_server.backends.builtin.scheduler.model import Request
from rvce_server.backends.builtin.scheduler.pool import demand


class Entry:
    def __init__(self, request: Request) -> None:
        self.request = dataclasses.replace(request, tasks=()) if request.tasks else request
        self._tasks = request.tasks
        self.amounts = demand(request)
        self.units = deque([f"{request.id}_{task}" for task in request.tasks] or [request.id])
        self.age = (request.submitted, len(request.id), request.id)
        asked = request.resources
        self.lane = (
            *(request.priority, request.urgent, asked.time, asked.needs, asked.gpu_type),
            *self.amounts.items(),
        )

    def remainder(self) -> Request:
        """The request, without the tasks that have started."""
        return dataclasses.replace(self.request, tasks=self._tasks[-len(self.units) :])

    def __lt__(self, other: Entry) -> bool:
        return self.age < other.age


class Waiting:
    def __init__(self) -> None:
        self.jobs: dict[str, dict[str, Entry]] = {}
        self._lanes: dict[object, list[Entry]] = {}
        self._timers: list[tuple[float, Entry]] = []

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self.jobs.values() for entry in entries.values())

    def get(self, request_id: str) -> Entry | None:
        return self.jobs.get(job_of(request_id), {}).get(request_id)

    def add(self, request: Request) -> None:
        if old := self.get(request.id):
            self.remove(old)
        entry = self.jobs.setdefault(job_of(request.id), {})[request.id] = Entry(request)
        if not request.blocked:
            heapq.heappush(self._timers, (request.not_before, entry))

    def remove(self, entry: Entry) -> None:
        job = job_of(entry.request.id)
        del self.jobs[job][entry.request.id]
        if not self.jobs[job]:
            del self.jobs[job]
        lane = self._lanes.get(entry.lane, [])
        place = bisect.bisect_left(lane, entry)
        if lane[place : place + 1] == [entry]:
            del lane[place]
            if not lane:
                del self._lanes[entry.lane]

    def fronts(self, now: float) -> list[Entry]:
        while self._timers and self._timers[0][0] <= now:
            _, entry = heapq.heappop(self._timers)
            if self.get(entry.request.id) is entry:
                bisect.insort(self._lanes.setdefault(entry.lane, []), entry)
        return [lane[0] for lane in self._lanes.values()]

    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None
