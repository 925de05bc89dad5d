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
from rvce.core.model.verbs import JobVerb
from rvce_server.backends.cluster import dependencies, verdicts
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import Entry, Phase, number_of
from rvce_server.backends.cluster.poll_cache import Listing, PollCache
from rvce_server.backends.cluster.submissions import SubmissionRecord, Submissions, last_line
from rvce_server.backends.cluster.submitting import Submitter
from rvce_server.store.events import Noticed, Outcome
from rvce_server.store.state import Task
from rvce_server.store.store import Store

_log = logging.getLogger(__name__)

_INTERVAL = 3.0
_TIMEOUT = 10.0  # sbatch blocks while the queue is full, and a client is waiting
_CANCEL_PATIENCE = 20.0  # then a runner that has not obeyed is ended by the scheduler


def attempt_key(task: Task) -> str:
    return f"{task.id}/{task.attempt}"


class Poller:
    """Asks the scheduler after all of one back end's jobs, and acts on the answer."""

    def __init__(self, backend: str, store: Store) -> None:
        self._backend, self._store = backend, store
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

    def _poll(self, jobs: list[Submissions]) -> None:
        live = [(records, record) for records in jobs for record in records.live()]
        ids = [records.id(record) for records, record in live]
        wanted = None if None in ids else [*filter(None, ids)]  # with no id, look at everything
        dialect = live[-1][1].dialect if live else ""
        scheduler = SchedulerCommands.of(jobs[-1].job, dialect)
        interval = max(records.job.spec.poll or _INTERVAL for records in jobs)
        last, asked = self.cache.read(), time.time()
        try:
            entries = scheduler.entries(wanted) if ids else []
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
                    _Update(records, listing, last, scheduler.dialect.name).run()
        finally:
            # A scheduler that is slow to answer is asked less often, so that it holds up few.
            took = time.time() - asked
            pause = max(interval, 4 * took if took > _INTERVAL else 0)
            self.cache.write(replace(listing, next_ask=asked + pause))


class _Update:
    """Brings one job into line with a fresh listing: ends, submits and cancels what is due."""

    def __init__(self, records: Submissions, listing: Listing, last: Listing, dialect: str) -> None:
        self._records, self._job = records, records.job
        self._listing, self._last = listing, last
        self._scheduler = SchedulerCommands.of(self._job, dialect, _TIMEOUT)
        self._submitter = Submitter(self._scheduler, records)
        self._to_cancel: list[str] = []
        self._requeued: list[tuple[Task, SubmissionRecord]] = []

    def run(self) -> None:
        job, records = self._job, self._records
        live = records.live()
        ids = {record: records.id(record) for record in live}
        seen = {task: (task.attempt, task.state.started) for held in live.values() for task in held}
        waits = dependencies.of(job, [*seen])
        if waits.never:
            dependencies.give_up(job, waits)
            self._to_cancel += filter(None, (ids[t] for t in live if t not in records.live()))
        for record, tasks in live.items():
            if not (id := ids[record]):
                self._finish_sending(record, tasks)
                continue
            entries = {task: self._listing.find(record, id, task.index) for task in tasks}
            gone = all(not e or e.phase is Phase.ENDED for e in entries.values())
            outdated = waits.changed and record.after not in ((), tuple(waits.after))
            if gone and outdated and all(task.state.waiting for task in tasks):
                self._submit(tasks, again=True)
                continue
            for task, entry in entries.items():
                self._follow(record, task, entry, *seen[task])
        self._submit([t for t in job.tasks.values() if t.state.waiting and not records.of(t)])
        # A fresh submission starts sooner than a requeued one, unless that has started already.
        for task, old in self._requeued:
            if not (new := records.of(task)) or new.token != old.token:
                self._to_cancel.append(records.id_of(task, old) or "")
        self._scheduler.try_control(JobVerb.CANCEL, self._to_cancel)

    def _finish_sending(self, record: SubmissionRecord, tasks: list[Task]) -> None:
        found = [entry for entry in self._listing.entries if entry.token == record.token]
        if found:
            self._records.accept(record, min(found, key=lambda entry: entry.number).id)
        elif any(task.state.waiting for task in tasks):
            try:
                self._submitter.send(record)
            except RvceError as error:
                self._fail(tasks, error)

    def _submit(self, tasks: list[Task], *, again: bool = False) -> None:
        try:
            (self._submitter.issue if again else self._submitter.submit)(tasks)
        except RvceError as error:
            self._fail([t for t in tasks if not self._records.id_of(t)], error)

    def _fail(self, tasks: list[Task], error: RvceError) -> None:
        for task in tasks:
            if task.state.waiting:
                self._job.end(task, task.attempt, Outcome("refused", str(error)))

    def _follow(
        self, record: SubmissionRecord, task: Task, entry: Entry | None, attempt: int, started: bool
    ) -> None:
        job, id = self._job, self._records.id_of(task, record) or ""
        verdict = verdicts.judge(entry, started, f"{record.dialect} job {id}")
        if verdict:
            job.refresh()
            job.catch_up(task)
            self._records.refresh()
        if task.state.final or task.attempt != attempt or self._records.of(task) != record:
            return
        if not verdict:
            if task.state is State.UNKNOWN:
                job.record(Noticed(task=task.index, attempt=attempt, state=State.RUNNING))
            if task.stopping and time.time() - task.stopping.at > _CANCEL_PATIENCE:
                self._to_cancel.append(id)
            return

        key, outcome = attempt_key(task), verdict.outcome
        since = self._last.doubts.get(key) or (entry and entry.ended) or self._listing.asked
        if outcome.kind == "lost" and task.state.started and task.state is not State.UNKNOWN:
            doubt = outcome.reason.removeprefix("lost: ")
            job.record(Noticed(task=task.index, attempt=attempt, state=State.UNKNOWN, reason=doubt))
        if verdict.grace and self._listing.asked - since < verdict.grace:
            self._listing.doubts[key] = since
            return
        if outcome.kind == "lost" and (said := last_line(self._records.log(record, task))):
            outcome = replace(outcome, reason=f"{outcome.reason} ({said})")
        if job.end(task, attempt, outcome) and entry and entry.phase is not Phase.ENDED:
            self._requeued.append((task, record))
