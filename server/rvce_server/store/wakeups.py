"""Waking those who wait for a job, so that nobody on its own machine has to poll.

A listener keeps a FIFO in `bells/<host>/`, named for its topic: a job's number, or `all` for any
job's events. A wake-up only says "look again". It does not carry to another host, and some
filesystems have no FIFOs, so every wait also has a timeout.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import socket
import time
from pathlib import Path

from rvce.core.storage import durable

ALL = "all"
_POLL_WITHOUT_FIFO = 0.1


class Wakeups:
    def __init__(self, home: Path) -> None:
        self._folder = home / "bells" / socket.gethostname()

    def wake(self, *topics: str) -> None:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return
        for name in names:
            if name.partition(".")[0] in topics:
                _wake(f"{self._folder}/{name}")

    def listen(self, topic: str) -> Listener:
        return Listener(self._folder, topic)


def _wake(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its listener was killed
            with contextlib.suppress(OSError):
                os.unlink(path)
        return
    with contextlib.suppress(OSError):  # full, so it has been woken already
        os.write(descriptor, b"!")
    os.close(descriptor)


class Listener:
    """One waiter's FIFO. Make it, then look, then wait: that way no change is missed."""

    def __init__(self, folder: Path, topic: str) -> None:
        self._path = folder / f"{topic}.{os.urandom(6).hex()}"
        self.descriptor: int | None = None
        # It is named only once it is open, or a waker would take it for a dead listener's.
        draft = folder / f".{self._path.name}"
        with contextlib.suppress(OSError):
            durable.private_folder(folder)
            os.mkfifo(draft, 0o600)
            self.descriptor = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
            os.rename(draft, self._path)

    def wait(self, timeout: float) -> None:
        if self.descriptor is None:
            time.sleep(min(timeout, _POLL_WITHOUT_FIFO))
        elif select.select([self.descriptor], [], [], timeout)[0]:
            os.read(self.descriptor, 1 << 16)

    def close(self) -> None:
        if self.descriptor is not None:
            self._path.unlink(missing_ok=True)
            os.close(self.descriptor)

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
