"""Area 0x0C: forwarded ports. The agent answers requests, and the relay speaks of connections.

A position counts the bytes of one direction of one connection, and its end counts as one more.
"""

from __future__ import annotations

from rvce.core.storage.records import Message


class Locate(Message, code=0x0C00):
    """Asks where the ports of a job, or with no `id` of the login host, are.

    `network` is the near end's. If that is the agent's too, the answer waits for the job to start,
    after any `Update`s. Answered by `Located`, or by `Finished` if the job ends first.
    """

    id: str | None = None
    network: str = ""


class Located(Message, code=0x0C01):
    id: str | None = None  # of the task, if an array has only one
    is_near: bool = False  # the ports are the near end's own


class Attach(Message, code=0x0C02):
    """Asks for the relay that `token` names, which is started if need be.

    Answered by `Update`s while the job waits, and then by `Attached` or `Finished`.
    """

    token: str
    id: str | None = None
    keep_for: float = 0  # how long the relay waits for a near end that has gone
    again: bool = False  # a relay has been reached before


class Attached(Message, code=0x0C03):
    """From here, data frames are a stream to and from the relay. Each end finishes with `Done`."""

    host: str = ""


class Resume(Message, code=0x0C10):
    """Each end's first word on a stream: its connections, and the position that each has reached.

    The relay adds a name that no other relay has, and the last number that it has opened.
    """

    received: tuple[tuple[int, int], ...] = ()
    relay: str = ""
    opened: int = 0


class Open(Message, code=0x0C11):
    """From the near end, in the order of their numbers."""

    number: int
    port: int


class Data(Message, code=0x0C12):
    number: int
    at: int = 0
    blob: bytes = b""
    last: bool = False


class Taken(Message, code=0x0C13):
    """The socket has taken all before this position, so the sender may forget it and send more."""

    number: int
    position: int


class Reset(Message, code=0x0C14):
    """The socket has failed. If it could not even connect, `refusal` says why."""

    number: int
    refusal: str = ""


class Leave(Message, code=0x0C15):
    """The near end will not be back."""
