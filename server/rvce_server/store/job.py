"""One job's folder: reading its events, adding to them, and the claims that decide races.

Each host appends to a segment of its own, where the kernel keeps appends whole. An attempt starts
by claiming `start` and ends by claiming `exit`; whoever wins one copies it into the events.
"""

from __future__ import annotations

import contextlib
import fcntl
import heapq
import os
import re
import signal
import socket
import time
from pathlib import Path

from rvce.core.errors import NotFoundError
from rvce.core.log import suppressed
from rvce.core.model.ids import Id
from rvce.core.model.spec import Retry
from rvce.core.storage import durable, journal
from rvce.core.storage.process import Process
from rvce_server.store import events, index, wakeups
from rvce_server.store.events import Controlled, Ended, Event, Outcome, Submission
from rvce_server.store.state import JobState, Task, cancellation
from rvce_server.system import processes
from rvce_server.system.login import Login

#: Tells a runner to read its requests. By default it is ignored, so a stray one harms nobody.
WAKE = signal.SIGURG
_RESERVE = 8192
_NOTIFIER = "rvce_server.runner.notify"
_ABOUT_A_TASK = re.compile(rb'"task":(\d+)')


class Job(JobState):
    """A job's folder, and its state as of the last `refresh`.

    With `only`, the events of other tasks are not read, and their states mean nothing.
    """

    def __init__(self, home: Path, number: int, only: int | None = None) -> None:
        self.home, self.wakeups = home, wakeups.Wakeups(home)
        self.id = str(number)
        self.folder = home / "jobs" / self.id
        self.only = only
        self._offsets: dict[str, int] = {}
        self._login: tuple[int, Login] | None = None
        super().__init__(number, self.submission_of)
        self.refresh()

    def submission_of(self, round: int) -> Submission:
        return self._round_record(round, Submission)

    def description(self) -> str:
        return self._round_record(self.round, events.Description).text

    def login(self) -> Login:
        if not self._login or self._login[0] != self.round:
            self._login = self.round, self._round_record(self.round, Login)
        return self._login[1]

    def task(self, id: Id) -> Task:
        if id.task in self.tasks:
            return self.tasks[id.task]
        if id.task is None:
            first = next(iter(self.tasks.values())).id._replace(step=id.step)
            raise NotFoundError(f"job {self.id} is an array: name one task, such as {first}")
        raise NotFoundError(f"job {self.id} has no task {id.task}")

    def tasks_of(self, id: Id) -> list[Task]:
        """The one task that the id names, or else all."""
        return list(self.tasks.values()) if id.task is None else [self.task(id)]

    def attempt_folder(self, task: Task, attempt: int | None = None) -> Path:
        prefix = "" if task.index is None else f"task-{task.index}-"
        return self.folder / f"{prefix}attempt-{attempt or task.attempt}"

    def command_folder(self, task: Task, token: str) -> Path:
        """The input and output of one `rvce exec`."""
        return self.attempt_folder(task) / f"exec-{token}"

    def build_folder(self, round: int | None = None) -> Path:
        return self.folder / f"build-{round or self.round}"

    @property
    def snapshots_folder(self) -> Path:
        """Where all the jobs of its workspace have their snapshots."""
        return Path(self.spec.workspace, ".rvce", "runs")

    def run_folder(self, task: Task | None = None) -> Path:
        """Where a task runs; with no task, the snapshot that an array's tasks are copied from."""
        name = str(task.id) if task else self.id
        return self.snapshots_folder / name if self.spec.snapshot else Path(self.spec.workspace)

    def snapshot_of(self, task: Task) -> Path | None:
        """The task's own folder, if it has one now. A rerun that left it out did not move it."""
        if not (self.spec.snapshot or task.round < self.round):
            return None
        folder = self.snapshots_folder / str(task.id)
        return folder if self.has_run_folders and os.path.isdir(folder) else None

    def work_folder(self, task: Task | None) -> Path:
        """`run_folder`, or the chain's copy to which that is a link."""
        folder = self.run_folder(task)
        is_shared = self.spec.snapshot and folder.is_symlink()
        return folder.with_name(os.readlink(folder)) if is_shared else folder

    def incoming_folder(self) -> Path:
        return incoming_folder(self.spec.workspace, self.submission.token)

    @property
    def inputs_file(self) -> Path:
        """The list of what its snapshot began with, which is written once that is whole."""
        return self.folder / "inputs"

    @property
    def chain(self) -> list[str]:
        """The ids of the jobs that it was submitted together with, its own among them."""
        path = self.folder / "chain"
        return path.read_text().split() if path.exists() else []

    @property
    def has_run_folders(self) -> bool:
        """Whether those of its number are its own. Until then, another home's job may have them."""
        of_first_release = self.first.origin is None and self.first.spec.snapshot
        return of_first_release or (self.folder / "has-runs").exists()

    @property
    def holds_workspace(self) -> bool:
        """Unfinished, and without a copy of its own."""
        origin = self.submission.origin
        if self.final or (origin and origin.aside):
            return False
        if self.submission.spec.snapshot:
            return self.is_being_prepared
        return not (self.spec.snapshot and self.inputs_file.exists())

    def mark(self, name: str) -> None:
        """Note something about this round."""
        (self.folder / f"{name}-{self.round}").touch(0o600)

    def is_marked(self, name: str, rounds_ago: int = 0) -> bool:
        return (self.folder / f"{name}-{self.round - rounds_ago}").exists()

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.record(events.Warned(round=self.round, text=text))

    def refresh(self) -> list[Event]:
        """Take in the events that are new since the last call, and return them."""
        news = self._read(self._offsets)
        self.bytes_read = sum(self._offsets.values())
        for event in news:
            self.apply(event)
        return news

    def history(self) -> list[Event]:
        return self._read({})

    def record(self, *news: Event, flush: bool = False, can_wait: bool = False) -> None:
        """On a full disk the news goes into the job's reserve, unless it `can_wait` for room."""
        try:
            journal.append(self.folder / "events" / socket.gethostname(), *news, flush=flush)
        except OSError as error:
            if can_wait or not durable.is_full(error) or not self._spill(news):
                raise
        finally:
            self.wakeups.wake(self.id, wakeups.ALL)
        self.refresh()

    def control(self, request: Controlled) -> None:
        """Store a request, and wake the runners that must act on it."""
        self.record(request, flush=True)
        self.wake(self.named(request.tasks))
        self.settle()

    def wake(self, tasks: list[Task]) -> None:
        runners = {task.start.runner for task in tasks if task.start and task.state.started}
        if self.builder and not self.build:
            runners.add(self.builder.runner)
        for runner in runners:
            if runner and runner.is_here and not runner.is_dead():
                with contextlib.suppress(OSError):
                    os.kill(runner.pid, WAKE)

    def claim(self, task: Task, attempt: int, host: str = "") -> bool:
        """Make this process the attempt's one runner. False if it has or had another."""
        self.refresh()
        if not task.state.waiting or attempt != task.attempt:
            return False
        runner, folder = Process.current(), self.attempt_folder(task)
        host = host or runner.host
        start = events.Started(task=task.index, attempt=attempt, runner=runner, host=host)
        folder.mkdir(mode=0o700, exist_ok=True)
        if not journal.create(folder / "start", start, flush=task.index is None):
            self.catch_up(task)
            return False
        with durable.if_there_is_room():
            _mark(self.home, "started", self.number)
        self._adopt(start)
        return task.state.started and attempt == task.attempt

    def end(self, task: Task, attempt: int, outcome: Outcome, output: int = 0) -> bool:
        """End an attempt, started or not, and decide whether it is tried again.

        The runner's word and a verdict of lost compete here. False if another came first.
        """
        if task.stopping and outcome.kind == "lost":
            outcome = cancellation(task.stopping)
        delay = _retry_delay(self.spec.retry, outcome, attempt - task.first_attempt - task.restart)
        retry_at = None if delay is None or task.stopping else time.time() + delay
        ending = Ended(
            task=task.index, attempt=attempt, outcome=outcome, retry_at=retry_at, output=output
        )
        folder = self.attempt_folder(task, attempt)
        return self._conclude(folder, ending, flush=task.index is None)

    def claim_build(self, start: events.Building) -> bool:
        folder = durable.private_folder(self.build_folder(start.round))
        return self._compete(folder / "start", start, flush=False)

    def end_build(self, ending: events.Built) -> bool:
        return self._conclude(self.build_folder(ending.round), ending, flush=False)

    def settle(self) -> None:
        """If the job is over, move it to the history and start its `notify`."""
        if self.only is not None or not self.final or not (self.home / "active" / self.id).exists():
            return
        # A rerun marks the job, writes its round, and marks it again.
        rerun = self.folder / f"round-{self.round + 1}"
        if rerun.exists():
            return
        self.reindex()
        if self.spec.notify:  # while it is marked, so that a crash here cannot lose the notice
            task = self.decisive()
            ending = [self.round, task.state, task.outcome and task.outcome.exit_code, task.reason]
            with suppressed("starting notify", OSError):
                self.detach(_NOTIFIER, *("" if word is None else str(word) for word in ending))
        unmark(self.home, self.number)
        if rerun.exists():
            activate(self.home, self.number)

    def reindex(self) -> index.Row:
        return index.add(self.home, index.row_of(self))

    def detach(self, module: str, *arguments: str) -> None:
        """Start one of the agent's programs, given the home, this job's id and `arguments`."""
        processes.detach(module, self.folder / "runner-errors", str(self.home), self.id, *arguments)

    def catch_up(self, task: Task) -> None:
        """Copy in the claims of a runner that died, or met a full disk, before it could."""
        folder, attempt = self.attempt_folder(task), task.attempt
        unseen = not task.start and (folder / "start").exists()
        found: list[Event] = [*journal.read(folder / "start", [events.Started])] if unseen else []
        found += journal.read(folder / "exit", [Ended])
        if found or unseen:
            self.refresh()
        if task.state.final or task.attempt != attempt:
            return
        if found:
            self._adopt(*found)
        elif unseen and not task.start:  # only a power cut leaves a claim without its content
            self.end(task, attempt, Outcome("lost", "lost: its host went down as it started"))

    def _conclude(self, folder: Path, ending: Ended | events.Built, flush: bool) -> bool:
        """With no room for an exit record, the event alone has to do."""
        with durable.if_there_is_room():
            folder.mkdir(mode=0o700, exist_ok=True)
            return self._compete(folder / "exit", ending, flush)
        self.record(ending)
        self.settle()
        return True

    def _spill(self, news: tuple[Event, ...]) -> bool:
        """Make the reserve a segment, and write over its zeros: that takes no block or inode."""
        segment, data = (
            self.folder / "events" / f"-{self.round}",
            b"".join(map(journal.encode, news)),
        )
        with contextlib.suppress(OSError):
            if not segment.exists():
                (self.folder / "reserve").rename(segment)
        with contextlib.suppress(OSError), open(segment, "r+b", buffering=0) as file:
            with contextlib.suppress(OSError):  # not every shared home has locks
                fcntl.lockf(file, fcntl.LOCK_EX)
            old = file.read()
            # Steps may take half of it, and the rest is for the ending.
            room = len(old) // (2 if any(isinstance(it, events.StepChanged) for it in news) else 1)
            if (end := file.seek(old.rfind(b"\n") + 1)) + len(data) <= room:
                return os.pwrite(file.fileno(), data, end) == len(data)
        return False

    def _compete(self, path: Path, claim: Event, flush: bool) -> bool:
        """Whoever loses copies in the winner's claim, in case the winner died before it could."""
        won = journal.create(path, claim, flush=flush)
        self._adopt(*([] if won else journal.read(path, [type(claim)])) or [claim])
        return won

    def _adopt(self, *claims: Event) -> None:
        """Record what a claim has already made true, so it holds even if the disk is full."""
        try:
            self.record(*claims)
        except OSError:
            for claim in claims:
                self.apply(claim)
        else:
            self.settle()

    def _round_record(self, round: int, kind: type[journal.R]) -> journal.R:
        found = journal.first(self.folder / f"round-{round}", kind)
        if not found:
            raise NotFoundError(f"there is no job {self.id}. `rvce status --all` lists the jobs.")
        return found

    def _read(self, offsets: dict[str, int]) -> list[Event]:
        folder, segments = f"{self.folder}/events", []
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(folder):
                with open(f"{folder}/{name}", "rb", buffering=0) as segment:
                    segment.seek(offsets.get(name, 0))
                    data = segment.read()
                data = data[: data.rfind(b"\n") + 1]  # the rest may still be being written
                offsets[name] = offsets.get(name, 0) + len(data)
                if data and self.only is not None:
                    data = b"".join(
                        [line for line in data.splitlines(True) if self._concerns_me(line)]
                    )
                if data:
                    segments.append(journal.decode(data, events.EVENTS, f"job {self.id}"))
        return list(heapq.merge(*segments, key=lambda event: event.at))

    def _concerns_me(self, line: bytes) -> bool:
        about = _ABOUT_A_TASK.search(line)
        return not about or int(about[1]) == self.only


