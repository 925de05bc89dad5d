"""What a command and its keeper say on their control socket, one line of JSON each.

The agent's bytes go by another socket, which travels with the first message, so that a command can
always be heard even when the link is stuck.
"""

from __future__ import annotations

import contextlib
import socket
from dataclasses import dataclass
from typing import Any

from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import records


@dataclass(frozen=True)
class Borrow:
    """Answered, after any questions and news, by `Ready` or `Refused`."""

    settings: RemoteSettings
    agent: str
    environment: dict[str, str]


@dataclass(frozen=True)
class WhichAgent:
    """The keeper does not know this version. The files on disk may be of yet another."""


@dataclass(frozen=True)
class Sources:
    files: dict[str, bytes]


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Question:
    prompt: str
    secret: bool


@dataclass(frozen=True)
class Answer:
    text: str | None


@dataclass(frozen=True)
class Progress:
    pass


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Refused:
    kind: str
    message: str


@dataclass(frozen=True)
class Release:
    """The agent is fit to be lent again. Hanging up without this ends it."""


@dataclass(frozen=True)
class Abandon:
    """The connection has gone silent."""


@dataclass(frozen=True)
class Stop:
    """Answered by a `Notice` that names the host, if it was connected."""


class Control:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._unread = b""

    def send(self, message: object) -> None:
        """A peer that has gone is noticed by `receive`."""
        with contextlib.suppress(OSError):
            self.socket.sendall(
                b"%s %s\n" % (type(message).__name__.encode(), records.dumps(message))
            )

    def receive(self, *expected: type[Any]) -> Any:
        """None once the peer has gone, or if it says anything else."""
        while b"\n" not in self._unread:
            try:
                data = self.socket.recv(1 << 16)
            except OSError:
                return None
            if not data:
                return None
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        name, _, fields = line.partition(b" ")
        cls = next((cls for cls in expected if cls.__name__.encode() == name), None)
        return cls and records.loads(cls, fields)
