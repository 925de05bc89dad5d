"""Telling the dashboard what has changed.

It looks when woken, and now and then for what sends no wake-up. It looks only while the link has
room, so on a slow link changes are merged here and never queue up.
"""

from __future__ import annotations

import contextlib
import math
import select
import time
from dataclasses import replace
from itertools import islice

from rvce.core.errors import BackendError, NotFoundError
from rvce.core.messages import changes as messages
from rvce.core.messages.changes import Changes, Focus, Patch, Subscribe
from rvce.core.messages.control import ListJobs
from rvce.core.model.filter import Filter
from rvce.core.model.ids import is_own_job
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.status import JobStatus, State
from rvce.core.wire.channel import Channel
from rvce_server.agent.context import Context, Handlers
from rvce_server.jobs.manage.query import Lister
from rvce_server.jobs.service import Jobs
from rvce_server.store import wakeups

_OVERVIEW = ListJobs(limit=1000, finished=200)
_FAILURES = ListJobs(filter=Filter((State.FAILED, State.TIMEOUT)), limit=200)
_MOST_TASKS = 5000
_MOST_LINGERING = 50
_BATCH = 200
_LEAST_GAP, _MOST_GAP = 0.1, 1.5
_LOAD_EVERY = 60.0  # also how often a cluster is asked about its nodes


class _Rows:
    """The jobs that the near end should have, and those that it has."""

    def __init__(self, jobs: Jobs, request: Subscribe) -> None:
        self._lister = Lister(jobs)
        self._held = request.unfinished | request.finished
        self._shown: dict[str, JobStatus] = {}
        self._unfinished = set(request.unfinished)
        self._lingering: list[str] = []

    def changes(self, focus: tuple[str, ...]) -> tuple[list[Patch], tuple[str, ...]]:
        rows, shown = self._look(focus), self._shown
        for id, checksum in self._held.items():
            if id in rows and messages.checksum(rows[id]) == checksum:
                shown[id] = rows[id]
        gone = [id for id in self._held if id not in shown] + [id for id in shown if id not in rows]
        patches = [
            Patch.between(shown.get(id), row) for id, row in rows.items() if shown.get(id) != row
        ]
        self._shown, self._held = rows, {}
        return patches, tuple(gone)

    def _look(self, focus: tuple[str, ...]) -> dict[str, JobStatus]:
        rows = {job.id: job for job in reversed(self._lister.page(_OVERVIEW).jobs)}
        # A failure must not be pushed out of sight by the successes that came after it.
        rows |= {job.id: job for job in islice(self._lister.search(_FAILURES), _FAILURES.limit)}
        # A long job may be older than all the finished ones listed, and its end must still show.
        ended = sorted(id for id in self._unfinished - rows.keys() if is_own_job(id))
        self._lingering = [id for id in self._lingering + ended if id not in rows]
        self._lingering = self._lingering[-_MOST_LINGERING:]
        self._unfinished = {id for id, job in rows.items() if not job.state.final}
        for id in (*self._lingering, *sorted(focus)):
            with contextlib.suppress(NotFoundError):
                request = ListJobs((id,), steps=id in focus, tasks=id in focus)
                job = self._lister.page(request).jobs[0]
                rows[job.id] = replace(job, tasks=())
                rows |= {task.id: replace(task, steps=()) for task in job.tasks[:_MOST_TASKS]}
        graphs = {id for it in focus if it in rows for id in (*rows[it].chain, *rows[it].after)}
        for id in sorted(graphs - rows.keys()):
            with contextlib.suppress(NotFoundError):
                rows[id] = self._lister.page(ListJobs((id,))).jobs[0]
        return rows


class _Machines:
    """Hosts and queues. A reading that merely drifts is sent once a minute."""

    def __init__(self, jobs: Jobs, backend: str | None) -> None:
        self._backend = jobs.backend(backend)
        self._every = _MOST_GAP if self._backend.name == "builtin" else _LOAD_EVERY
        self._hosts: dict[str, HostInfo] | None = None
        self._queues: tuple[QueueInfo, ...] | None = None
        self._looked_at = self._loads_at = -math.inf

    def changes(self) -> Changes:
        now = time.monotonic()
        if now < self._looked_at + self._every:
            return Changes()
        self._looked_at = now
        try:
            hosts = {host.name: host for host in self._backend.hosts()}
            queues = tuple(self._backend.queues())
        except BackendError:
            return Changes()  # the last state stands
        old, loads_due = self._hosts or {}, now >= self._loads_at + _LOAD_EVERY
        self._loads_at = now if loads_due else self._loads_at
        changed = {n: host for n, host in hosts.items() if _differs(old.get(n), host, loads_due)}
        names = None if self._hosts is not None and hosts.keys() == old.keys() else tuple(hosts)
        news = None if queues == self._queues else queues
        self._hosts, self._queues = {n: changed.get(n) or old[n] for n in hosts}, queues
        return Changes(hosts=tuple(changed.values()), host_names=names, queues=news)


def _differs(old: HostInfo | None, new: HostInfo, load_counts: bool) -> bool:
    if old is None or replace(old, load=new.load) != new:
        return True
    return load_counts and abs((new.load or 0) - (old.load or 0)) > 0.05 * (new.has.cpus or 1)


def _subscribe(request: Subscribe, context: Context) -> None:
    jobs, channel = context.jobs, context.channel
    rows, machines = _Rows(jobs, request), _Machines(jobs, request.backend)
    focus, told = request.focus, None
    with jobs.store.wakeups.listen(wakeups.ALL) as listener:
        while True:
            began = time.process_time()
            patches, gone = rows.changes(focus)
            while len(patches) > _BATCH:
                channel.send(Changes(tuple(patches[:_BATCH]), gone))
                patches, gone = patches[_BATCH:], ()
            news = replace(machines.changes(), patches=tuple(patches), gone=gone)
            if focus != told:
                news = replace(news, focus=focus, clock=time.time() if told is None else None)
            if news != Changes():
                channel.send(news)
            told = focus
            _await_cause(channel, listener, time.process_time() - began)
            while channel.poll():
                focus = channel.receive(Focus).ids


def _await_cause(channel: Channel, listener: wakeups.Listener, cost: float) -> None:
    """A look that took `cost` seconds of CPU is repeated seldom enough to leave most of it idle."""
    channel.wait_for_room()
    deadline = time.monotonic() + max(_MOST_GAP, 20 * cost)
    pause = max(_LEAST_GAP, 3 * cost)
    while not channel.poll(pause) and time.monotonic() < deadline:
        if listener.descriptor is not None and select.select([listener.descriptor], [], [], 0)[0]:
            return listener.wait(0)
        pause = _LEAST_GAP
    return None


HANDLERS: Handlers = {Subscribe: _subscribe}
