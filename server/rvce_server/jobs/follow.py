"""Sending a job's output and changes of status, from a cursor, until it ends.

It is woken, so nothing is polled on the way from submit to exit on one machine. It spares the
link: a job that is over in a moment sends its output and its ending and nothing else, counts and
metrics go less often the longer a job runs, and output is sent only when the link has room, so
that a status never queues behind it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from rvce.core.messages.following import Finished, Places, Update
from rvce.core.model.ids import Id
from rvce.core.model.status import Cursor, JobStatus
from rvce.core.wire.channel import Channel
from rvce_server.jobs.service import Jobs
from rvce_server.jobs.statuses import Statuses
from rvce_server.jobs.tail import Log, Tail, attempt_logs, build_log
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_POLL_EVERY = 0.5  # for what sends no wake-up here: another host's writes, a dead runner
_QUIET_START = 1.0
_STATE_EVERY = 0.5
_DETAIL_EVERY = (1.0, 15.0)
_LINGER = 0.05  # a little output waits this long for more, or for the job's end
_FIRST_LINGER = 6  # times as long
_SMALL = 4096
_MOST_LAG = 2.0
_ARRAY_EVERY = 0.05
_MOST_TASKS_LISTED = 200
_MOST_TASKS_COMPARED = 5000


def follow(
    jobs: Jobs,
    id: str,
    cursor: Cursor,
    channel: Channel,
    *,
    may_skip: bool = False,
    output: bool = True,
    full: bool = False,
) -> JobStatus:
    """The last message is sent with `more`, to share a packet with whatever comes next."""
    job, parsed = jobs.open(id), Id.parse(id)

    def logs() -> Iterator[Log]:
        if output and job.submission.prepare:
            yield build_log(job)
        if output and (parsed.task is not None or not job.spec.tasks):
            task = job.task(parsed)
            yield from attempt_logs(job, task, task.first_attempt)

    def status() -> JobStatus:
        return jobs.statuses(job).brief(parsed)

    tail, linger = Tail(logs, cursor), _LINGER * (not (job.spec.console and job.spec.console.tty))
    last = JobStream(jobs, job, channel, tail, may_skip=may_skip, linger=linger).run(status)
    channel.send(ending(jobs, job, parsed, full=full), more=True)
    return last


def places(job: Job) -> Places:
    return Places((job.spec.workspace, os.path.realpath(job.spec.workspace)))


def ending(jobs: Jobs, job: Job, id: Id, *, full: bool = False) -> Finished:
    """How a job ended, with all that `rvce compare` needs and the near end does not know."""
    statuses = jobs.statuses(job)
    whole = statuses.full(id, steps=full, tasks=full and len(job.tasks) <= _MOST_TASKS_LISTED)
    tasks = job.spec.tasks
    differ = tasks and (job.spec.metrics or not tasks.ranges) and id.task is None
    listed = job.tasks.values() if differ and len(job.tasks) <= _MOST_TASKS_COMPARED else ()
    each = tuple(_task_ending(statuses, job, task) for task in listed if not whole.tasks)
    if full:
        return Finished(whole, tasks=each)
    brief = replace(statuses.brief(id), id="")
    if job.spec != job.submission.spec or job.spec.script is not None:
        brief = replace(brief, name=whole.name, _resources=whole._resources)
    return Finished(brief, _seconds(whole.started, whole.ended, whole._before), each)


def _task_ending(statuses: Statuses, job: Job, task: Task) -> tuple[JobStatus, float]:
    status = statuses.brief(task.id)
    # The near end can work out a task's resources, unless this end has changed them.
    if task.round != job.round or (job.spec.rehearsal and job.spec.shape(task.index)):
        whole = statuses.full(task.id, steps=False)
        status = replace(status, version=whole.version, _resources=whole._resources)
    return status, _seconds(task.start.at if task.start else None, task.ended, task.before) or 0


def _seconds(began: float | None, ended: float | None, before: float) -> float | None:
    return round(before + ended - began, 1) if began and ended else None


class JobStream:
    """Sends one job's output and status, as often as the link can afford.

    With no `linger` somebody is waiting to type, so output and the job's start are sent at once.
    """

    def __init__(
        self,
        jobs: Jobs,
        job: Job,
        channel: Channel,
        tail: Tail,
        *,
        may_skip: bool = False,
        linger: float = _LINGER,
        updates: bool = True,
    ) -> None:
        self._jobs, self._job, self._channel, self._tail = jobs, job, channel, tail
        self._may_skip, self._linger, self._updates = may_skip, linger, updates
        self._began = self._told_at = time.monotonic()
        self._told = JobStatus()
        self._waiting_since: float | None = None
        self._mark: tuple[float, Log | None, int] | None = None

    def run(
        self,
        status: Callable[[], JobStatus],
        over: Callable[[JobStatus], bool] = lambda status: status.state.final,
    ) -> JobStatus:
        """Returns the status once it is `over` and all output has been sent."""
        job, poll_at = self._job, self._began + _POLL_EVERY
        with job.wakeups.listen(job.id) as listener:
            while True:
                job.refresh()
                if time.monotonic() >= poll_at:
                    self._channel.poll()  # raises if the link has ended
                    self._jobs.poll([job])
                    poll_at = time.monotonic() + _POLL_EVERY
                now = status()
                pause = self._send_output(over(now))
                if self._tail.done and over(now):
                    return now
                pause = min(pause, self._tell(now), poll_at - time.monotonic())
                if pause > 0:
                    listener.wait(min(pause, self._flush()))
                    self._rest()

    def _rest(self) -> None:
        """A large array or a chatty job has news all the time: take its news in batches."""
        if len(self._job.tasks) > 10:
            time.sleep(_ARRAY_EVERY)
        elif self._waiting_since and time.monotonic() > self._began + _QUIET_START:
            time.sleep(self._linger / 10)

    def _flush(self) -> float:
        """Let what is held leave, or say when to. A short job's whole story fits one packet."""
        left = self._began + _FIRST_LINGER * self._linger - time.monotonic()
        if left > 0:
            return left
        self._channel.wait_for_room(0)
        return _POLL_EVERY

    def _send_output(self, ended: bool) -> float:
        """Send one portion, and say how long the next can wait."""
        tail, channel, now = self._tail, self._channel, time.monotonic()
        unread = tail.unread()
        if not unread:
            self._waiting_since = self._mark = None
            return _POLL_EVERY
        self._waiting_since = self._waiting_since or now
        if unread <= _SMALL and channel.backlog < _SMALL:
            if not ended and now < self._waiting_since + self._linger:
                return self._waiting_since + self._linger - now
            most = _SMALL
        else:
            self._skip_if_behind(unread, ended)
            if not channel.wait_for_room(0.1):
                return 0
            most = int(min(max(channel.rate() / 8, _SMALL), 4 * channel.portion))
        before = tail.offset
        for message in tail.read(most):
            channel.send(message, more=True)
        # Whole lines may be wanted, and the last one not yet be whole.
        return 0 if tail.offset != before else 2 * _LINGER

    def _skip_if_behind(self, unread: int, ended: bool) -> None:
        """Skip when what was waiting a while ago has still not been sent."""
        tail, now = self._tail, time.monotonic()
        if not self._may_skip:
            return
        if not self._mark or self._mark[1] is not tail.log or self._mark[2] <= tail.offset:
            self._mark = (now, tail.log, tail.offset + unread)
        elif now > self._mark[0] + (_MOST_LAG / 2 if ended else _MOST_LAG):
            tail.skip()

    def _tell(self, status: JobStatus) -> float:
        """Send the status if that is due, and say when it next may be."""
        told, now = self._told, time.monotonic()
        if status == told or not self._updates:
            return _POLL_EVERY
        if status.state.final:
            left = self._tail.unread()
            if left <= _SMALL:
                return _POLL_EVERY
            self._channel.send(Update(replace(status, id=""), left))
        else:
            if (status.state, status.stage) != (told.state, told.stage):
                gap = _STATE_EVERY
            else:
                gap = min(max((now - self._began) / 4, _DETAIL_EVERY[0]), _DETAIL_EVERY[1])
            due = max(self._told_at + gap, self._began + _QUIET_START)
            if now < due and (self._linger or not status.state.started):
                return due - now
            self._channel.send(Update(replace(status, id="")))
        self._told, self._told_at = status, now
        return _POLL_EVERY
