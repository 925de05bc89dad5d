"""`rvce logs`: choosing the logs, and cutting them down here so that less crosses the link."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from rvce.core.errors import LimitError, NotFoundError, UsageError
from rvce.core.messages.control import Counted, ReadLog
from rvce.core.messages.following import Finished, Output
from rvce.core.model.ids import Id
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Channel
from rvce_server.jobs import exec_step
from rvce_server.jobs.follow import JobStream, places
from rvce_server.jobs.service import Jobs
from rvce_server.jobs.tail import Log, Logs, Tail, attempt_logs, build_log
from rvce_server.store.job import Job
from rvce_server.store.output import Piece
from rvce_server.store.state import Task
from rvce_server.system.matcher import Matcher, TooSlowError, plain

_BLOCK = 1 << 18  # also the longest line that is kept in one piece
_GREP_SECONDS = 5.0  # for one block
_OVERWRITTEN = -1  # in place of a step: frames of a progress bar that has more
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def serve(jobs: Jobs, request: ReadLog, channel: Channel) -> Finished:
    job, id = jobs.current(request.id), Id.parse(request.id)

    def status() -> JobStatus:
        return jobs.statuses(job).brief(id)

    def logs() -> Iterator[Log]:
        for log in _chosen(job, id, request):
            yield log if request.follow else replace(log, length=lambda: 0)

    status()
    with contextlib.closing(Matcher(_matching)) as matcher:
        tail = _Lines(logs, request, matcher, channel.send)
        if request.places:
            channel.send(places(job), more=True)
        stream = JobStream(jobs, job, channel, tail, may_skip=request.may_skip, updates=False)
        return Finished(stream.run(status, lambda now: tail.done or now.state.final))


def _chosen(job: Job, id: Id, request: ReadLog) -> Iterator[Log]:
    """A job whose build or snapshot failed has no other output, so it shows that."""
    if request.build or (job.build and job.build.outcome.kind == "failed" and id.step is None):
        if request.build and not job.spec.builds:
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
    if task.restart and (request.tail is None or request.count):  # its segments are one run
        return attempt_logs(job, task, task.first_attempt, step)
    # Between attempts, or after a cut, the one that was being read is the one that is meant.
    first = task.attempt - (not task.start and task.attempt > task.first_attempt)
    for attempt in range(task.first_attempt, first):
        if job.attempt_folder(task, attempt).name == request.cursor.log:
            first = attempt
    return attempt_logs(job, task, first, step)


class _Lines(Tail):
    """A tail that can search, label and count lines. Of a progress bar it takes the last frame."""

    def __init__(
        self, logs: Logs, request: ReadLog, matcher: Matcher, tell: Callable[[Counted], None]
    ) -> None:
        try:
            re.compile(request.grep or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"--grep is not a regular expression: {error}") from None
        self._grep, self._matcher, self._last = request.grep, matcher, request.tail
        self._tell, self._told_of = tell if request.count else None, request.cursor.log
        self._counted_to = 0  # what comes after the lines that `--tail` counted is passed on live
        super().__init__(logs, request.cursor)
        if not request.cursor.log:
            self.offset = self._start()
        elif self.log and not self.log.label:
            self._last = None

    def read(self, most: int) -> list[Output]:
        assert self.log
        by_lines = self._grep is not None or self.log.label
        if not by_lines and self.offset >= self._counted_to:
            return super().read(most)
        pieces = self._whole_lines(self.offset, None if by_lines else self._counted_to)
        messages = []
        for piece, wanted in zip(pieces, self._wanted(pieces)):
            self.offset = piece.offset + len(piece.data)
            lines = [line for _, line in wanted]
            if (label := self.log.label) or self._tell:
                lines = [label + line.removesuffix(b"\n") + b"\n" for line in lines]
            if lines:
                messages.append(self.message(piece, b"".join(lines)))
        return messages

    def advance(self) -> None:
        """Each of an array's logs has its own last lines."""
        super().advance()
        self._counted_to = 0
        if self.log and self.log.label:
            self.offset = self._start()

    @property
    def _takes_last_frames(self) -> bool:
        return self._grep is not None or self._last is not None

    def _whole_lines(self, offset: int, end: int | None = None) -> list[Piece]:
        """A block of the log. Its last line is whole, unless it ends at `end` or with the log."""
        assert self.log
        growing = end is None and self.log.length() is None
        pieces = list(
            self.reader.read(offset, _BLOCK if end is None else min(_BLOCK, end - offset))
        )
        full = sum(len(piece.data) for piece in pieces) == _BLOCK
        if pieces and (growing or full):
            last = pieces.pop()
            whole = last.data[: last.data.rfind(b"\n") + 1]
            if whole or not full or pieces:
                pieces += [last._replace(data=whole)] * bool(whole)
            elif self._takes_last_frames and (cut := last.data.rstrip().rfind(b"\r")) > 0:
                pieces.append(last._replace(step=_OVERWRITTEN, data=last.data[:cut]))
            else:
                pieces.append(last)
        return pieces

    def _wanted(self, pieces: list[Piece]) -> list[list[tuple[int, bytes]]]:
        """For each piece, the offset and text of its lines that are to be shown."""
        assert self.log
        frame = _last_frame if self._takes_last_frames else bytes
        found = [
            [(piece.offset + line.start(), frame(line[0])) for line in _LINE.finditer(piece.data)]
            if piece.step != _OVERWRITTEN and self.log.step in (None, piece.step)
            else []
            for piece in pieces
        ]
        if self._grep is None or not any(found):
            return found
        try:
            texts = [line for lines in found for _, line in lines]
            matches = iter(self._matcher.call(_GREP_SECONDS, self._grep, texts))
        except TooSlowError:
            raise LimitError(
                f"--grep took over {_GREP_SECONDS:.0f} s on one part of the log, and was stopped. "
                "A pattern that starts with plain text or `^` is quick."
            ) from None
        return [[line for line in lines if next(matches)] for lines in found]

    def _start(self) -> int:
        """Where the last `--tail` wanted lines begin. It looks further back until it has them."""
        if self._last is None or not self.log:
            return 0
        size, window = self.reader.size(), 1 << 16
        self._counted_to = size
        if self._tell:
            return self._count(size, self._last, self._tell)
        while self._last:
            offset = max(0, size - window)
            starts = deque(self._line_starts(offset, size), min(self._last, size) + 1)
            if len(starts) > self._last:
                return starts[1]
            if not offset:
                return 0
            window *= 16
        return size

    def _count(self, size: int, last: int, tell: Callable[[Counted], None]) -> int:
        assert self.log
        starts = deque(enumerate(self._line_starts(0, size)), last)
        omitted, start = starts[0] if starts else (0, self._last_line(size))
        if (name := self.log.folder.name) != self._told_of:  # else it goes on after a cut
            tell(Counted(name, omitted + len(starts), omitted))
        return start

    def _last_line(self, size: int) -> int:
        """Where it begins. It may yet grow into a match."""
        start = max(0, size - _BLOCK)
        text = b"".join(piece.data for piece in self.reader.read(start, size - start))
        return start + text.rfind(b"\n") + 1

    def _line_starts(self, offset: int, size: int) -> Iterator[int]:
        while offset < size:
            pieces = self._whole_lines(offset, size)
            yield from (start for lines in self._wanted(pieces) for start, _ in lines)
            offset += sum(len(piece.data) for piece in pieces) or size


def _last_frame(line: bytes) -> bytes:
    """What is left of a line that was drawn again and again, each time after a carriage return."""
    text = line.rstrip(b"\r\n")
    if b"\r" not in text:
        return line
    frames = reversed(text.split(b"\r"))
    return next((it for it in frames if plain(it).strip()), b"") + line[len(text) :]


def _matching(regex: str, lines: list[bytes]) -> bytes:
    """A byte for each line: whether it matches."""
    search = re.compile(regex).search
    texts = (plain(line, regex).decode(errors="replace").rstrip("\r\n") for line in lines)
    return bytes(search(text) is not None for text in texts)
