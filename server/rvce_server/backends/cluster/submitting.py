"""Giving each waiting task a ticket, and each ticket to the scheduler.

A submission that gets no clear answer may have been queued all the same. Its ticket stays open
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
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce_server.backends.cluster import dependencies
from rvce_server.backends.cluster.dependencies import Dependencies
from rvce_server.backends.cluster.dialect import Reply, Request, number_of
from rvce_server.backends.cluster.scheduler import Scheduler, dialect_called
from rvce_server.backends.cluster.submissions import SubmissionRecord, Submissions, log_path
from rvce_server.store.events import Noticed
from rvce_server.store.state import Task
from rvce_server.system import parts

_NO_ANSWER = re.compile(
    r"(?i)timed? ?out|unable to contact|cannot connect|connection|communication|temporarily"
    r"|try again|zero bytes|end of file|premature end|standby mode|unexpected message"
)
_LOOK_AGAIN = 20  # seconds to wait for a dependency that the scheduler cannot be told of yet


def refusal(scheduler: Scheduler, reply: Reply) -> BackendError | None:
    """None unless the scheduler clearly said no."""
    if reply.code <= 0 or _NO_ANSWER.search(reply.complaint):
        return None
    return BackendError(f"{scheduler.dialect.name} refused the job: {reply.complaint}")


def plan(
    scheduler: Scheduler, spec: JobSpec, indices: list[int], attempt: int, waits: Dependencies
) -> Iterator[SubmissionRecord]:
    """Tickets, not yet numbered, for these tasks; `indices` is empty for a plain job."""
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
    ticket: SubmissionRecord,
    spec: JobSpec,
    folder: Path,
    hold: bool,
    begin: float | None,
    behind: str | None = None,
) -> Request:
    """`behind` is the id of the job's previous submission, which a throttle must count too."""
    throttle = spec.tasks.throttle if spec.tasks else None
    return Request(
        spec=spec,
        file=folder / f"rvce-{ticket.token}.sh",
        log=log_path(folder, ticket),
        array=[member for member in ticket.members.values() if member is not None],
        throttle=throttle,
        hold=hold,
        begin=begin if begin and begin > time.time() else None,
        after=[*ticket.after, *([("afterany", behind)] if behind and throttle else [])],
    )


def batch_file(ticket: SubmissionRecord, request: Request) -> str:
    command = parts.python_command("rvce_server.backends.cluster.node")
    command.append(str(request.file.with_name(f"ticket-{ticket.number}")))
    member = f'."${dialect_called(ticket.dialect).index_variable}"' * bool(request.array)
    log = shlex.quote(str(request.log)) + member
    return f"#!/bin/sh\nexec {shlex.join(command)} >>{log} 2>&1\n"


class Submitter:
    def __init__(self, scheduler: Scheduler, tickets: Submissions) -> None:
        self._scheduler, self._tickets, self._job = scheduler, tickets, tickets.job

    def submit(self, tasks: Sequence[Task]) -> None:
        """For those of `tasks` that wait and have no ticket. Raises BackendError if refused."""
        while due := [t for t in tasks if t.state.waiting and not self._tickets.of(t)]:
            self.issue([task for task in due if _terms(task) == _terms(due[0])])
            self._job.refresh()

    def issue(self, tasks: Sequence[Task], *, early: bool = False) -> None:
        """New tickets for tasks that wait on the same terms, unless a rival is doing that.

        `early`: they were started before their dependencies were met.
        """
        job = self._job
        waits = dependencies.of(job, tasks)
        if waits.never:
            dependencies.give_up(job, waits)
            return
        # The scheduler would let it start at once, and again, and again.
        last = self._tickets.of(tasks[0])
        blind = waits.unsent or (early and last and last.after == tuple(waits.after))
        indices = [task.index for task in tasks if task.index is not None]
        for draft in plan(self._scheduler, job.spec, indices, tasks[0].attempt, waits):
            if not (ticket := self._tickets.add(draft)):
                return
            try:
                self.send(ticket, time.time() + _LOOK_AGAIN if blind else 0)
            except BackendError:
                # A dependency may have ended, and been forgotten, in the meantime.
                if dependencies.of(job, tasks).after == waits.after:
                    raise
                self.issue([job.tasks[index] for index in ticket.members])

    def send(self, ticket: SubmissionRecord, not_before: float = 0) -> None:
        """Submit a ticket, unless it has an id or somebody else is submitting it."""
        claim = Lock(self._tickets.path("sending", ticket))
        if claim.take():
            try:
                self._tickets.refresh()
                if not self._tickets.id(ticket):
                    self._send(ticket, not_before)
            finally:
                claim.release()

    def _send(self, ticket: SubmissionRecord, not_before: float) -> None:
        job, tickets, dialect = self._job, self._tickets, self._scheduler.dialect
        tasks = [job.tasks[index] for index in ticket.members]
        first = next((task for task in tasks if task.state.waiting), tasks[0])
        begin = max(not_before, first.not_before, 0 if first.urgent else job.spec.start_at or 0)
        earlier = [tickets.id(t) for t in tickets.live() if t.number < ticket.number]
        behind = next(filter(None, reversed(earlier)), None)
        request = request_for(ticket, job.spec, tickets.folder, bool(first.held), begin, behind)
        durable.write_file(request.file, os.fsencode(batch_file(ticket, request)))

        folder = Path(job.spec.workspace) if dialect.submits_from_workspace else tickets.folder
        reply = self._scheduler.run(dialect.submit(request), folder)
        id = dialect.submitted(reply)
        if not id:
            durable.write_file(tickets.path("unanswered", ticket), reply.complaint.encode())
            if error := refusal(self._scheduler, reply):
                raise error
        elif number_of(tickets.accept(ticket, id)) != number_of(id):
            self._scheduler.suggest("cancel", [id])  # an earlier try got through after all
        else:
            said = "; ".join([f"submitted to {dialect.name} as {id}", *reply.err.splitlines()[:5]])
            job.record(Noticed(task=first.index, attempt=ticket.attempt, reason=said))
            # Whoever asked for these in the meantime had no id to tell the scheduler.
            if all(task.state.final for task in tasks):
                self._scheduler.suggest("cancel", [id])
            elif request.hold and not first.held:
                self._scheduler.suggest("release", [id])


def _terms(task: Task) -> tuple[int, bool, float]:
    return task.attempt, bool(task.held), task.not_before
