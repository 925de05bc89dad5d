"""Noticing that a runner has died. Only a process of this host is ever judged or signalled."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from rvce.core.storage.process import Process
from rvce_server.store.events import Built, Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.system import processes

_CANCEL_PATIENCE = 30.0  # then a runner that has not obeyed is killed


def check(job: Job, tasks: Sequence[Task] | None = None) -> None:
    """End as lost the attempts whose runners are dead: of `tasks`, or of all that have started."""
    job.refresh()
    for task in [t for t in job.tasks.values() if t.state.started] if tasks is None else tasks:
        if not task.start:
            job.catch_up(task)
        attempt, runner = task.attempt, task.start and task.start.runner
        if not runner:
            continue
        if runner.is_here and not runner.is_dead():
            stopping = task.stopping if task.state.started else None
            if stopping and time.time() > stopping.at + _CANCEL_PATIENCE:
                processes.send([runner.pid], signal.SIGKILL)
            continue
        job.catch_up(task)
        if runner.is_here and task.state.started and task.attempt == attempt:
            kill_leftovers(job.attempt_folder(task))
            job.end(task, attempt, _verdict(runner, "runner"))


def check_build(job: Job) -> None:
    if job.builder and not job.build and (runner := job.builder.runner) and runner.is_dead():
        kill_leftovers(job.build_folder())
        job.end_build(Built(round=job.round, outcome=_verdict(runner, "build")))


def _verdict(runner: Process, role: str) -> Outcome:
    if runner.boot != Process.current().boot:
        return Outcome("lost", f"lost: {runner.host} was restarted")
    return Outcome("lost", f"lost: its {role} on {runner.host} was killed")


def kill_leftovers(folder: Path) -> None:
    """A retry must not run beside what the lost attempt left."""
    for _ in range(10):  # one may fork between being listed and being killed
        table = processes.table()
        marked = [pid for pid in table if processes.has_variable(pid, "RVCE_RUNNER", str(folder))]
        if not (left := processes.family(table, marked) - {os.getpid()}):
            return
        processes.send(left, signal.SIGKILL)
