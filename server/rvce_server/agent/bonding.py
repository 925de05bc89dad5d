"""The far half of a bond: further logins hand their input and output to this agent."""

from __future__ import annotations

import atexit
import os
import shutil
import socket
import threading

from rvce.core.log import suppressed
from rvce.core.storage import durable
from rvce.core.wire.bond import Bond
from rvce.core.wire.channel import Channel


def start(channel: Channel, folder: str) -> None:
    """Wait for logins at a socket in this new folder. Those that find none give up."""
    threading.Thread(target=_accept, args=[Bond(channel), folder], daemon=True).start()


def _accept(bond: Bond, folder: str) -> None:
    with suppressed("waiting for further logins", OSError), socket.socket(socket.AF_UNIX) as door:
        os.mkdir(folder, 0o700)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        door.bind(f"{folder}/s")
        door.listen()
        while True:
            caller = door.accept()[0]
            if len(descriptors := socket.recv_fds(caller, 1, 2)[1]) == 2:
                bond.add(_Login(caller, descriptors))


class _Login:
    """Its process lives until `caller` hangs up, and then sshd closes its input."""

    def __init__(self, caller: socket.socket, descriptors: list[int]) -> None:
        self.close, self._descriptors = caller.close, descriptors
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)

    def read(self) -> bytes:
        return os.read(self._descriptors[0], 1 << 18)

    def write(self, data: bytes) -> None:
        durable.write_all(self._descriptors[1], data)

    def __del__(self) -> None:
        """Not before, when a thread might still use their numbers."""
        for descriptor in self._descriptors:
            os.close(descriptor)
