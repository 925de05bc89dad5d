"""The one poll, made for all jobs by whichever client finds that it is due.

The folders are read first and the scheduler asked second, so its answer is never older than what
it is compared with. A poll that fails changes nothing.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

from rvce.core.errors import BackendError, NotFoundError, RvceError
from rvce.core.model.status import State
from rvce_server.backends.cluster import dependencies, verdicts
from rvce_server.backends.cluster.dialect import Entry, Phase, number_of
from rvce_server.backends.cluster.poll_cache import Listing, PollCache
from rvce_server.backends.cluster.scheduler import Scheduler
from rvce_server.backends.cluster.submissions import SubmissionRecord, Submissions, last_line
from rvce_server.backends.cluster.submitting import Submitter
from rvce_server.store.events import Noticed, Outcome
from rvce_server.store.state import Task
from rvce_server.store.store import Store

_INTERVAL = 3.0
_PATIENCE = 10.0  # sbatch blocks while the queue is full, and a client is waiting
_CANCEL_PATIENCE = 20.0  # then a runner that has not obeyed is ended by the scheduler


def attempt_key(task: Task) -> str:
    return f"{task.id}/{task.attempt}"


class Poller:
    def __init__(self, backend: str, store: Store) -> None:
        self._backend, self._store = backend, store
        self.board = PollCache(store.home, backend)
        self._known: dict[int, Submissions] = {}

    def poll(self) -> None:
        """Costs one read of a file, unless the time has come and nobody else is asking."""
        if self.board.read().is_due() and (turn := self.board.turn()).take():
            try:
                if self.board.read().is_due() and (jobs := self._unfinished()):
                    self._poll(jobs)
            finally:
                turn.release()

    def _unfinished(self) -> list[Submissions]:
        known, self._known = self._known, {}
        for number in self._store.active():
            with contextlib.suppress(NotFoundError):
                tickets = self._known[number] = known.get(number) or self._open(number)
                tickets.job.refresh()
                tickets.refresh()
        mine = [t for t in self._known.values() if t.job.spec.backend == self._backend]
        return [t for t in mine if any(s.waiting or s.started for s in +t.job.counts)]

    def _open(self, number: int) -> Submissions:
        return Submissions(self._store.open(number))

    def _poll(self, jobs: list[Submissions]) -> None:
        live = [(tickets, ticket) for tickets in jobs for ticket in tickets.live()]
        ids = [tickets.id(ticket) for tickets, ticket in live]
        wanted = None if None in ids else [*filter(None, ids)]  # with no id, look at everything
        dialect = live[-1][1].dialect if live else ""
        scheduler = Scheduler(self._backend, jobs[-1].job.login().env, dialect)
        interval = max(tickets.job.spec.poll or _INTERVAL for tickets in jobs)
        last, asked = self.board.read(), time.time()
        try:
            entries = scheduler.entries(wanted) if ids else []
        except BackendError as error:
            listing = replace(last, error=str(error))
        else:
            tokens = {ticket.token for _, ticket in live}
            numbers = {number_of(id) for id in ids if id}
            ours = tuple(e for e in entries if e.token in tokens or e.number in numbers)
            listing = Listing(answered=asked, entries=ours)
        listing = replace(listing, asked=asked)
        try:
            for tickets in jobs if not listing.error else ():
                with contextlib.suppress(NotFoundError):
                    _Tending(tickets, listing, last, scheduler.dialect.name).run()
        finally:
            # A scheduler that is slow to answer is asked less often, so that it holds up few.
            took = time.time() - asked
            pause = max(interval, 4 * took if took > _INTERVAL else 0)
            self.board.write(replace(listing, next_ask=asked + pause))


class _Tending:
    """Acting on a fresh listing, for one job."""

    def __init__(self, tickets: Submissions, listing: Listing, last: Listing, dialect: str) -> None:
        self._tickets, self._job = tickets, tickets.job
        self._listing, self._last = listing, last
        backend, env = self._job.spec.backend or "", self._job.login().env
        self._scheduler = Scheduler(backend, env, dialect, _PATIENCE)
        self._submitter = Submitter(self._scheduler, tickets)
        self._unwanted: list[str] = []
        self._requeued: list[tuple[Task, SubmissionRecord]] = []

    def run(self) -> None:
        job, tickets = self._job, self._tickets
        live = tickets.live()
        ids = {ticket: tickets.id(ticket) for ticket in live}
        seen = {task: (task.attempt, task.state.started) for held in live.values() for task in held}
        waits = dependencies.of(job, [*seen])
        if waits.never:
            dependencies.give_up(job, waits)
            self._unwanted += filter(None, (ids[t] for t in live if t not in tickets.live()))
        for ticket, tasks in live.items():
            if not (id := ids[ticket]):
                self._finish_sending(ticket, tasks)
                continue
            entries = {task: self._listing.find(ticket, id, task.index) for task in tasks}
            gone = all(not e or e.phase is Phase.ENDED for e in entries.values())
            outdated = waits.upset and ticket.after not in ((), tuple(waits.after))
            if gone and outdated and all(task.state.waiting for task in tasks):
                self._submit(tasks, again=True)
                continue
            for task, entry in entries.items():
                self._follow(ticket, task, entry, *seen[task])
        self._submit([t for t in job.tasks.values() if t.state.waiting and not tickets.of(t)])
        # A fresh submission starts sooner than a requeued one, unless that has started already.
        for task, old in self._requeued:
            if not (new := tickets.of(task)) or new.token != old.token:
                self._unwanted.append(tickets.id_of(task, old) or "")
        self._scheduler.suggest("cancel", self._unwanted)

    def _finish_sending(self, ticket: SubmissionRecord, tasks: list[Task]) -> None:
        found = [entry for entry in self._listing.entries if entry.token == ticket.token]
        if found:
            self._tickets.accept(ticket, min(found, key=lambda entry: entry.number).id)
        elif any(task.state.waiting for task in tasks):
            try:
                self._submitter.send(ticket)
            except RvceError as error:
                self._fail(tasks, error)

    def _submit(self, tasks: list[Task], *, again: bool = False) -> None:
        try:
            (self._submitter.issue if again else self._submitter.submit)(tasks)
        except RvceError as error:
            self._fail([t for t in tasks if not self._tickets.id_of(t)], error)

    def _fail(self, tasks: list[Task], error: RvceError) -> None:
        for task in tasks:
            if task.state.waiting:
                self._job.end(task, task.attempt, Outcome("refused", str(error)))

    def _follow(
        self, ticket: SubmissionRecord, task: Task, entry: Entry | None, attempt: int, started: bool
    ) -> None:
        job, id = self._job, self._tickets.id_of(task, ticket) or ""
        verdict = verdicts.judge(entry, started, f"{ticket.dialect} job {id}")
        if verdict:
            job.refresh()
            job.catch_up(task)
            self._tickets.refresh()
        if task.state.final or task.attempt != attempt or self._tickets.of(task) != ticket:
            return
        if not verdict:
            if task.state is State.UNKNOWN:
                job.record(Noticed(task=task.index, attempt=attempt, state=State.RUNNING))
            if task.stopping and time.time() - task.stopping.at > _CANCEL_PATIENCE:
                self._unwanted.append(id)
            return

        key, outcome = attempt_key(task), verdict.outcome
        since = self._last.doubts.get(key) or (entry and entry.ended) or self._listing.asked
        if outcome.kind == "lost" and task.state.started and task.state is not State.UNKNOWN:
            doubt = outcome.reason.removeprefix("lost: ")
            job.record(Noticed(task=task.index, attempt=attempt, state=State.UNKNOWN, reason=doubt))
        if verdict.grace and self._listing.asked - since < verdict.grace:
            self._listing.doubts[key] = since
            return
        if outcome.kind == "lost" and (said := last_line(self._tickets.log(ticket, task))):
            outcome = replace(outcome, reason=f"{outcome.reason} ({said})")
        if job.end(task, attempt, outcome) and entry and entry.phase is not Phase.ENDED:
            self._requeued.append((task, ticket))