def incoming_folder(workspace: str, token: str) -> Path:
    """Where the files for a snapshot wait, from their sync until the job's build."""
    return Path(workspace, ".rvce", "incoming", token)


def workspace_clock(workspace: str) -> int:
    """The time on the workspace's filesystem, in nanoseconds."""
    clock = durable.private_folder(Path(workspace, ".rvce")) / "clock"
    clock.touch(0o600)
    return clock.stat().st_mtime_ns


def activate(home: Path, number: int) -> None:
    """Mark a job as one that may be unfinished, and set aside room for its last events."""
    _mark(home, "active", number)
    (home / "jobs" / str(number) / "reserve").write_bytes(bytes(_RESERVE))
    durable.flush_folder(home / "active")


def unmark(home: Path, number: int) -> None:
    for kind in ("started", "active"):
        (home / kind / str(number)).unlink(missing_ok=True)
    (home / "jobs" / str(number) / "reserve").unlink(missing_ok=True)


def _mark(home: Path, kind: str, number: int) -> None:
    if not (home / kind / str(number)).exists():
        (durable.private_folder(home / kind) / str(number)).touch(0o600)


def _retry_delay(retry: Retry, outcome: Outcome, retries_used: int) -> float | None:
    if outcome.requeued or outcome.restart:
        return 0
    delay = retry.delay * 2.0 ** min(retries_used, 40)
    wanted = outcome.kind in retry.on or (
        outcome.kind == "failed" and str(outcome.exit_code) in retry.on
    )
    return delay if wanted and retries_used < retry.count else None
