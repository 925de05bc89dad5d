"""One end's books of the connections in a tunnel: messages in, messages out. No I/O.

A sender keeps each byte until the socket at the other end has taken it, and holds at most a window
of them. That is both the flow control and what lets a new stream go on where the last was cut.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Union

from rvce.core.errors import ProtocolError
from rvce.core.messages.ports import Data, Open, Reset, Resume, Taken

WINDOW = 2 << 20
_READ_AHEAD = 256 << 10
_REPORT_EVERY = 64 << 10

Traffic = Union[Open, Data, Taken, Reset]


@dataclass(eq=False)
class Connection:
    """What was read from one socket, and what is to be written to it."""

    number: int
    port: int
    announced: bool = True  # the relay has been told of it
    outgoing: bytearray = field(default_factory=bytearray)  # from `acknowledged` on
    read: int = 0
    sent: int = 0
    acknowledged: int = 0
    read_all: bool = False
    incoming: bytearray = field(default_factory=bytearray)
    received: int = 0
    written: int = 0
    reported: int = 0
    received_all: bool = False
    failed: bool = False  # its socket has
    refusal: str = ""  # why the relay could not connect
    over: bool = False  # nothing more of it crosses

    @property
    def room(self) -> int:
        """How much may be read from the socket now."""
        if self.read_all:
            return 0
        return min(WINDOW - len(self.outgoing), _READ_AHEAD - (self.read - self.sent))

    @property
    def written_all(self) -> bool:
        return self.received_all and self.written == self.received

    @property
    def delivered_all(self) -> bool:
        return self.read_all and self.acknowledged == self.read

    def on_read(self, data: bytes) -> None:
        """Nothing means the end."""
        self.outgoing += data
        self.read += len(data) or 1
        self.read_all = not data

    def on_written(self, size: int) -> None:
        """With nothing left to write, a size of 1 is the end."""
        del self.incoming[:size]
        self.written += size


class Tunnel:
    """The connections that are not over, by number, with the next to be served first."""

    def __init__(self, relay: str = "") -> None:
        """The relay gives its name. The near end learns it."""
        self.connections: dict[int, Connection] = {}
        self._relay, self._is_relay = relay, bool(relay)
        self._opened = 0

    def open(self, port: int) -> Connection:
        self._opened += 1
        connection = Connection(self._opened, port, announced=self._is_relay)
        self.connections[connection.number] = connection
        return connection

    def greeting(self) -> Resume:
        received = tuple((it.number, it.received) for it in self.connections.values())
        return Resume(received, self._relay, self._opened) if self._is_relay else Resume(received)

    def resume(self, theirs: Resume) -> None:
        """Go back to what the other end has, and give up the connections that it has not."""
        same = self._is_relay or theirs.relay == self._relay
        received = dict(theirs.received) if same else {}
        for it in list(self.connections.values()):
            it.reported = 0
            if it.number in received:
                if not it.acknowledged <= received[it.number] <= it.read:
                    raise ProtocolError("the other end has lost count of a connection")
                it.sent = received[it.number]
            elif same and not self._is_relay and it.number > theirs.opened:
                it.announced, it.sent = False, 0
            elif it.announced:  # to send it to another relay might repeat a request
                self._end(it)
        self._relay = self._relay if self._is_relay else theirs.relay

    def end_all(self) -> None:
        for connection in list(self.connections.values()):
            self._end(connection)

    def receive(self, message: Traffic) -> Connection | None:
        """Returns the connection that it is about, unless that is over at this end."""
        if isinstance(message, Open):
            if not self._is_relay or message.number <= self._opened:
                raise ProtocolError("the other end opened a connection out of turn")
            self._opened = message.number - 1
            return self.open(message.port)
        if not (it := self.connections.get(message.number)):
            return None
        if isinstance(message, Data):
            overflows = len(it.incoming) + len(message.blob) > WINDOW
            if message.at != it.received or it.received_all or overflows:
                raise ProtocolError("the other end sent a connection's bytes out of turn")
            it.incoming += message.blob
            it.received += len(message.blob) + message.last
            it.received_all = message.last
        elif isinstance(message, Taken):
            if not it.acknowledged <= message.position <= it.sent:
                raise ProtocolError("the other end has lost count of a connection")
            del it.outgoing[: message.position - it.acknowledged]
            it.acknowledged = message.position
            self._end_if_done(it)
        else:
            it.refusal = message.refusal
            self._end(it)
        return it

    def next(self, most: int) -> Traffic | None:
        """The next message to send, with at most so many bytes. Connections take turns."""
        if new := [number for number, it in self.connections.items() if not it.announced]:
            it = self.connections[min(new)]
            it.announced = True
            return Open(it.number, it.port)
        for it in self.connections.values():
            if message := self._next_of(it, most):
                if not it.over:
                    self.connections[it.number] = self.connections.pop(it.number)
                return message
        return None

    def _next_of(self, it: Connection, most: int) -> Traffic | None:
        untold = it.written - it.reported
        if untold >= _REPORT_EVERY or (untold and it.written_all):
            it.reported = it.written
            self._end_if_done(it)
            return Taken(it.number, it.written)
        if it.sent < it.read:
            at, start = it.sent, it.sent - it.acknowledged
            data = bytes(it.outgoing[start : start + most])
            last = it.read_all and at + len(data) + 1 == it.read
            it.sent += len(data) + last
            return Data(it.number, at, data, last)
        if it.failed:
            self._end(it)
            return Reset(it.number, it.refusal)
        return None

    def _end_if_done(self, it: Connection) -> None:
        if it.delivered_all and it.written_all and it.reported == it.written:
            self._end(it)

    def _end(self, it: Connection) -> None:
        it.over, it.sent = True, it.read
        it.outgoing.clear()
        del self.connections[it.number]
