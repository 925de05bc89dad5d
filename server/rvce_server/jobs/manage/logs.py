"""`rvce logs`: choosing the logs, and cutting them down here so that less crosses the link."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from rvce.core.errors import NotFoundError, UsageError
from rvce.core.messages.control import ReadLog
from rvce.core.messages.following import Finished, Output
from rvce.core.model.ids import Id
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Channel
from rvce_server.jobs import exec_step
from rvce_server.jobs.follow import JobStream
from rvce_server.jobs.service import Jobs
from rvce_server.jobs.tail import Log, Logs, Tail, attempt_logs, build_log
from rvce_server.store.job import Job
from rvce_server.store.output import LogReader, Piece
from rvce_server.store.state import Task

_BLOCK = 1 << 18  # also the longest line that is kept in one piece
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def serve(jobs: Jobs, request: ReadLog, channel: Channel) -> Finished:
    job, id = jobs.current(request.id), Id.parse(request.id)

    def status() -> JobStatus:
        return jobs.statuses(job).brief(id)

    def logs() -> Iterator[Log]:
        for log in _chosen(job, id, request):
            yield log if request.follow else replace(log, length=lambda: 0)

    status()
    tail = _Lines(logs, request)
    stream = JobStream(jobs, job, channel, tail, may_skip=request.may_skip, updates=False)
    return Finished(stream.run(status, lambda now: tail.done or now.state.final))


def _chosen(job: Job, id: Id, request: ReadLog) -> Iterator[Log]:
    """A job whose build failed has no other output, so it shows that."""
    if request.build or (job.build and job.build.outcome.kind == "failed" and id.step is None):
        if not job.spec.build.strip():
            raise NotFoundError(f"job {job.id} has no [build]")
        rounds = [n for n in range(job.round, 0, -1) if job.build_folder(n).exists()]
        latest = job.round if job.submission.prepare else rounds[0] if rounds else job.round
        yield replace(build_log(job), folder=job.build_folder(latest))
    elif job.spec.tasks and id == Id(id.job):
        for task in job.tasks.values():
            for log in _of_task(job, task, None, request):
                yield replace(log, label=f"{task.id}: ".encode())
    else:
        yield from _of_task(job, job.task(id), id.step or None, request)


def _of_task(job: Job, task: Task, step: int | None, request: ReadLog) -> Iterator[Log]:
    for token, number in task.commands.items():
        if number == step:
            return iter([exec_step.log_of(job, task, token)])
    if request.attempt is not None:
        if request.attempt > task.attempt and task.index is None:
            raise NotFoundError(f"{task.id} has not come to attempt {request.attempt}")
        found = next(attempt_logs(job, task, request.attempt, step), None)
        return iter([found] if found else [])
    # Between attempts, or after a cut, the one that was being read is the one that is meant.
    first = task.attempt - (not task.start and task.attempt > task.first_attempt)
    for attempt in range(task.first_attempt, first):
        if job.attempt_folder(task, attempt).name == request.cursor.log:
            first = attempt
    return attempt_logs(job, task, first, step)


class _Lines(Tail):
    """A tail that can search, label and count lines."""

    def __init__(self, logs: Logs, request: ReadLog) -> None:
        try:
            self._pattern = None if request.grep is None else re.compile(request.grep)
        except re.error as error:
            raise UsageError(f"--grep is not a regular expression: {error}") from None
        self._last = request.tail
        super().__init__(logs, request.cursor)
        if not request.cursor.log:
            self.offset = self._start()
        elif self.log and not self.log.label:
            self._last = None

    def read(self, most: int) -> list[Output]:
        assert self.log
        if not self._pattern and not self.log.label:
            return super().read(most)
        pieces = self._whole_lines(self.offset)
        messages = []
        for piece in pieces:
            self.offset = piece.offset + len(piece.data)
            lines = [line for _, line in self._wanted(piece)]
            if label := self.log.label:
                lines = [label + line.removesuffix(b"\n") + b"\n" for line in lines]
            if lines:
                messages.append(self.message(piece, b"".join(lines)))
        return messages

    def advance(self) -> None:
        """Each of an array's logs has its own last lines."""
        super().advance()
        if self.log and self.log.label:
            self.offset = self._start()

    def _whole_lines(self, offset: int) -> list[Piece]:
        assert self.log
        growing = self.log.length() is None
        pieces = list(self.reader.read(offset, _BLOCK))
        full = sum(len(piece.data) for piece in pieces) == _BLOCK
        if pieces and (growing or full):
            last = pieces.pop()
            whole = last.data[: last.data.rfind(b"\n") + 1]
            if data := whole or (last.data if full and not pieces else b""):
                pieces.append(last._replace(data=data))
        return pieces

    def _wanted(self, piece: Piece) -> Iterator[tuple[int, bytes]]:
        if self.log and self.log.step in (None, piece.step):
            for line in _LINE.finditer(piece.data):
                text = self._pattern and line[0].decode(errors="replace").rstrip("\r\n")
                if not self._pattern or self._pattern.search(text or ""):
                    yield piece.offset + line.start(), line[0]

    def _start(self) -> int:
        """Where the last `--tail` wanted lines begin. It looks further back until it has them."""
        if self._last is None or not self.log:
            return 0
        size, window = self.reader.size(), 1 << 16
        while self._last:
            offset = max(0, size - window)
            starts = deque(self._line_starts(self.reader, offset, size), min(self._last, size) + 1)
            if len(starts) > self._last:
                return starts[1]
            if not offset:
                return 0
            window *= 16
        return size

    def _line_starts(self, reader: LogReader, offset: int, size: int) -> Iterator[int]:
        while offset < size:
            pieces = self._whole_lines(offset) or list(reader.read(offset, _BLOCK))
            for piece in pieces:
                yield from (start for start, _ in self._wanted(piece))
            offset += sum(len(piece.data) for piece in pieces) or size
