"""What a command and its keeper say on their control socket.

The agent's bytes go by another socket, which travels with the first message, so that a command can
always be heard even when the link is stuck.
"""

from __future__ import annotations

from rvce.core.model.remote import RemoteSettings
from rvce.core.storage.records import Record


class Borrow(Record, kind="borrow"):
    """Asks for an agent. Answered, after any questions and news, by `Ready` or `Refused`."""

    settings: RemoteSettings
    agent: str
    environment: dict[str, str]


class WhichAgent(Record, kind="which-agent"):
    """The keeper does not know this version. The files on disk may be of yet another."""


class Sources(Record, kind="sources"):
    files: dict[str, bytes]


class Notice(Record, kind="notice"):
    text: str


class Question(Record, kind="question"):
    prompt: str
    secret: bool


class Answer(Record, kind="answer"):
    text: str | None


class Progress(Record, kind="progress"):
    """More of the agent has been uploaded."""


class Ready(Record, kind="ready"):
    """The agent is at the other end of the data socket."""

    repeatable_by: str = ""


class Refused(Record, kind="refused"):
    kind: str
    message: str


class Release(Record, kind="release"):
    """The agent is fit to be lent again. Hanging up without this ends it."""


class Abandon(Record, kind="abandon"):
    """The connection has gone silent."""


class Stop(Record, kind="stop"):
    """Ends the keeper. Answered by a `Notice` that names the host, if it was connected."""
