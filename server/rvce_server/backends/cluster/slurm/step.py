"""What srun starts for a step: a monitor that does for it what the runner does for a child.

It gives the step the variables of the whole job, passes on the signals that the runner lists in a
file, holds the step to its memory, ends what the step leaves behind, and reports what it used.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.storage import durable, records
from rvce_server.system import processes

RESTORE = "RVCE_RESTORE"

_LOOK_EVERY = 0.2
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_GRACE = 3.0  # less than the runner's own


@dataclass(frozen=True)
class StepUsage:
    """What a step used. An empty one shows that its monitor has started."""

    cpu_seconds: float = 0
    peak_memory: int = 0
    over_memory: bool = False
    signals: tuple[int, ...] | None = None  # those that reached a process, once it has ended


def is_restored(name: str) -> bool:
    """Whether srun, or Python, may have changed the variable for this step alone."""
    kept = re.match(r"SLURM_(STEP|PROCID|LOCALID|NODEID|TASK_PID|CONF)", name)
    return name.startswith(("SLURM_", "SRUN_", "LC_CTYPE")) and not kept


def signals_file(report: Path) -> Path:
    """The signals to pass on, one a line. A negative one is only for processes that handle it."""
    return report.with_suffix(".signals")


def main() -> int:
    report, limit, argv = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    env = {name: value for name, value in os.environ.items() if not is_restored(name)}
    env |= json.loads(env.pop(RESTORE))
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):  # Slurm tells the step as well
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    processes.adopt_orphans(True)
    durable.write_file(report, records.dumps(StepUsage()), flush=False)
    monitor = _Monitor(subprocess.Popen(argv, env=env), signals_file(report), limit)
    code = monitor.wait()
    monitor.end_the_rest()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = max(monitor.peak_memory, used.ru_maxrss << 10)
    cpu_seconds = round(used.ru_utime + used.ru_stime, 3)
    final = StepUsage(cpu_seconds, peak, monitor.over_memory, tuple(monitor.reached))
    with suppressed("writing a step's report", OSError):
        durable.write_file(report, records.dumps(final), flush=False)
    return code if code >= 0 else 128 - code


class _Monitor:
    """Watches over the step's shell and all its descendants."""

    def __init__(self, shell: subprocess.Popen[bytes], signals: Path, limit: int) -> None:
        self._shell, self._signals, self._limit = shell, signals, limit
        self._delivered = 0
        self._weigh_at = 0.0
        self.reached: set[int] = set()
        self.peak_memory, self.over_memory = 0, False

    def wait(self) -> int:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        while self._reap() and self._shell.returncode is None:
            signal.sigtimedwait([signal.SIGCHLD], _LOOK_EVERY)
            self._pass_on_signals()
            if self._limit and time.monotonic() >= self._weigh_at:
                self._weigh()
        return self._shell.wait()

    def end_the_rest(self) -> None:
        for number, patience in ((0, _LOOK_EVERY), (signal.SIGTERM, _GRACE), (signal.SIGKILL, 1)):
            deadline = time.monotonic() + patience
            if self._reap():
                processes.send(_members(), number, signal.SIGCONT)
            while self._reap() and time.monotonic() < deadline:
                signal.sigtimedwait([signal.SIGCHLD], 0.05)

    def _reap(self) -> bool:
        """Whether any process is left."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._shell.pid:
                    self._shell.returncode = os.waitstatus_to_exitcode(ended[1])
            return True
        return False

    def _pass_on_signals(self) -> None:
        with contextlib.suppress(OSError):
            for asked in map(int, self._signals.read_text().split("\n")[self._delivered : -1]):
                self._delivered += 1
                # srun passes a signal on to its ranks, though it shows no handler for it.
                sruns = set(filter(_is_srun, members := _members()))
                processes.send(sruns, abs(asked))
                spare = asked < 0 or (bool(sruns) and asked in _PASSED_ON)
                if processes.deliver(members.keys() - sruns, abs(asked), spare) or sruns:
                    self.reached.add(abs(asked))

    def _weigh(self) -> None:
        began, members = time.monotonic(), _members()
        self.peak_memory = processes.over_limit(members, self.peak_memory) or self.peak_memory
        if processes.over_limit(members, self._limit):
            self.over_memory = True
            processes.send(members, signal.SIGKILL)
        self._weigh_at = began + 30 * (time.monotonic() - began)


def _is_srun(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes() == b"srun\n"
    return False


def _members() -> dict[int, int]:
    """The step's processes, with their resident memory."""
    table, me = processes.table(), os.getpid()
    return {pid: table[pid].memory for pid in processes.family(table, [me]) - {me}}
