"""What the scheduler starts on a compute node: a last look at the job's folder, then the runner.

With no client connected this is all of rvce that ever runs, so it also submits the next attempt
and the backlog, and pronounces an attempt lost when the scheduler has started it a second time.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce.core.storage.lock import Lock
from rvce_server.backends.cluster import backlog, dependencies, submissions, verdicts
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import dialect_called, load, number_of
from rvce_server.backends.cluster.node.allocation import ClusterAllocation
from rvce_server.backends.cluster.poller import Poller
from rvce_server.backends.cluster.submissions import Claim, SubmissionRecord, Submissions
from rvce_server.backends.cluster.submitting import Submitter
from rvce_server.runner import attempt, notify
from rvce_server.store.state import Task
from rvce_server.store.store import Store

_NFS_PATIENCE = 75
_DID_NOT_RUN = 1
_LINGER = 10  # tries, 2 s apart, for the room that other ending jobs are about to leave


def main() -> int:
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # meant for the steps, by `scancel --full`
        signal.signal(number, lambda *_: None)
    path = Path(sys.argv[1])
    deadline = time.monotonic() + _NFS_PATIENCE
    while path.name not in os.listdir(path.parent) and time.monotonic() < deadline:
        time.sleep(1)
    try:
        return _BatchJob(Store(path.parents[3]), path.parents[1].name, submissions.read(path)).run()
    except RvceError as error:
        print(f"rvce: {error}", file=sys.stderr)
        return _DID_NOT_RUN


class _BatchJob:
    """This batch job, and the one task that it was submitted for."""

    def __init__(self, store: Store, job_id: str, record: SubmissionRecord) -> None:
        self._record = record
        self._id, member = dialect_called(record.dialect).own_id(os.environ)
        (index,) = (task for task, its in record.members.items() if its in (None, member))
        self._job = job = store.open(job_id, only=index)
        self._task = job.tasks[index]
        self._records = Submissions(job)
        self._scheduler = SchedulerCommands.of(job, record.dialect)
        self._submitter = Submitter(self._scheduler, self._records)
        self._poller = Poller(job.spec.backend or "", store, on_node=True)
        if self._scheduler.clusters(job.spec):
            self._id += f";{os.environ[self._scheduler.dialect.cluster_variable]}"

    def run(self) -> int:
        job, task, record = self._job, self._task, self._record
        if number_of(self._records.claim(record, Claim(self._id))) != number_of(self._id):
            return _DID_NOT_RUN  # withdrawn, or the twin of a submission that had seemed to fail
        self._take_over()
        code, requeued = _DID_NOT_RUN, False
        if self._is_mine(task) and self._may_start():
            kind: type[ClusterAllocation] = load(job.spec.backend or "", "allocation").Allocation
            place = kind(self._scheduler, job, task, self._records.log(record, task))
            if job.spec.restarts:  # the time limit may come while the restart is being submitted
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            code = attempt.run(job, task, task.attempt, place)
            requeued = place.requeued
        # Where nodes may not submit, the record stays open for the next poll.
        with suppressed("submitting from the node", RvceError):
            job.refresh()
            self._records.refresh()
            self._submitter.submit([task])
        if job.spec.notify:
            notify.see_through(job)
        own = self._records.id_of(task, record) or ""
        with suppressed("seeing to the jobs that wait", RvceError, OSError):
            self._see_to_others()
        if requeued and (task.state.final or self._records.id_of(task) not in (None, own)):
            self._scheduler.try_control(JobVerb.CANCEL, [own])
        return code

    def _see_to_others(self) -> None:
        """Submit what this job's end lets in, and mend what the scheduler is about to drop."""
        job, task = self._job, self._task
        if dependencies.is_awaited(self._records) and Store(job.home).open(job.id).final:
            self._poller.see_to_waiting()
        if task.state is State.CANCELLED and not task.stopping:
            return  # whoever deletes jobs with the scheduler's own command wants no new ones
        if backlog.numbers(job.home):
            self._top_up(job.home / "cluster")

    def _top_up(self, folder: Path) -> None:
        """One batch job does it for all that end together, since it needs their places."""
        wanted = folder / "top-up-wanted"
        wanted.touch(0o600)
        for _ in range(_LINGER):
            if not (lock := Lock(folder / "topping-up")).take():
                return
            try:
                wanted.unlink(missing_ok=True)
                self._poller.top_up()
                if stranded := self._poller.is_stranded():
                    time.sleep(2)
            finally:
                lock.release()
            if not stranded and wanted.name not in os.listdir(folder):
                return

    def _is_mine(self, task: Task) -> bool:
        current = self._records.of(task)
        return task.state.waiting and current is not None and current.token == self._record.token

    def _take_over(self) -> None:
        """After a requeue: the earlier attempt is lost, and the next may have this allocation."""
        job, task, record = self._job, self._task, self._record
        job.catch_up(task)
        current = self._records.of(task)
        if task.state.started and current and current.token == record.token:
            name = f"{record.dialect} job {self._records.id_of(task)}"
            job.end(task, task.attempt, verdicts.requeued(name, job.spec))
        retry = task.attempt > task.first_attempt and record.attempt >= task.first_attempt
        self._records.follow_requeue(task)
        if retry and task.state.waiting and task.not_before <= time.time():
            self._records.hand_on(record, task)

    def _may_start(self) -> bool:
        """Whether the task is free to start. If it is too early, it goes back into the queue."""
        job, task = self._job, self._task
        waits = dependencies.of(job, [task])
        if waits.unmet:  # perhaps only because nobody has seen that its node died
            self._poller.poll()
            waits = dependencies.of(job, [task])
        if waits.never or waits.unmet or task.held:
            self._submitter.issue([task], early=bool(waits.unmet))
            return False
        return True
