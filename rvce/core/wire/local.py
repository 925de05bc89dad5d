"""Records over a socket between two processes of one machine.

Each direction is a journal: a header with the version, then one record to a line. So unknown fields
are ignored and a newer major version is refused, and processes of different releases can talk.
"""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterable
from typing import Any

from rvce.core.storage import journal
from rvce.core.storage.records import Record

LONGEST_RECORD = 256 << 20  # a launcher's first report lists every task that waits


class RecordSocket:
    """One end of a connection. If its socket does not block, `flush` sends what was held back."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.unsent = bytearray(journal.HEADER)
        self._received = bytearray()
        self._unread: list[Any] = []

    def send(self, message: Record) -> None:
        self.unsent += journal.encode(message)
        self.flush()

    def flush(self) -> None:
        """Send what the socket will take. A broken connection is left for `receive` to find."""
        with contextlib.suppress(OSError):
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]

    def next(self, *types: type[Any]) -> Any:
        """Wait for one record of these types. None once the other end has gone."""
        with contextlib.suppress(EOFError):
            while not self._unread:
                self._unread = self.receive(types)
            return self._unread.pop(0)

    def receive(self, types: Iterable[type[Any]]) -> list[Any]:
        """The records that one read completes. Raises EOFError once the other end has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            data = b""
        if not data or len(self._received) > LONGEST_RECORD:
            raise EOFError
        self._received += data
        if b"\n" not in data:
            return []
        whole, _, self._received = self._received.rpartition(b"\n")
        return list(journal.decode(bytes(whole) + b"\n", types, "a local message"))
