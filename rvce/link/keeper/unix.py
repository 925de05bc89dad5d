"""How a command and its keeper find each other: by a UNIX socket in the user's private folder."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import subprocess
import threading
from pathlib import Path
from typing import IO

from rvce.link import sockets


def reach(path: Path) -> socket.socket | None:
    end = socket.socket(socket.AF_UNIX)
    if end.connect_ex(str(path)) == 0:
        return end
    end.close()
    return None


def start(path: Path, program: list[str], log: IO[bytes]) -> socket.socket:
    """The keeper inherits a socket that already listens, so there is nothing to wait for."""
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if end := reach(path):
            return end
        path.unlink(missing_ok=True)
        with sockets.listen(path) as listener:
            end = socket.socket(socket.AF_UNIX)
            end.connect(str(path))
            keeper = subprocess.Popen(
                [*program, str(listener.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
    finally:
        os.close(lock)
    threading.Thread(target=keeper.wait, daemon=True).start()
    return end


def hand_over(path: Path, control: socket.socket, data: socket.socket | None) -> None:
    """A command's first words: the socket for the agent's bytes, if it wants an agent."""
    socket.send_fds(control, [b"\0"], [data.fileno()] if data else [])


class Listener:
    """The keeper's end. `argument` is what `start` added to its command line."""

    def __init__(self, argument: str) -> None:
        self.socket = socket.socket(fileno=int(argument))
        self.socket.set_inheritable(False)
        self._path = self.socket.getsockname()
        self._mine = os.stat(self._path)

    def admit(self, control: socket.socket) -> socket.socket | None:
        """What `hand_over` sent."""
        for descriptor in socket.recv_fds(control, 1, 1)[1]:
            os.set_inheritable(descriptor, False)
            return socket.socket(fileno=descriptor)
        return None

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            # Unless a cleaner took it, and it is a new keeper's.
            if os.path.samestat(self._mine, os.stat(self._path)):
                os.unlink(self._path)
