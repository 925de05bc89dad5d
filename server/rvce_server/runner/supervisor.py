"""Starting processes, copying what they print, and ending every last one of them.

One thread waits in one `poll` for output, for a child's end and for signals, so nothing is polled
on the way from start to exit. The runner adopts orphans, so a process that left its session is
still found. Ending is TERM, and KILL for what is left after a grace period.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from rvce.core.storage import durable
from rvce_server.runner.console import Console
from rvce_server.store.events import Outcome
from rvce_server.store.job import WAKE, Job
from rvce_server.store.output import STDERR, STDOUT
from rvce_server.system import processes

GRACE = 5.0
_LAST_WORDS = 0.25  # for a `tee` or the like to finish by itself
_FATAL = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

T = TypeVar("T")
Sink = Callable[[int, bytes], None]


@dataclass(eq=False)
class Child:
    """A step's shell. What it starts shares its session, descends from it, or has its step id."""

    process: subprocess.Popen[bytes]
    step_id: str
    outcome: Outcome | None = None  # once it has ended
    cpu_seconds: float = 0
    peak_memory: int = 0
    kill_at: float | None = None


class Supervisor:
    """A context, for the main thread. On the way out it ends all of this process's descendants."""

    def __init__(self) -> None:
        self.terminated = False  # by a signal from outside
        self.woken = False
        self.children: list[Child] = []
        self._running: dict[int, Child] = {}  # by pid
        self._ending: set[Child] = set()
        self._sinks: dict[int, tuple[Sink, int]] = {}
        self._handlers: dict[signal.Signals, Any] = {}
        self._poll = select.poll()

    def __enter__(self) -> Supervisor:
        self._signals, self._signals_in = os.pipe()
        os.set_blocking(self._signals_in, False)
        self._poll.register(self._signals, select.POLLIN)
        self._wakeup = signal.set_wakeup_fd(self._signals_in, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, WAKE, *_FATAL):
            self._handlers[number] = signal.signal(number, lambda *_: None)
        processes.adopt_orphans(True)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._end_everything()
        finally:
            processes.adopt_orphans(False)
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(self._wakeup)
            for descriptor in (self._signals, self._signals_in, *self._sinks):
                os.close(descriptor)

    def spawn(
        self, argv: list[str], env: dict[str, str], sink: Sink, console: Console | None = None
    ) -> Child:
        """It starts in `env["PWD"]`."""
        if console and console.terminal:
            pipes = {STDOUT: console.terminal}
        else:
            pipes = {STDOUT: os.pipe(), STDERR: os.pipe()}
        for stream, (near, _) in pipes.items():
            os.set_blocking(near, False)
            self._sinks[near] = (sink, stream)
            self._poll.register(near, select.POLLIN)
        try:
            process = subprocess.Popen(
                argv,
                env=env,
                cwd=env["PWD"],
                stdin=console.stdin if console else subprocess.DEVNULL,
                stdout=pipes[STDOUT][1],
                stderr=pipes.get(STDERR, pipes[STDOUT])[1],
                start_new_session=True,
                preexec_fn=console.take_terminal if console and console.terminal else None,
            )
        finally:
            for _, far in pipes.values():
                os.close(far)
        self.children.append(Child(process, env["RVCE_STEP_ID"]))
        self._running[process.pid] = self.children[-1]
        return self.children[-1]

    def wait(self, timeout: float, writable: tuple[int, ...] = ()) -> None:
        """Wait for anything to happen. A child that has ended then has its `outcome`."""
        now = time.monotonic()
        self._ending = {child for child in self._ending if child.kill_at}
        for child in self._ending:
            if child.kill_at is not None and child.kill_at <= now:
                members = self.members([child])[child]
                processes.send(members, signal.SIGKILL)
                child.kill_at = now + 0.05 if members else None
            if child.kill_at is not None:
                timeout = min(timeout, child.kill_at - now)
        for descriptor in writable:
            self._poll.register(descriptor, select.POLLOUT)
        ready = self._poll.poll(max(0, timeout) * 1000)
        for descriptor in writable:
            self._poll.unregister(descriptor)
        for descriptor, _ in ready:
            if descriptor in self._sinks:
                self._copy(descriptor)
            elif descriptor == self._signals:
                numbers = os.read(descriptor, 4096)
                self.woken |= WAKE in numbers
                self.terminated |= any(number in numbers for number in _FATAL)
                self._reap()

    def members(self, children: list[Child]) -> dict[Child, dict[int, int]]:
        """Each child's living processes, with their resident memory."""
        table, me = processes.table(), os.getpid()
        leaders = {child.process.pid for child in self.children}
        strays = [p for p, it in table.items() if it.parent == me and it.session not in leaders]
        sessions: dict[int, list[int]] = {}
        for pid, entry in table.items():
            sessions.setdefault(entry.session, []).append(pid)
        found = {}
        for child in children:
            # Once the leader has ended its pid may be reused, so only adopted processes count.
            own = sessions.get(child.process.pid, ())
            roots = [pid for pid in own if not child.outcome or table[pid].parent == me]
            roots += [p for p in strays if processes.has_variable(p, "RVCE_STEP_ID", child.step_id)]
            found[child] = {pid: table[pid].memory for pid in processes.family(table, roots)}
        return found

    def terminate(self, child: Child, told: bool = False) -> None:
        """With `told`, it has had its TERM in another way."""
        if child.kill_at is None:
            child.kill_at = time.monotonic() + GRACE
            self._ending.add(child)
            if not told:
                processes.send(self.members([child])[child], signal.SIGTERM, signal.SIGCONT)

    def _copy(self, descriptor: int) -> bool:
        sink, stream = self._sinks[descriptor]
        try:
            data = os.read(descriptor, 1 << 20)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal says that it has closed
            data = b""
        if data:
            sink(stream, data)
        else:
            self._poll.unregister(descriptor)
            del self._sinks[descriptor]
            os.close(descriptor)
        return bool(data)

    def _drain(self) -> None:
        """Take what the pipes hold now, but no more: a leftover process may print for ever."""
        for descriptor in list(self._sinks):
            for _ in range(32):
                if not self._copy(descriptor):
                    break

    def _reap(self) -> bool:
        """Whether any process is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if child := self._running.pop(pid, None):
                self._drain()
                child.process.returncode = os.waitstatus_to_exitcode(status)
                child.outcome = _outcome(child.process.returncode)
                child.cpu_seconds = round(usage.ru_utime + usage.ru_stime, 3)
                child.peak_memory = max(child.peak_memory, usage.ru_maxrss * _MAXRSS_UNIT)

    def _end_everything(self) -> None:
        began, me = time.monotonic(), os.getpid()
        while self._sinks and self._reap() and time.monotonic() < began + _LAST_WORDS:
            self.wait(_LAST_WORDS / 5)
        warned = False
        while self._reap() or sys.platform != "linux":
            left = processes.family(processes.table(), [me]) - {me}
            if sys.platform != "linux":  # no orphans are adopted, and `ps` lists itself
                left = {pid for found in self.members(self.children).values() for pid in found}
            waited = time.monotonic() - began
            if not left or waited > 3 * GRACE:  # stuck in the kernel, or not ours to kill
                break
            if waited > GRACE:
                processes.send(left, signal.SIGKILL)
            elif not warned:
                # A step that has had its TERM may be cleaning up, and keeps its grace period.
                ending = self.members([child for child in self.children if child.kill_at])
                processes.send(left.difference(*ending.values()), signal.SIGTERM, signal.SIGCONT)
                warned = True
            self.wait(0.05)
        self._drain()


def failure(error: Exception, job: Job) -> Outcome:
    """A runner's own trouble ends the job with its cause, where a crash would only lose it."""
    why = str(durable.explained(error, "rvce's runner", job.spec.workspace))
    return Outcome("failed", why.partition("; `rvce resume`")[0])  # a failed job is not resumed


def patiently(write: Callable[[], T]) -> T:
    """Wait for room to record a start or an ending. To give up would be to lose the job."""
    while True:
        with durable.if_there_is_room():
            return write()
        time.sleep(0.5)


def _outcome(code: int) -> Outcome:
    if code == 0:
        return Outcome("success", exit_code=0)
    number = -code if code < 0 else code - 128
    with contextlib.suppress(ValueError):
        return Outcome("failed", f"killed by {signal.Signals(number).name}", 128 + number)
    return Outcome("failed", f"exit code {code}", code if code > 0 else 128 - code)
