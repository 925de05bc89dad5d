"""How a command and its keeper find each other on Windows, where Python has no UNIX sockets.

The keeper listens on loopback, which any account can reach. So a file that only its user can read
has its port and two secrets, and each side shows one before anything else is said. The keeper's
comes second, and so a stranger who has taken over the port learns only a dead keeper's secret.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import IO

from rvce.core.storage import journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.process import Process
from rvce.core.storage.records import Record

assert sys.platform == "win32"

_SECRET = 16
_PATIENCE = 10.0


class _Address(Record, kind="keeper"):
    process: Process
    port: int
    commands_secret: bytes
    keepers_secret: bytes


def reach(path: Path) -> socket.socket | None:
    address = journal.first(path, _Address)
    if not address or address.process.is_dead():
        return None
    with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError):
        end = on_failure.enter_context(
            socket.create_connection(("127.0.0.1", address.port), _PATIENCE)
        )
        end.sendall(address.commands_secret)
        _expect(end, address.keepers_secret)
        on_failure.pop_all()
        return end
    return None


def start(path: Path, program: list[str], log: IO[bytes]) -> socket.socket:
    with Lock(path.with_name(f"starting-{path.name}")):
        if end := reach(path):
            return end
        keeper = subprocess.Popen(
            [*program, str(path)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            # A console of its own, unseen, so that it outlives this one and its Ctrl-C.
            creationflags=subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
        )
        assert keeper.stdout
        with keeper.stdout:
            keeper.stdout.readline()
        if end := reach(path):
            return end
    raise ChildProcessError("its process did not start")


def hand_over(path: Path, control: socket.socket, data: socket.socket | None) -> None:
    """A command's first words: the socket for the agent's bytes, if it wants an agent."""
    address = journal.first(path, _Address)
    shared = data.share(address.process.pid) if data and address else b""
    control.sendall(len(shared).to_bytes(2) + shared)


class Listener:
    """The keeper's end. `argument` is what `start` added to its command line."""

    def __init__(self, argument: str) -> None:
        self.socket, self._path = socket.create_server(("127.0.0.1", 0)), Path(argument)
        port, secrets = self.socket.getsockname()[1], (os.urandom(_SECRET), os.urandom(_SECRET))
        self._address = _Address(Process.current(), port, *secrets)
        journal.rewrite(self._path, self._address, flush=False)
        print(flush=True)
        os.dup2(2, 1)

    def admit(self, control: socket.socket) -> socket.socket | None:
        """What `hand_over` sent. Raises OSError for a stranger."""
        _expect(control, self._address.commands_secret)
        control.sendall(self._address.keepers_secret)
        shared = _receive(control, int.from_bytes(_receive(control, 2)))
        return socket.fromshare(shared) if shared else None

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            if journal.first(self._path, _Address) == self._address:
                self._path.unlink()


def _expect(end: socket.socket, secret: bytes) -> None:
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    end.settimeout(_PATIENCE)
    if not hmac.compare_digest(_receive(end, _SECRET), secret):
        raise PermissionError("not this user's")
    end.settimeout(None)


def _receive(end: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := end.recv(size - len(data))):
            raise ConnectionResetError("it hung up")
        data += more
    return data
