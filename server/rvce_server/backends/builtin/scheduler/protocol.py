"""What launchers and agents say to the scheduler, over its UNIX socket.

Each direction is a journal: a header with the version, then one record to a line. So unknown fields
are ignored and a newer major version is refused, and agents of different ages can share a queue.
"""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from rvce.core.errors import BackendError, error_of_kind
from rvce.core.model.queues import QueueConfig
from rvce.core.storage import journal
from rvce_server.backends.builtin.scheduler.model import Grant, Hold, Request, Start

R = TypeVar("R", bound=journal.Record)

LONGEST_MESSAGE = 256 << 20  # a launcher's first report lists every task that waits
_PATIENCE = 30.0


@dataclass(frozen=True)
class Hello:
    """Opens a connection. Each home counts its own jobs, and one user may have several homes."""

    KIND: ClassVar[str] = "hello"
    home: str


@dataclass(frozen=True)
class Report:
    """A launcher's news, taken as one event. Its first on a connection tells all that it has."""

    KIND: ClassVar[str] = "report"
    running: tuple[Grant, ...] = ()
    ended: tuple[tuple[str, str], ...] = ()  # each unit and its outcome, if it has one
    withdrawn: tuple[str, ...] = ()
    offered: tuple[Request, ...] = ()


@dataclass(frozen=True)
class Decision:
    KIND: ClassVar[str] = "decision"
    starts: tuple[Start, ...] = ()
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True)
class Ask:
    """Answered by a View. With `everything` it lists every user's jobs."""

    KIND: ClassVar[str] = "ask"
    why: tuple[str, ...] = ()
    everything: bool = False


@dataclass(frozen=True)
class Change:
    """Replaces the configuration, or starts, stops, enables or disables a queue."""

    KIND: ClassVar[str] = "change"
    verb: str
    queue: str = ""
    config: QueueConfig | None = None
    actor: str = ""
    reason: str = ""


@dataclass(frozen=True)
class View:
    KIND: ClassVar[str] = "view"
    config: QueueConfig
    pid: int = 0
    shared_by: str = ""
    role: str = "admin"
    prefix: str = ""  # what the asker's own ids open with in `running` and `waiting`
    why: dict[str, str] = field(default_factory=dict)
    running: tuple[Grant, ...] = ()
    waiting: tuple[Request, ...] = ()


@dataclass(frozen=True)
class Order:
    """An admin's verb for another user's job. That user's launcher acts, and gives the Answer."""

    KIND: ClassVar[str] = "order"
    id: str
    control: str  # as JSON, which only the two ends need to understand
    actor: str = ""  # filled in by the scheduler
    ticket: int = 0


@dataclass(frozen=True)
class Answer:
    """An error, if it has a kind."""

    KIND: ClassVar[str] = "answer"
    text: str = ""
    kind: str = ""
    ticket: int = 0


class Line:
    """One end of a connection. If its socket does not block, `flush` sends what was held back."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.unsent = bytearray(journal.HEADER)
        self._received = bytearray()

    @classmethod
    def to(cls, address: str, home: Path) -> Line | None:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_PATIENCE)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            return None
        line = cls(connection)
        line.unsent += journal.encode(Hello(str(home)))
        return line

    def send(self, message: journal.Record) -> None:
        self.unsent += journal.encode(message)
        self.flush()

    def flush(self) -> None:
        """A broken connection is left for `receive` to find."""
        with contextlib.suppress(OSError):
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]

    def receive(self, types: Iterable[type[Any]]) -> list[Any]:
        """The messages that one read completes. Raises EOFError once the other end has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            data = b""
        if not data or len(self._received) > LONGEST_MESSAGE:
            raise EOFError
        self._received += data
        if b"\n" not in data:
            return []
        whole, _, self._received = self._received.rpartition(b"\n")
        return list(journal.decode(bytes(whole) + b"\n", types, "a scheduler message"))

    def call(self, request: journal.Record, reply: type[R]) -> R:
        """One exchange, after which the line is closed."""
        with self.socket:
            self.send(request)
            try:
                while not (replies := self.receive([reply, Answer])):
                    pass
            except EOFError:
                raise BackendError("the scheduler did not answer: try again") from None
        if isinstance(replies[0], Answer) and replies[0].kind:
            raise error_of_kind(replies[0].kind, replies[0].text)
        answer: R = replies[0]
        return answer
