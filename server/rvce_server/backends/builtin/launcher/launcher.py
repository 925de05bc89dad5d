"""The launcher: it offers its owner's jobs to the scheduler, and starts a runner for each grant.

It is the same on a shared machine as in private use, which is why sharing needs no root. Whenever
it connects it declares all that it has, and it starts a private scheduler that has gone.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import time
from collections.abc import Callable
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.storage import durable
from rvce.core.wire.local import RecordSocket
from rvce_server.backends.builtin.launcher.state import LauncherState
from rvce_server.backends.builtin.launcher.worker import Worker
from rvce_server.backends.builtin.scheduler import daemon, mailbox
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.backends.builtin.scheduler.protocol import (
    Answer,
    Decision,
    Order,
    Report,
    SchedulerSocket,
)
from rvce_server.store import audit
from rvce_server.store.store import Store

_TICK = 0.5
_TICKS_A_PATROL = 10
_RETIRE_AFTER = 5.0
_LEAVE_AFTER = 60.0


class Launcher:
    """The launcher's loop. `obey` carries out the orders of a shared machine's admin."""

    def __init__(self, own: Daemon, obey: Callable[[Order, Path], Answer]) -> None:
        self._daemon, self._home, self._obey = own, own.home, obey
        self._state = LauncherState(Store(own.home))
        self._selector = selectors.DefaultSelector()
        self._scheduler: SchedulerSocket | None = None
        self._shared: str | None = None  # the socket of the shared scheduler, if it uses one
        self._joining = False
        self._idle: list[Worker] = []
        self._ticks = 0

    def serve(self, leave_after: float = _LEAVE_AFTER) -> None:
        alarm, ringer = os.pipe()
        os.set_blocking(ringer, False)
        signal.signal(daemon.WAKE, lambda *_: None)
        signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
        self._selector.register(alarm, selectors.EVENT_READ)
        self._daemon.publish()
        busy_at = time.monotonic()
        try:
            while self._daemon.is_published() and time.monotonic() - busy_at < leave_after:
                self._tick()
                due = time.monotonic() + _TICK
                while (left := due - time.monotonic()) > 0:
                    self._act()
                    busy_at = time.monotonic() if self._state.jobs else busy_at
                    self._listen(left)
        finally:
            self._write_audit()
            for key in list(self._selector.get_map().values()):
                if key.data:
                    key.data.socket.close()

    def _tick(self) -> None:
        state = self._state
        self._ticks += 1
        state.stale.update(mailbox.collect(self._home))
        state.look_around()
        if self._ticks % _TICKS_A_PATROL == 0:
            state.patrol()
        self._keep_connected()
        self._write_audit()
        while len(self._idle) > 1 and time.monotonic() - self._idle[0].free_since > _RETIRE_AFTER:
            self._close(self._idle.pop(0))
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass

    def _keep_connected(self) -> None:
        # Jobs that wait on a shared machine go on waiting while its scheduler is away. Otherwise
        # each user would start a scheduler, and all of them hand out the same CPUs.
        shared = daemon.shared_socket() or (self._shared if self._state.jobs else None)
        if shared != self._shared:
            self._disconnect()
            self._shared = shared
            self._daemon.publish(shared or "")
        if self._scheduler:
            self._scheduler.flush()
            return
        address = shared or Daemon(self._home, "scheduler").ensure().socket
        if line := SchedulerSocket.to(address, self._home):
            self._selector.register(line.socket, selectors.EVENT_READ, line)
            self._state.stale.update(self._state.jobs)
            self._scheduler, self._joining = line, True

    def _act(self) -> None:
        while self._state.to_do or self._state.has_news or self._joining:
            self._hand_out()
            report = self._state.report()
            if self._scheduler and (self._joining or report != Report()):
                self._scheduler.send(report)
            self._joining = False

    def _hand_out(self) -> None:
        state = self._state
        while state.to_do:
            work = state.to_do.pop(0)
            if not (command := state.commands.get(work.job)):
                continue
            try:
                worker = self._worker_for(command)
            except OSError as error:  # out of processes, descriptors or memory
                print(f"{time.ctime()}: no worker for job {work.job}: {error}", flush=True)
                state.done(work, trouble=f": {durable.file_error(error)}")
            else:
                worker.work = work
                worker.send(work)

    def _worker_for(self, command: tuple[str, ...]) -> Worker:
        for worker in reversed(self._idle):
            if worker.command == command:
                self._idle.remove(worker)
                return worker
        worker = Worker(command)
        self._selector.register(worker.socket, selectors.EVENT_READ, worker)
        return worker

    def _listen(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            if isinstance(key.data, Worker):
                self._hear_worker(key.data)
            elif key.data:
                self._hear_scheduler(key.data)
            else:
                os.read(key.fd, 1 << 12)
                self._state.stale.update(mailbox.collect(self._home))

    def _hear_worker(self, worker: Worker) -> None:
        try:
            if not worker.receive([Answer]):
                return
            self._idle.append(worker)
            worker.free_since = time.monotonic()
            died = False
        except EOFError:
            self._idle = [other for other in self._idle if other is not worker]
            self._close(worker)
            died = True
        work, worker.work = worker.work, None
        if work:
            self._state.done(work, died)

    def _hear_scheduler(self, line: SchedulerSocket) -> None:
        try:
            messages = line.receive([Decision, Order, Answer])
        except (EOFError, RvceError):
            return self._disconnect()
        for message in messages:
            if isinstance(message, Decision):
                for start in message.starts:
                    self._state.start(start)
                for hold in message.holds:
                    self._state.hold(hold)
            elif isinstance(message, Order):
                line.send(self._obey(message, self._home))
            else:
                print(f"{time.ctime()}: the scheduler says: {message.text}", flush=True)
        return None

    def _disconnect(self) -> None:
        if self._scheduler:
            self._close(self._scheduler)
        self._scheduler = None

    def _close(self, line: RecordSocket) -> None:
        self._selector.unregister(line.socket)
        line.socket.close()

    def _write_audit(self) -> None:
        if self._state.audit:
            with contextlib.suppress(OSError):  # kept for when the disk has room
                audit.append(self._home, self._state.audit)
                self._state.audit.clear()
