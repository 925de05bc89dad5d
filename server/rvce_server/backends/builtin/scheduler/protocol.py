"""What launchers and agents say to the scheduler, over its UNIX socket."""

from __future__ import annotations

import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar

from rvce.core.errors import BackendError, error_of_kind
from rvce.core.model.queues import QueueConfig
from rvce.core.storage import journal
from rvce.core.wire.local import RecordSocket
from rvce_server.backends.builtin.scheduler.model import Grant, Hold, Request, Start

R = TypeVar("R", bound=journal.Record)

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


class SchedulerSocket(RecordSocket):
    """A connection to the scheduler."""

    @classmethod
    def to(cls, address: str, home: Path) -> SchedulerSocket | None:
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
