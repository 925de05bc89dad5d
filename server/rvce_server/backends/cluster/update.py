"""Bringing one job into line with the scheduler's listing."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Optional

from rvce.core.errors import BackendError, RvceError
from rvce.core.log import suppressed
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce_server.backends.cluster import dependencies, verdicts, witness
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dependencies import Dependencies
from rvce_server.backends.cluster.dialect import Entry, Phase, number_of
from rvce_server.backends.cluster.poll_cache import Listing
from rvce_server.backends.cluster.submissions import (
    Claim,
    SubmissionRecord,
    Submissions,
    last_line,
)
from rvce_server.backends.cluster.submitting import Submitter
from rvce_server.runner.checkpoints import restarts
from rvce_server.store.events import Noticed
from rvce_server.store.state import Task

_TIMEOUT = 10.0  # sbatch blocks while the queue is full, and a client is waiting
_CANCEL_PATIENCE = 20.0  # then a runner that has not obeyed is ended by the scheduler

_Entries = dict[Task, Optional[Entry]]


def attempt_key(task: Task) -> str:
    return f"{task.id}/{task.attempt}"


class Update:
    """Brings one job into line with a fresh listing: ends, submits and cancels what is due."""

    def __init__(
        self, records: Submissions, listing: Listing, last: Listing, dialect: str, on_node: bool
    ) -> None:
        self._records, self._job, self._on_node = records, records.job, on_node
        self._listing, self._last = listing, last
        self._scheduler = SchedulerCommands.of(self._job, dialect, _TIMEOUT)
        self._submitter = Submitter(self._scheduler, records)
        self._to_cancel: list[str] = []
        self._requeued: list[tuple[Task, SubmissionRecord]] = []

    def run(self, hopeful: bool) -> None:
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
            if all(task.state.waiting for task in tasks):
                gone = all(not e or e.phase is Phase.ENDED for e in entries.values())
                judge = self._is_dropped if gone else self._is_stuck
                if judge(record, entries, waits):
                    self._submit(functools.partial(self._submitter.issue, tasks), tasks)
                    self._to_cancel += [id] * (not gone)
                    continue
                if gone and not all(self._listing.is_alive(id) for _, id in waits.after):
                    continue  # what it waits for has gone too, and is to be judged first
            for task, entry in entries.items():
                self._follow(record, task, entry, *seen[task])
        self._submit(lambda: self._submitter.top_up(hopeful=hopeful), [*job.tasks.values()])
        # A fresh submission starts sooner than a requeued one, unless that has started already.
        for task, old in self._requeued:
            if not (new := records.of(task)) or new.token != old.token:
                self._to_cancel.append(records.id_of(task, old) or "")
        self._scheduler.try_control(JobVerb.CANCEL, self._to_cancel)

    def _is_dropped(self, record: SubmissionRecord, entries: _Entries, waits: Dependencies) -> bool:
        """Whether a submission that has gone was dropped for its dependencies, and not deleted."""
        dialect, listed = self._scheduler.dialect, [*filter(None, entries.values())]
        if not dialect.loses_dependents and any("Dependency" not in e.reason for e in listed):
            return False
        unrun = waits.unrun if dialect.drops_orphans else ()
        return any(
            number_of(id) in (unrun if kind == "afterany" else waits.unrun | waits.lost)
            for kind, id in set(record.after) - set(waits.after)
        )

    def _is_stuck(self, record: SubmissionRecord, entries: _Entries, waits: Dependencies) -> bool:
        """Whether it is held back for a job that the scheduler no longer has, as in OpenPBS."""
        id, entry = self._records.id(record) or "", next(iter(entries.values()))
        done = {id for _, id in record.after} - {id for _, id in waits.after}
        if not entry or not (over := [id for id in done if number_of(id) in entry.awaits]):
            return False
        with suppressed("looking for its dependencies", BackendError):
            now = Listing(entries=tuple(self._scheduler.entries([*over, id])))
            left = {number_of(id) for id in over if not now.is_alive(id)}
            own = [
                e for e in now.entries if e.number == entry.number and e.phase is not Phase.ENDED
            ]
            self._job.refresh()
            untouched = all(task.state.waiting for task in entries)
            return bool(left) and untouched and (not own or any(left & {*e.awaits} for e in own))
        return False

    def _finish_sending(self, record: SubmissionRecord, tasks: list[Task]) -> None:
        found = [entry for entry in self._listing.entries if entry.token == record.token]
        if found:
            self._records.claim(record, Claim(min(found, key=lambda entry: entry.number).id))
        elif any(task.state.waiting for task in tasks):
            self._submit(lambda: self._submitter.send(record), tasks)

    def _submit(self, submit: Callable[[], object], tasks: list[Task]) -> None:
        try:
            submit()
        except RvceError as error:
            if not self._on_node:
                self._submitter.fail(tasks, error)

    def _follow(
        self, record: SubmissionRecord, task: Task, entry: Entry | None, attempt: int, started: bool
    ) -> None:
        job, id = self._job, self._records.id_of(task, record) or ""
        name = f"{record.dialect} job {id}"
        verdict = verdicts.judge(entry, started, name, job.spec)
        if not entry and started and (word := witness.word(job.attempt_folder(task, attempt))):
            verdict = verdicts.Verdict(word)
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
        if outcome.kind == "lost":
            log = self._records.log(record, task)
            said = last_line(log) if log.exists() else None
            outcome = verdicts.explained(outcome, entry, bool(task.start), said, job)
        ended = job.end(task, attempt, restarts.judged(job, task, outcome))
        self._records.follow_requeue(task)
        if ended and entry and entry.phase is not Phase.ENDED:
            self._requeued.append((task, record))
