"""The policy: events and the time go in, and actions come out. It does no I/O and reads no clock.

Hard constraints come first, then priority, then fair turns between projects and, within a project,
between users. The first request in that order which does not fit is the head. It stays the head
until it starts or is outranked, and others pass it only if they cannot delay it. Passing uses up
no turn, so a project's small jobs cannot starve its large one.
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from rvce.core.model.ids import job_of
from rvce.core.model.queues import Queue, QueueConfig
from rvce_server.backends.builtin.scheduler import model, reasons
from rvce_server.backends.builtin.scheduler.model import (
    Action,
    Event,
    Grant,
    Hold,
    Request,
    Start,
)
from rvce_server.backends.builtin.scheduler.pool import (
    CPUS,
    LIMITS,
    Reservation,
    ResourcePool,
    end_of,
)
from rvce_server.backends.builtin.scheduler.waiting import Entry, Waiting

Party = tuple[str, ...]


class Scheduler:
    def __init__(self, config: QueueConfig) -> None:
        self.pool = ResourcePool(config)
        self.waiting = Waiting()
        self.head: str | None = None
        self._now = self._load = 0.0
        self._paused = ""
        self._turn = 0
        self._turns: dict[Party, float] = {}  # when each was last served
        self._shares: Counter[Party] = Counter()  # the CPUs that its turns hold now
        self._streaks: dict[tuple[str, str], tuple[str, int]] = {}

    def handle(self, *events: Event, now: float) -> list[Action]:
        """With no event, time alone has passed: see `waiting.next_timer`."""
        self._now = now
        holds = [hold for event in events for hold in self._apply(event)]
        return [*holds, *self._plan()]

    def why(self, unit: str) -> str:
        """Why a job or task waits; empty if it does not."""
        entries = self.waiting.jobs.get(job_of(unit))
        if not entries or (unit in self.pool.grants):
            return ""
        entry = entries.get(unit) or entries.get(job_of(unit)) or next(iter(entries.values()))
        request = entry.request
        if request.blocked:
            return request.blocked
        if request.not_before > self._now:
            return reasons.too_early(request)
        if barred := self._barred(entry):
            return barred
        if lacking := self.pool.lacking(request, entry.amounts):
            return reasons.shortage(self.pool, request, lacking[0], entry.amounts[lacking[0]])
        return f"would delay job {self.head}, which is ahead of it"

    def _apply(self, event: Event) -> list[Hold]:
        if isinstance(event, model.Submitted):
            self.waiting.add(event.request)
            for party in _parties(event.request):
                # A newcomer goes ahead only of whoever was served last.
                self._turns.setdefault(party, self._turn - 0.5)
        elif isinstance(event, model.Withdrawn):
            for entry in list(self.waiting.jobs.get(event.job, {}).values()):
                self.waiting.remove(entry)
        elif isinstance(event, model.Declared):
            self._release(event.grant.id)
            self._grant(event.grant)
        elif isinstance(event, model.Configured):
            self.pool.config = event.config
        elif isinstance(event, model.Loaded):
            self._load = event.load
        elif isinstance(event, model.Paused):
            self._paused = event.reason
        elif (grant := self._release(event.id)) and event.outcome:
            return self._count_outcome(grant.request, event.outcome)
        return []

    def _plan(self) -> list[Start]:
        starts: list[Start] = []
        pool, reservation = self.pool, None
        while choice := self._choose(reservation):
            entry, reservation = choice
            request, unit = entry.request, entry.units.popleft()
            if not entry.units:
                self.waiting.remove(entry)
            if unit in pool.grants:
                continue  # it was offered again while its start was on the way
            if reservation:
                reservation.lend(entry.amounts, end_of(request, self._now))
            else:
                self._turn += 1
                self._turns.update(dict.fromkeys(_parties(request), self._turn))
                self.head = None
            gpus = pool.pick_gpus(request.resources.gpus or 0)
            self._grant(Grant(unit, request, self._now, gpus, backfilled=bool(reservation)))
            starts.append(Start(unit, gpus))
        return starts

    def _choose(self, reservation: Reservation | None) -> tuple[Entry, Reservation | None] | None:
        """The next to start, with the head's reservation if it passes the head."""
        pool, fronts = self.pool, self.waiting.fronts(self._now)
        if pool.used[CPUS] >= (pool.config.resources.cpus or 0):
            return None
        for entry in sorted(fronts, key=self._rank):
            request = entry.request
            lacking = pool.lacking(request, entry.amounts)
            if (lacking and (reservation or lacking[0].kind in LIMITS)) or self._barred(entry):
                continue
            if lacking:
                self.head, reservation = (
                    request.id,
                    pool.reserve(request, entry.amounts, self._now),
                )
            elif not reservation or reservation.allows(entry.amounts, end_of(request, self._now)):
                return entry, reservation
        return None

    def _rank(self, entry: Entry) -> tuple[object, ...]:
        request = entry.request
        priority = request.priority + self._queue(request).priority
        fairness = [(self._shares[party], self._turns[party]) for party in _parties(request)]
        return not request.urgent, -priority, request.id != self.head, fairness, entry.age

    def _barred(self, entry: Entry) -> str:
        """A reason to wait that no job's ending would remove."""
        request, config = entry.request, self.pool.config
        if not (self._queue(request).started or request.urgent):
            return f"queue {request.queue} is stopped"
        if impossible := reasons.impossible(self.pool, request, entry.amounts):
            return impossible
        if self._load > (limit := config.resources.max_load or self._load):
            return f"the machine's load is over the limit of {limit:g}"
        return self._paused

    def _queue(self, request: Request) -> Queue:
        """The jobs of a queue that has been dropped run on, with no limits."""
        return self.pool.config.queues.get(request.queue) or Queue()

    def _grant(self, grant: Grant) -> None:
        self.pool.add(grant)
        self._count_share(grant, +1)

    def _release(self, unit: str) -> Grant | None:
        if grant := self.pool.remove(unit):
            self._count_share(grant, -1)
        return grant

    def _count_share(self, grant: Grant, sign: int) -> None:
        if not grant.backfilled:
            for party in _parties(grant.request):
                self._shares[party] += sign * grant.request.resources.total_cpus

    def _count_outcome(self, ended: Request, outcome: str) -> list[Hold]:
        family, limit = (ended.user, ended.name), self._queue(ended).max_failures
        last, count = self._streaks.pop(family, ("", 0))
        if outcome == "success" or not limit:
            return []
        count = count + 1 if outcome == last else 1
        if count < limit:
            self._streaks[family] = outcome, count
            return []
        reason = reasons.failing(ended, count, outcome)
        alike = [e for e in self.waiting if (e.request.user, e.request.name) == family]
        for entry in alike:
            self.waiting.add(dataclasses.replace(entry.remainder(), blocked=reason))
        return [Hold(job, reason) for job in dict.fromkeys(job_of(e.request.id) for e in alike)]


def _parties(request: Request) -> tuple[Party, Party]:
    """A user's jobs that name no project count as one project."""
    project = (request.project, "" if request.project else request.user)
    return project, (*project, request.user)
