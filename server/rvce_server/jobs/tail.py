"""Reading a series of logs from a cursor, as the messages that carry them. It never waits."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rvce.core.messages.following import Output
from rvce.core.model.status import Cursor
from rvce.core.storage.records import Frozen
from rvce.core.wire import resumable
from rvce_server.store.job import Job
from rvce_server.store.output import STDERR, LogReader, Piece
from rvce_server.store.state import Task

_NFS_PATIENCE = 60.0
_KEPT_AFTER_SKIP = 2048
_START = Cursor()


class Log(Frozen):
    folder: Path
    #: None while it may grow; then the least length that it is known to have.
    length: Callable[[], int | None]
    step: int | None = None  # only this step's output is wanted
    label: bytes = b""  # goes before each line


#: Lists the logs lazily, since a retry may add one while an earlier one is read.
Logs = Callable[[], Iterator[Log]]


def build_log(job: Job) -> Log:
    round = job.round

    def length() -> int | None:
        return None if job.round == round and job.is_being_prepared else 0

    return Log(job.build_folder(), length)


def attempt_logs(job: Job, task: Task, first: int, step: int | None = None) -> Iterator[Log]:
    def length(attempt: int) -> Callable[[], int | None]:
        def known() -> int | None:
            if task.attempt > attempt or (step in task.steps and task.steps[step].state.final):
                return 0
            return task.output if task.state.final else None

        return known

    for attempt in itertools.takewhile(lambda n: n <= task.attempt, itertools.count(first)):
        yield Log(job.attempt_folder(task, attempt), length(attempt), step)


class Tail:
    """The sending end of a job's output, as a resumable stream. By default there is none."""

    reader: LogReader
    _short_since: float

    def __init__(self, logs: Logs = lambda: iter(()), cursor: Cursor = _START) -> None:
        known = bool(cursor.log) and any(log.folder.name == cursor.log for log in logs())
        self._logs = itertools.dropwhile(
            lambda log: known and log.folder.name != cursor.log, logs()
        )
        self._told = cursor  # the receiver's cursor, once it has all that was sent
        self._skipped = 0
        self.advance()
        self.offset = cursor.offset if known else 0

    @property
    def done(self) -> bool:
        return self.log is None

    def unread(self) -> int:
        """Bytes that are waiting, in the first log that has any or may yet get some."""
        while self.log:
            length = self.log.length()  # before the size, so that no last bytes are missed
            size = self.reader.size()
            if size > self.offset or length is None:
                return max(0, size - self.offset)
            if size < length:
                self._short_since = self._short_since or time.monotonic()
                if time.monotonic() < self._short_since + _NFS_PATIENCE:
                    return 0
            self.advance()
        return 0

    def read(self, most: int) -> list[Output]:
        messages = []
        for piece in self.reader.read(self.offset, most):
            self.offset += len(piece.data)
            if self.log and self.log.step in (None, piece.step):
                messages.append(self.message(piece, piece.data))
        return messages

    def skip(self) -> None:
        """Jump to the last few whole lines."""
        start = self.reader.size() - _KEPT_AFTER_SKIP
        if start > self.offset:
            rest = b"".join(piece.data for piece in self.reader.read(start, _KEPT_AFTER_SKIP))
            start += rest[:-1].find(b"\n") + 1
            self._skipped += start - self.offset
            self.offset = start

    def message(self, piece: Piece, data: bytes) -> Output:
        """The message that carries `data` in place of `piece`."""
        assert self.log
        after = Cursor(self.log.folder.name, piece.offset + len(piece.data))
        log, end = resumable.locate(self._told, len(data), after)
        self._told, skipped, self._skipped = after, self._skipped, 0
        return Output(data, piece.stream == STDERR, log, end, skipped)

    def advance(self) -> None:
        self.log = next(self._logs, None)
        self.offset, self._short_since = 0, 0.0
        if self.log:
            self.reader = LogReader(self.log.folder)
