"""The one poll, made for all jobs by whichever client finds that it is due.

The folders are read first and the scheduler asked second, so its answer is never older than what
it is compared with. A poll that fails changes nothing.
"""

from __future__ import annotations

import logging
import time
from dataclasses import replace

from rvce.core.errors import BackendError, NotFoundError, RvceError
from rvce.core.log import suppressed
from rvce.core.model.status import State
from rvce_server.backends.cluster import backlog
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import cluster_of, number_of
from rvce_server.backends.cluster.poll_cache import Listing, PollCache
from rvce_server.backends.cluster.submissions import (
    Submissions,
)
from rvce_server.backends.cluster.submitting import Submitter
from rvce_server.backends.cluster.update import Update
from rvce_server.store.store import Store

_log = logging.getLogger(__name__)

_INTERVAL = 3.0


class Poller:
    """Asks the scheduler after all of one back end's jobs, and acts on the answer.

    `on_node`: a refusal fails nothing, since it may only be that compute nodes cannot submit.
    """

    def __init__(self, backend: str, store: Store, *, on_node: bool = False) -> None:
        self._backend, self._store, self._on_node = backend, store, on_node
        self.cache = PollCache(store.home, backend)
        self._known: dict[int, Submissions] = {}

    def poll(self) -> None:
        """Poll if it is due and nobody else is doing so. Otherwise this costs one read."""
        if self.cache.read().is_due() and (lock := self.cache.lock()).take():
            try:
                if self.cache.read().is_due() and (jobs := self._unfinished()):
                    self._poll(jobs)
            finally:
                lock.release()

    def see_to_waiting(self) -> None:
        """After a job has ended: poll now if others may wait for it. No client need look again."""
        with self.cache.lock():
            jobs = self._unfinished()
            waiting = [t for t in jobs if any(state.waiting for state in +t.job.counts)]
            if any(t.job.spec.dependencies or len(t.all) > 1 or t.unsent() for t in waiting):
                self._poll(jobs, hopeful=True)

    def top_up(self) -> None:
        """Offer the scheduler what is in the backlog, without asking it anything else."""
        marked, full = backlog.numbers(self._store.home), set()  # before the jobs are listed
        jobs = {records.job.number: records for records in self._unfinished()}
        for number in marked:
            if records := jobs.get(number):
                spec = records.job.spec
                if (spec.queue, spec.account) not in full:
                    with suppressed(f"submitting job {number}", RvceError):
                        Submitter(SchedulerCommands.of(records.job), records).top_up(hopeful=True)
                    full |= {(spec.queue, spec.account)} if records.refusals() else set()
            elif number not in self._known:
                backlog.remove(self._store.home, number)

    def is_stranded(self) -> bool:
        """Whether tasks wait for room, and no batch job is left that would offer them later."""
        jobs = self._unfinished()
        held = (tasks for records in jobs for tasks in records.live().values())
        if any(task.state is not State.HELD for tasks in held for task in tasks):
            return False
        return any(records.refusals() and records.unsent() for records in jobs)

    def _unfinished(self) -> list[Submissions]:
        known, self._known = self._known, {}
        for number in self._store.active():
            with suppressed(f"reading job {number}", NotFoundError):
                records = known.get(number) or Submissions(self._store.open(number))
                self._known[number] = records
                records.job.refresh()
                records.refresh()
        mine = [t for t in self._known.values() if t.job.spec.backend == self._backend]
        return [t for t in mine if any(s.waiting or s.started for s in +t.job.counts)]

    def _poll(self, jobs: list[Submissions], hopeful: bool = False) -> None:
        live = [(records, record) for records in jobs for record in records.live()]
        ids = [records.id(record) for records, record in live]
        wanted = None if None in ids else [*filter(None, ids)]  # with no id, look at everything
        dialect = live[-1][1].dialect if live else ""
        scheduler = SchedulerCommands.of(jobs[-1].job, dialect)
        interval = max(records.job.spec.poll or _INTERVAL for records in jobs)
        last, asked = self.cache.read(), time.time()
        clusters = {cluster_of(id) for id in ids if id}
        for records, record in live:
            if not records.id(record):
                clusters.update(scheduler.clusters(records.job.spec) or [""])
        try:
            entries = scheduler.entries(wanted, clusters - {"all"}) if ids else []
        except BackendError as error:
            _log.debug("the poll failed: %s", error)
            listing = replace(last, error=str(error))
        else:
            tokens = {record.token for _, record in live}
            numbers = {number_of(id) for id in ids if id}
            ours = tuple(e for e in entries if e.token in tokens or e.number in numbers)
            listing = Listing(answered=asked, entries=ours)
        listing = replace(listing, asked=asked)
        try:
            for records in jobs if not listing.error else ():
                with suppressed(f"updating job {records.job.id}", NotFoundError):
                    name = scheduler.dialect.name
                    Update(records, listing, last, name, self._on_node).run(hopeful)
        finally:
            # A scheduler that is slow to answer is asked less often, so that it holds up few.
            took = time.time() - asked
            pause = max(interval, 4 * took if took > _INTERVAL else 0)
            self.cache.write(replace(listing, next_ask=asked + pause))
