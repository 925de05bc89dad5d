"""Giving each waiting task a record, and each record to the scheduler.

A submission that gets no clear answer may have been queued all the same. Its record stays open
until a poll finds its token in the queue, or finds that it is not there and sends it again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import BackendError, RvceError
from rvce.core.log import suppressed
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce_server.backends.cluster import backlog, dependencies, requests
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dependencies import Dependencies
from rvce_server.backends.cluster.dialect import Dialect, Phase, Reply, Request, number_of
from rvce_server.backends.cluster.submissions import Claim, SubmissionRecord, Submissions
from rvce_server.store.events import Noticed, Outcome
from rvce_server.store.state import Task

_BEHIND = 50  # earlier pieces that a throttled one waits for; the last alone may be cancelled
_LOOK_AGAIN = 20  # seconds to wait for a dependency that the scheduler cannot be told of yet


def refusal(
    dialect: Dialect, reply: Reply, spec: JobSpec, index: int | None
) -> BackendError | None:
    """The error for a submission whose first task is this, unless the answer is known to pass."""
    if reply.code <= 0 or reply.says(dialect.no_answer) or reply.says(dialect.queue_full):
        return None
    what = f"task {index} of the job" if spec.shape(index) else "the job"
    return BackendError(f"{dialect.name} refused {what}: {reply.complaint}")


class Submitter:
    """Submits the tasks of one job."""

    def __init__(self, scheduler: SchedulerCommands, records: Submissions) -> None:
        self._scheduler, self._records, self._job = scheduler, records, records.job

    def top_up(self, *, hopeful: bool = False) -> None:
        """Submit the tasks that have no record, if there may be room. Raises BackendError."""
        records = self._records
        if (size := backlog.room(records, hopeful=hopeful)) != 0:
            self.submit(records.unsent(), size)
        if records.unsent():
            backlog.add(self._job)
        else:
            backlog.remove(self._job.home, self._job.number)

    def fail(self, tasks: Sequence[Task], error: RvceError) -> None:
        """End those of `tasks` that the scheduler has not taken."""
        for task in tasks:
            if task.state.waiting and not self._records.id_of(task):
                self._job.end(task, task.attempt, Outcome("refused", str(error)))

    def submit(self, tasks: Sequence[Task], size: int | None = None) -> None:
        """Submit those of `tasks` that wait with no record. Raises BackendError if refused."""
        records, refused = self._records, []
        for task in tasks:
            records.follow_requeue(task)
        while due := [t for t in tasks if t.state.waiting and not records.of(t)]:
            now = time.time()
            terms = _terms(min(due, key=lambda task: bool(task.held)), now)
            alike = (task.index for task in due if _terms(task, now) == terms)
            indices = requests.by_shape(self._job.spec, alike)[0]
            group = [self._job.tasks[index] for index in indices]
            try:
                if not self.issue(group, size):
                    break
            except BackendError as error:
                if not self._job.spec.shape(indices[0]):
                    raise
                refused.append(str(error))  # the other shapes may yet be taken
                left = set(group)
                tasks = [task for task in tasks if task not in left]
            self._job.refresh()
        if refused:
            raise BackendError("; ".join(refused[:3]))

    def issue(self, tasks: Sequence[Task], size: int | None = None, *, early: bool = False) -> bool:
        """New records for tasks that have one shape and wait on the same terms.

        A rival may be doing it instead. False if some go into the backlog. The first offer is
        of at most `size` tasks.
        `early`: they were started before their dependencies were met.
        """
        records = self._records
        waits, before = dependencies.of(self._job, tasks), {t: records.of(t) for t in tasks}
        # Put it off if the scheduler cannot hold it back, or it would start again and again.
        last = before[tasks[0]]
        waits.unsent |= bool(early and last and last.after == tuple(waits.after))

        def due() -> list[Task]:
            return [t for t in tasks if t.state.waiting and records.of(t) in (None, before[t])]

        if self._offer(due, waits, size):
            return True
        if (replaced := [*filter(records.of, due())]) and (record := self._add(replaced, waits)):
            records.claim(record, Claim(""))
        backlog.add(self._job)
        return False

    def _offer(self, due: Callable[[], list[Task]], waits: Dependencies, size: int | None) -> bool:
        """Double the offer until one finds no room, and then halve it until one task finds none."""
        job, records, scheduler = self._job, self._records, self._scheduler
        growing, was_empty = True, False
        while due() and not waits.never:
            if not waits.can_be_told(scheduler, job.spec) or self._must_wait_its_turn(due()):
                return False
            most = requests.piece(scheduler.site(job.spec), job.spec, _indices(due()))
            some = due()[: min(size or most, most)]
            if not (record := self._add(some, waits)):
                break
            self.send(record, time.time() + _LOOK_AGAIN if waits.unsent else 0)
            if not records.is_withdrawn(record):
                size = size and size * (1 + growing)
            elif not (refusals := records.refusals()):  # what it was to wait for has left
                if not (stale := waits.after):
                    return False
                if (waits := dependencies.of(job, some)).after == stale:
                    waits = replace(waits, after=[], exact=False, unsent=True)
            elif len(some) > 1:
                size, growing = len(some) // 2, False
            elif was_empty:  # so the limit is 0, which is how sites bar an account
                said = refusals[0].complaint
                raise BackendError(f"{scheduler.dialect.name} refused the job: {said}")
            elif not (was_empty := self._finds_queue_empty(some[0])):
                return False
        if waits.never:
            dependencies.give_up(job, waits)
        return True

    def _add(self, tasks: Sequence[Task], waits: Dependencies) -> SubmissionRecord | None:
        indices, attempt = _indices(tasks), tasks[0].attempt
        return self._records.add(
            requests.draft(self._scheduler, self._job.spec, indices, attempt, waits)
        )

    def _finds_queue_empty(self, task: Task) -> bool:
        """Only asked for a job that has had nothing taken yet."""
        records, scheduler = self._records, self._scheduler
        if not any(records.id(t) for t in records.all if t.attempt >= task.first_attempt):
            with suppressed("looking at the queue", BackendError):
                entries = scheduler.entries(None, scheduler.clusters(self._job.spec) or [""])
                return all(entry.phase is Phase.ENDED for entry in entries)
        return False

    def _ahead(self, tasks: Sequence[Task]) -> list[SubmissionRecord]:
        """The job's other submissions, if it has a throttle, which must count them."""
        if not requests.throttle(self._job.spec):
            return []
        own = set(tasks)
        return [
            record
            for record, others in self._records.live().items()
            if any(task not in own and (tasks[0].held or not task.held) for task in others)
        ]

    def _must_wait_its_turn(self, tasks: Sequence[Task]) -> bool:
        """Retries always do, so that they go in together. A batch job cannot see what is ahead."""
        fresh = tasks[0].attempt == tasks[0].first_attempt and self._job.only is None
        chains = fresh and requests.chains(self._scheduler, self._job.spec)
        return not chains and bool(self._ahead(tasks))

    def send(self, record: SubmissionRecord, not_before: float = 0) -> None:
        """Submit a record, unless it is claimed or somebody else is submitting it.

        It is withdrawn if it finds no room, or if what it depends on has left the scheduler.
        """
        records = self._records
        lock = Lock(records.path("sending", record))
        if lock.take():
            try:
                records.refresh()
                if not records.id(record) and not records.is_withdrawn(record):
                    self._send(record, self._request(record, not_before))
            finally:
                lock.release()

    def _request(self, record: SubmissionRecord, not_before: float) -> Request:
        job, records, first = self._job, self._records, self._first(record)
        begin = max(not_before, first.not_before, 0 if first.urgent else job.spec.start_at or 0)
        earlier = [records.id(t) for t in self._ahead([first]) if t.number < record.number]
        chains = requests.chains(self._scheduler, job.spec)
        behind = [*filter(None, earlier)][-_BEHIND:] if chains else []
        site, hold = self._scheduler.site(job.spec), bool(first.held)
        return requests.request_for(record, job.spec, site, records.folder, hold, begin, behind)

    def _first(self, record: SubmissionRecord) -> Task:
        tasks = [self._job.tasks[index] for index in record.members]
        return next((task for task in tasks if task.state.waiting), tasks[0])

    def _send(self, record: SubmissionRecord, request: Request) -> None:
        job, records, dialect = self._job, self._records, self._scheduler.dialect
        durable.write_file(request.file, os.fsencode(requests.batch_file(record, request)))
        folder = Path(job.spec.workspace) if dialect.submits_from_workspace else records.folder
        reply = self._scheduler.run(dialect.submit(request), folder, extra=job.spec.extra)
        if not (id := dialect.submitted(reply)):
            self._not_taken(record, request, reply)
            return
        claim = Claim(id if self._took_hold(request) else "")
        if number_of(records.claim(record, claim)) != number_of(id):
            self._scheduler.try_control(JobVerb.CANCEL, [id])  # or an earlier try got through
            return
        first = self._first(record)
        said = "; ".join([f"submitted to {dialect.name} as {id}", *reply.err.splitlines()[:5]])
        job.record(Noticed(task=first.index, attempt=record.attempt, reason=said))
        # Whoever asked for these in the meantime had no id to tell the scheduler.
        if all(job.tasks[index].state.final for index in record.members):
            self._scheduler.try_control(JobVerb.CANCEL, [id])
        elif request.hold and not first.held:
            self._scheduler.try_control(JobVerb.RELEASE, [id])

    def _not_taken(self, record: SubmissionRecord, request: Request, reply: Reply) -> None:
        records, dialect = self._records, self._scheduler.dialect
        if reply.says(dialect.queue_full):
            others = sum(len(held) for its, held in records.live().items() if its != record)
            records.claim(record, Claim("", reply.complaint, time.time(), others))
        elif request.after and reply.says(dialect.bad_dependency):
            records.claim(record, Claim(""))
        else:
            durable.write_file(records.path("unanswered", record), reply.complaint.encode())
            if error := refusal(dialect, reply, request.spec, next(iter(record.members))):
                raise error
            # Once, it may have been queued under words that rvce cannot read.
            if not reply.code and not durable.create_file(records.path("no-id", record), b""):
                raise BackendError(f"{dialect.name} gave the job no id: {reply.complaint}")

    def _took_hold(self, request: Request) -> bool:
        """Whether its dependencies did. OpenPBS takes one on a job that has gone, and drops it."""
        if not request.after or not self._scheduler.dialect.loses_dependents:
            return True
        dependencies.mark_awaited(self._job)
        ids = [id for _, id in request.after]
        with suppressed("looking for its dependencies", BackendError):
            entries = self._scheduler.entries(ids)
            alive = {e.number for e in entries if e.phase not in (Phase.ENDING, Phase.ENDED)}
            return alive.issuperset(map(number_of, ids))
        return False


def _indices(tasks: Sequence[Task]) -> list[int]:
    return [task.index for task in tasks if task.index is not None]


def _terms(task: Task, now: float) -> tuple[int, bool, float]:
    return task.attempt, bool(task.held), max(task.not_before, now)
