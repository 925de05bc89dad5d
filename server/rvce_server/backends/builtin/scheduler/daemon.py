"""Starting, finding and keeping alive the scheduler and the launcher.

Each host has its own of both, since a home may serve several. A lock keeps out a twin, and an
address file beside it says who serves and where. A small parent, the keeper, starts a daemon again
if it is killed or fails.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rvce.core.errors import BackendError
from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.process import Process
from rvce.core.storage.records import Record
from rvce_server.backends.builtin.scheduler.protocol import SchedulerSocket
from rvce_server.system import parts

WAKE = signal.SIGURG  # ignored by default, so it harms nobody who has inherited the pid

PROGRAMS = {
    "launcher": "rvce_server.jobs.launcher_main",
    "scheduler": "rvce_server.backends.builtin.scheduler.scheduler",
    "shared": "rvce_server.backends.builtin.sharing.shared",
}
_SHARED_FOLDERS = ("/run/rvce", "/tmp/rvce-shared")
_START_WITHIN = 60.0
_MOST_FAULTS = 5
_spawned: dict[Path, subprocess.Popen[bytes]] = {}


class Address(Record, kind="address"):
    process: Process
    socket: str = ""  # a scheduler's own; for a launcher, that of the shared scheduler it uses
    command: str = ""  # names its agent, which must not be cleaned away
    knows_shapes: bool = False  # release 1.0 would grant each task what the whole job asks for


def host_folder(home: Path, host: str | None = None) -> Path:
    return home / "builtin" / "hosts" / (host or socket.gethostname())


def shared_folders() -> list[Path]:
    named = os.environ.get("RVCE_SHARED")
    return [Path(named)] if named else [Path(folder) for folder in _SHARED_FOLDERS]


def shared_socket() -> str | None:
    """The socket outlasts a killed scheduler, so that nobody falls back to a queue of their own."""
    found = (str(folder / "socket") for folder in shared_folders())
    return next(filter(os.path.exists, found), None)


def connect(home: Path) -> SchedulerSocket | None:
    """To the shared scheduler if this machine has one, else to this home's if it is running."""
    if shared := shared_socket():
        return SchedulerSocket.to(shared, home)
    address = Daemon(home, "scheduler").find()
    return SchedulerSocket.to(address.socket, home) if address else None


def warm_up(home: Path) -> None:
    """Start both daemons side by side, unless they run or were stopped. It does not wait."""
    launcher, scheduler = Daemon(home, "launcher"), Daemon(home, "scheduler")
    if not (launcher.find() or stop_mark(home).exists()):
        launcher.spawn()
        if not (shared_socket() or scheduler.find()):
            scheduler.spawn()


def start(home: Path) -> Address:
    """See that this host's launcher runs."""
    warm_up(home)
    return Daemon(home, "launcher").ensure()


def stop_mark(home: Path) -> Path:
    """While it exists, only a new job or `rvce server start` starts the queue."""
    return host_folder(home) / "stopped"


class Daemon:
    """One of `PROGRAMS`, for one home on this host."""

    def __init__(self, home: Path, name: str) -> None:
        self.home, self.name = home, name
        self._command = parts.python_command(PROGRAMS[name])
        self.folder = host_folder(home)

    def find(self) -> Address | None:
        found = journal.first(self.folder / self.name, Address)
        return found if found and not found.process.is_dead() else None

    def spawn(self) -> subprocess.Popen[bytes]:
        """Without waiting for it. One that this process has started, and that lives, will do."""
        place = self.folder / self.name
        if place not in _spawned or _spawned[place].poll() is not None:
            with (durable.private_folder(self.folder) / "log").open("ab") as log:
                _spawned[place] = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={**os.environ, "RVCE_HOME": str(self.home)},
                    start_new_session=True,
                )
        return _spawned[place]

    def ensure(self) -> Address:
        deadline, child = time.monotonic() + _START_WITHIN, None
        while not (address := self.find()):
            # One that ends well has met a twin, which may have been on its way out.
            if child is None or child.poll() == 0:
                child = self.spawn()
            elif child.returncode or time.monotonic() > deadline:
                raise self._no_start()
            time.sleep(0.002)
        return address

    def _no_start(self) -> BackendError:
        log = self.folder / "log"
        last = log.read_bytes()[-300:].rstrip().rpartition(b"\n")[2]
        starved = b"start new thread" in last or b"temporarily unavailable" in last
        why = f". {durable.TOO_MANY}" if starved else f": see {log}"
        return BackendError(f"the {self.name} did not start{why}")

    def publish(self, at: str = "") -> None:
        address = Address(Process.current(), at, self._command[-1], True)
        journal.rewrite(self.folder / self.name, address, flush=False)

    def is_published(self) -> bool:
        """False once the home has been removed from under it."""
        return (self.folder / self.name).exists()

    def run(self, serve: Callable[[], None], wanted: Callable[[], bool] = bool) -> None:
        """Serve until `serve` returns and, with the lock given up, it is still not `wanted`."""
        _keep_alive()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        lock = Lock(durable.private_folder(self.folder) / f"{self.name}.claim")
        while lock.take():
            try:
                serve()
            finally:
                (self.folder / self.name).unlink(missing_ok=True)
                lock.release()
            if not wanted():
                return


def _keep_alive() -> None:
    """Returns in a child, and in another each time that one is killed or fails."""
    faults = 0
    while child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_, pid=child: _pass_on(pid))
        born = time.monotonic()
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        faults = faults + 1 if code > 0 and time.monotonic() - born < _START_WITHIN else 0
        if code in (0, -signal.SIGTERM) or faults == _MOST_FAULTS:
            os._exit(max(code, 0))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(0.2 * faults)


def _pass_on(child: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(child, signal.SIGTERM)
