"""`rvce server status`, `start` and `stop`. Running jobs are never touched."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from pathlib import Path

from rvce.core.errors import BackendError, NotAllowedError
from rvce.core.messages.queues import ServerStatus
from rvce.core.storage import durable
from rvce_server.backends.builtin.admin import overview
from rvce_server.backends.builtin.scheduler import daemon
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.backends.builtin.scheduler.protocol import Change, View
from rvce_server.backends.builtin.sharing import shared
from rvce_server.store import audit
from rvce_server.store.store import Store

_STOP_WITHIN, _ASK_AGAIN = 20.0, 3.0


def status(home: Path) -> ServerStatus:
    view, launcher = overview.view(Store(home)), Daemon(home, "launcher").find()
    if daemon.stop_mark(home).exists():
        state = "stopped"
    elif view.pid:
        state = "running"
    else:
        state = "away" if daemon.shared_socket() or (launcher and launcher.socket) else "idle"
    return ServerStatus(
        *(socket.gethostname(), str(home), state, view.pid or None),
        launcher_pid=launcher.process.pid if launcher else None,
        shared_by=view.shared_by or None,
        role=view.role if view.shared_by else None,
        running=len(view.running),
        waiting=sum(len(request.tasks) or 1 for request in view.waiting),
    )


def start(home: Path, share: bool) -> None:
    before = status(home)
    daemon.stop_mark(home).unlink(missing_ok=True)
    if share and not Daemon(home, "shared").find():
        folder = shared.own_folder()
        if before.shared_by:
            raise NotAllowedError(f"you already share this machine from another home, at {folder}")
        Daemon(home, "shared").ensure()
        audit.record(home, "server start", "", f"shared at {folder}")
    elif before.state != "running":
        audit.record(home, "server start", "")
    daemon.start(home)
    if not daemon.shared_socket():
        Daemon(home, "scheduler").ensure()


def stop(home: Path) -> None:
    before, sharing = status(home), Daemon(home, "shared")
    if before.shared_by and not sharing.find():
        raise NotAllowedError(
            f"this machine's scheduler is shared by {before.shared_by}, and only they can stop it. "
            "`rvce job hold` keeps your own jobs from starting."
        )
    if before.state != "stopped" or before.pid:
        durable.private_folder(daemon.host_folder(home))
        daemon.stop_mark(home).touch(0o600)
        audit.record(home, "server stop", "")
    # The launcher goes first, or it would start another scheduler.
    for each in (Daemon(home, "launcher"), Daemon(home, "scheduler"), sharing):
        _end(each)


def change(home: Path, request: Change) -> View:
    if not daemon.shared_socket():
        Daemon(home, "scheduler").ensure()
    if not (line := daemon.connect(home)):
        raise BackendError("the scheduler is not running: see `rvce server status`")
    return line.call(request, View)


def _end(one: Daemon) -> None:
    address, asked_at = one.find(), -_ASK_AGAIN
    began = time.monotonic()
    while address and not address.process.is_dead():
        waited = time.monotonic() - began
        if waited > _STOP_WITHIN:
            raise BackendError(f"the {one.name}, process {address.process.pid}, will not stop")
        # The exit that a signal raises is lost in a finalizer, and can strand a lock just taken.
        if waited >= asked_at + _ASK_AGAIN:
            asked_at = waited
            with contextlib.suppress(ProcessLookupError):
                os.kill(address.process.pid, signal.SIGTERM)
        time.sleep(0.01)
