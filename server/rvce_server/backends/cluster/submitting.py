"""Giving each waiting task a record, and each record to the scheduler.

A submission that gets no clear answer may have been queued all the same. Its record stays open
until a poll finds its token in the queue, or finds that it is not there and sends it again.
"""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rvce.core.errors import BackendError
from rvce.core.model import ranges
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce_server.backends.cluster import dependencies
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dependencies import Dependencies
from rvce_server.backends.cluster.dialect import Reply, Request, dialect_called, number_of
from rvce_server.backends.cluster.submissions import SubmissionRecord, Submissions, log_path
from rvce_server.store.events import Noticed
from rvce_server.store.state import Task
from rvce_server.system import parts

_NO_ANSWER = re.compile(
    r"(?i)timed? ?out|unable to contact|cannot connect|connection|communication|temporarily"
    r"|try again|zero bytes|end of file|premature end|standby mode|unexpected message"
)
_LOOK_AGAIN = 20  # seconds to wait for a dependency that the scheduler cannot be told of yet


def refusal(scheduler: SchedulerCommands, reply: Reply) -> BackendError | None:
    """The error for a submission, if the scheduler clearly said no."""
    if reply.code <= 0 or _NO_ANSWER.search(reply.complaint):
        return None
    return BackendError(f"{scheduler.dialect.name} refused the job: {reply.complaint}")


def plan(
    scheduler: SchedulerCommands,
    spec: JobSpec,
    indices: list[int],
    attempt: int,
    waits: Dependencies,
) -> Iterator[SubmissionRecord]:
    """Records, not yet numbered, for these tasks; `indices` is empty for a plain job."""
    dialect = scheduler.dialect
    limit = scheduler.array_limit if len(indices) > 1 else 1
    for start in range(0, len(indices) or 1, limit):
        some = indices[start : start + limit]
        yield SubmissionRecord(
            number=0,
            token=os.urandom(8).hex(),
            dialect=dialect.name,
            attempt=attempt,
            tasks=ranges.spell(some),
            renumbered=len(some) > 1 and (some[-1] >= limit or not dialect.takes_array(some)),
            after=tuple(waits.after),
            last_word=waits.exact and not spec.retry.count,
        )


def request_for(
    record: SubmissionRecord,
    spec: JobSpec,
    folder: Path,
    hold: bool,
    begin: float | None,
    behind: str | None = None,
) -> Request:
    """What to ask for. `behind` is the job's previous submission, which a throttle must count."""
    throttle = spec.tasks.throttle if spec.tasks else None
    return Request(
        spec=spec,
        file=folder / f"rvce-{record.token}.sh",
        log=log_path(folder, record),
        array=[member for member in record.members.values() if member is not None],
        throttle=throttle,
        hold=hold,
        begin=begin if begin and begin > time.time() else None,
        after=[*record.after, *([("afterany", behind)] if behind and throttle else [])],
    )


def batch_file(record: SubmissionRecord, request: Request) -> str:
    """The script that the scheduler is given."""
    command = parts.python_command("rvce_server.backends.cluster.node.batch_job")
    command.append(str(request.file.with_name(f"ticket-{record.number}")))
    member = f'."${dialect_called(record.dialect).index_variable}"' * bool(request.array)
    log = shlex.quote(str(request.log)) + member
    return f"#!/bin/sh\nexec {shlex.join(command)} >>{log} 2>&1\n"


class Submitter:
    """Submits the tasks of one job."""

    def __init__(self, scheduler: SchedulerCommands, records: Submissions) -> None:
        self._scheduler, self._records, self._job = scheduler, records, records.job

    def submit(self, tasks: Sequence[Task]) -> None:
        """Submit those of `tasks` that wait with no record. Raises BackendError if refused."""
        while due := [t for t in tasks if t.state.waiting and not self._records.of(t)]:
            self.issue([task for task in due if _terms(task) == _terms(due[0])])
            self._job.refresh()

    def issue(self, tasks: Sequence[Task], *, early: bool = False) -> None:
        """New records for tasks that wait on the same terms, unless a rival is doing that.

        `early`: they were started before their dependencies were met.
        """
        job = self._job
        waits = dependencies.of(job, tasks)
        if waits.never:
            dependencies.give_up(job, waits)
            return
        # Put it off if the scheduler cannot hold it back, or it would start again and again.
        last = self._records.of(tasks[0])
        put_off = waits.unsent or (early and last and last.after == tuple(waits.after))
        indices = [task.index for task in tasks if task.index is not None]
        for draft in plan(self._scheduler, job.spec, indices, tasks[0].attempt, waits):
            if not (record := self._records.add(draft)):
                return
            try:
                self.send(record, time.time() + _LOOK_AGAIN if put_off else 0)
            except BackendError:
                # A dependency may have ended, and been forgotten, in the meantime.
                if dependencies.of(job, tasks).after == waits.after:
                    raise
                self.issue([job.tasks[index] for index in record.members])

    def send(self, record: SubmissionRecord, not_before: float = 0) -> None:
        """Submit a record, unless it has an id or somebody else is submitting it."""
        lock = Lock(self._records.path("sending", record))
        if lock.take():
            try:
                self._records.refresh()
                if not self._records.id(record):
                    self._send(record, not_before)
            finally:
                lock.release()

    def _send(self, record: SubmissionRecord, not_before: float) -> None:
        job, records, dialect = self._job, self._records, self._scheduler.dialect
        tasks = [job.tasks[index] for index in record.members]
        first = next((task for task in tasks if task.state.waiting), tasks[0])
        begin = max(not_before, first.not_before, 0 if first.urgent else job.spec.start_at or 0)
        earlier = [records.id(t) for t in records.live() if t.number < record.number]
        behind = next(filter(None, reversed(earlier)), None)
        request = request_for(record, job.spec, records.folder, bool(first.held), begin, behind)
        durable.write_file(request.file, os.fsencode(batch_file(record, request)))

        folder = Path(job.spec.workspace) if dialect.submits_from_workspace else records.folder
        reply = self._scheduler.run(dialect.submit(request), folder, extra=job.spec.extra)
        id = dialect.submitted(reply)
        if not id:
            durable.write_file(records.path("unanswered", record), reply.complaint.encode())
            if error := refusal(self._scheduler, reply):
                raise error
        elif number_of(records.accept(record, id)) != number_of(id):
            self._scheduler.try_control(JobVerb.CANCEL, [id])  # an earlier try got through
        else:
            said = "; ".join([f"submitted to {dialect.name} as {id}", *reply.err.splitlines()[:5]])
            job.record(Noticed(task=first.index, attempt=record.attempt, reason=said))
            # Whoever asked for these in the meantime had no id to tell the scheduler.
            if all(task.state.final for task in tasks):
                self._scheduler.try_control(JobVerb.CANCEL, [id])
            elif request.hold and not first.held:
                self._scheduler.try_control(JobVerb.RELEASE, [id])


def _terms(task: Task) -> tuple[int, bool, float]:
    return task.attempt, bool(task.held), task.not_before
