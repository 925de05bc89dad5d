"""What launchers and agents say to the scheduler, over its UNIX socket."""

from __future__ import annotations

import socket
from dataclasses import field
from pathlib import Path
from typing import TypeVar, cast

from rvce.core.errors import BackendError, error_of_kind
from rvce.core.model.queues import QueueConfig
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.wire.local import RecordSocket
from rvce_server.backends.builtin.scheduler.model import Grant, Hold, Request, Start
from rvce_server.system.processes import waiting_for

R = TypeVar("R", bound=Record)

_PATIENCE = 30.0


class Hello(Record, kind="hello"):
    """Opens a connection. Each home counts its own jobs, and one user may have several homes."""

    home: str


class Report(Record, kind="report"):
    """A launcher's news, taken as one event. Its first on a connection tells all that it has."""

    running: tuple[Grant, ...] = ()
    ended: tuple[tuple[str, str], ...] = ()  # each unit and its outcome, if it has one
    withdrawn: tuple[str, ...] = ()
    offered: tuple[Request, ...] = ()


class Decision(Record, kind="decision"):
    starts: tuple[Start, ...] = ()
    holds: tuple[Hold, ...] = ()


class Ask(Record, kind="ask"):
    """Asks for a `View`. With `everything` it lists every user's jobs."""

    why: tuple[str, ...] = ()
    everything: bool = False


class Change(Record, kind="change"):
    """Replaces the configuration, or starts, stops, enables or disables a queue."""

    verb: str
    queue: str = ""
    config: QueueConfig | None = None
    actor: str = ""
    reason: str = ""


class View(Record, kind="view"):
    config: QueueConfig
    pid: int = 0
    shared_by: str = ""
    role: str = "admin"
    prefix: str = ""  # what the asker's own ids open with in `running` and `waiting`
    why: dict[str, str] = field(default_factory=dict)
    running: tuple[Grant, ...] = ()
    waiting: tuple[Request, ...] = ()


class Order(Record, kind="order"):
    """An admin's verb for another user's job. That user's launcher acts, and gives the Answer."""

    id: str
    control: str  # as JSON, which only the two ends need to understand
    actor: str = ""  # filled in by the scheduler
    ticket: int = 0


class Answer(Record, kind="answer"):
    """An error, if it has a kind."""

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

    def call(self, request: Record, reply: type[R]) -> R:
        """One exchange, after which the line is closed."""
        with self.socket, waiting_for("the builtin queue's scheduler"):
            self.send(request)
            answer = self.next(reply, Answer)
        if answer is None:
            raise BackendError("the scheduler does not answer: see `rvce server status`")
        if isinstance(answer, Answer) and answer.kind:
            raise error_of_kind(answer.kind, answer.text)
        return cast(R, answer)
