"""Workers: detached processes that are the runner of one attempt, or build, after another.

Forking for each attempt would cost more than a small task does. A worker runs the agent that its
job was submitted with: it is forked if that is the launcher's own, and started afresh if not. It
outlives the launcher by as long as its work takes.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import socket
import sys

from rvce.core.storage.records import Record
from rvce.core.wire.local import RecordSocket
from rvce_server.backends import base
from rvce_server.backends.builtin.scheduler.protocol import Answer
from rvce_server.runner import attempt, build
from rvce_server.runner.allocation import Allocation
from rvce_server.store.job import Job
from rvce_server.store.store import Store
from rvce_server.system import parts
from rvce_server.system.parts import rvce_home

_JOBS_KEPT = 8


class Work(Record, kind="work"):
    job: int
    task: int | None = None
    attempt: int = 0  # 0 is the build
    gpus: tuple[int, ...] = ()


class Worker(RecordSocket):
    """The launcher's end. An Answer says that the work is over; the folder says how it went."""

    def __init__(self, command: tuple[str, ...]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            if not os.fork():
                _become_worker(theirs, list(command))
        super().__init__(ours)
        self.command = command
        self.work: Work | None = None
        self.free_since = 0.0


def _become_worker(connection: socket.socket, command: list[str]) -> None:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(connection.fileno(), 0)
        # The launcher's objects stay on the stack, so none will close a reused descriptor.
        os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
        if command != parts.python_command(__name__):
            os.execv(command[0], command)
        main()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def main() -> None:
    line, store = RecordSocket(socket.socket(fileno=os.dup(0))), Store(rvce_home())
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    jobs: dict[int, Job] = {}
    with contextlib.suppress(EOFError):
        while True:
            for work in line.receive([Work]):
                if work.job not in jobs:
                    importlib.invalidate_caches()  # it may have brought a part with it
                    jobs = dict(list(jobs.items())[-_JOBS_KEPT:])
                    jobs[work.job] = store.open(work.job)
                _do(work, jobs[work.job])
                line.send(Answer())


def _do(work: Work, job: Job) -> None:
    job.refresh()
    if work.attempt:
        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, work.gpus))} if work.gpus else {}
        attempt.run(job, job.tasks[work.task], work.attempt, Allocation(gpus))
    else:
        build.run(job, base.load("builtin", Store(job.home)).hand_over)
