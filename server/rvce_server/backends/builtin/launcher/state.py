"""A launcher's jobs: what it has offered, what it was granted, and what the scheduler must hear.

All of it can be read again from the job folders. A grant is checked against the folder before it
is used, and the runner's own claim has the last word, so nothing runs twice.
"""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rvce.core.errors import NotFoundError, RvceError
from rvce.core.model.audit import AuditEntry
from rvce.core.model.ids import Id
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce_server.backends.builtin.launcher.worker import Work
from rvce_server.backends.builtin.scheduler import mailbox, offers
from rvce_server.backends.builtin.scheduler.model import Grant, Hold, Request, Start
from rvce_server.backends.builtin.scheduler.protocol import Report
from rvce_server.runner import lost
from rvce_server.store import audit, dependencies
from rvce_server.store.events import Controlled, Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store

ACTOR = "scheduler"
_FALSE_STARTS = 3
_JOBS_A_PATROL = 500


class _Gpus(Record, kind="gpus"):
    indexes: tuple[int, ...]


class LauncherState:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.jobs: dict[int, Job] = {}
        self.commands: dict[int, tuple[str, ...]] = {}
        self.stale: set[int] = set(store.active())  # to be read again
        self.to_do: list[Work] = []
        self.audit: list[AuditEntry] = []
        self._granted: dict[int, dict[Id, Work]] = {}  # by job
        self._adopted: set[Id] = set()  # granted, but to no worker of this launcher
        self._building: set[int] = set()
        self._dependency: dict[int, str] = {}  # why each waits for another
        self._dependents: dict[int, set[int]] = {}
        self._versions: dict[int, object] = {}  # as last read
        self._unvisited: list[int] = []
        self._false_starts: Counter[Work] = Counter()
        self._running: list[Grant] = []
        self._ended: dict[Id, str] = {}
        self._offered: dict[int, list[Request]] = {}
        self._withdrawn: set[int] = set()

    @property
    def has_news(self) -> bool:
        return bool(self.stale or self._ended or self._offered or self._withdrawn)

    def report(self) -> Report:
        """The news since the last report."""
        while self.stale:
            for number in sorted(self.stale):
                self.stale.discard(number)
                with self._guard(number):
                    self._read(number)
        offered = tuple(request for some in self._offered.values() for request in some)
        withdrawn = tuple(map(str, self._withdrawn))
        ended = tuple((str(id), outcome) for id, outcome in self._ended.items())
        report = Report(tuple(self._running), ended, withdrawn, offered)
        self._running, self._ended, self._offered, self._withdrawn = [], {}, {}, set()
        return report

    def start(self, start: Start) -> None:
        id = Id.parse(start.id)
        if id in self._granted.get(id.job, ()):
            return
        job = self.jobs.get(id.job)
        task = job.tasks.get(id.task) if job else None
        if not (job and task and task.state.waiting) or task.held or self._dependency[id.job]:
            self._ended[id] = ""
            self.stale.add(id.job)
            return
        work = self._granted[id.job][id] = Work(id.job, id.task, task.attempt, start.gpus)
        self.to_do.append(work)
        detail = f"attempt {task.attempt}, queue {job.spec.queue}"
        self.audit.append(audit.entry("schedule", start.id, detail, actor=ACTOR))
        if start.gpus:
            with contextlib.suppress(OSError):
                folder = durable.private_folder(job.attempt_folder(task))
                journal.rewrite(folder / "gpus", _Gpus(start.gpus), flush=False)

    def hold(self, hold: Hold) -> None:
        if job := self.jobs.get(int(hold.id)):
            with self._guard(job.number):
                self._control(job, JobVerb.HOLD, hold.reason)
            self.stale.add(job.number)

    def done(self, work: Work, died: bool = False, trouble: str = "") -> None:
        """A worker has finished `work`, or died with it, or for some `trouble` never began."""
        if not work.attempt:
            self._building.discard(work.job)
            self.stale.add(work.job)
        if job := self.jobs.get(work.job):
            with self._guard(work.job):
                job.refresh()
                if work in self._granted[work.job].values():
                    self._settle(job, work, died, trouble)
                elif not (work.attempt or job.builder or job.final) and self._gives_up(work):
                    self._control(job, JobVerb.CANCEL, f"its build could not be started{trouble}")

    def look_around(self) -> None:
        """Notice what happens to an earlier launcher's runners, and other hosts' jobs."""
        for id in list(self._adopted):
            with self._guard(id.job):
                self._settle(self.jobs[id.job], self._granted[id.job][id], suspect=True)
        for number in self._dependents.keys() - self.jobs.keys():
            self._wake_dependents(number)

    def patrol(self) -> None:
        """Measure disks again, and find the changes of an agent that died before it could tell."""
        active = set(self.store.active())
        self._versions = {n: seen for n, seen in self._versions.items() if n in active}
        self.stale.update(active - self._versions.keys())
        self._unvisited = self._unvisited or list(self.jobs)
        for number in self._unvisited[-_JOBS_A_PATROL:]:
            if job := self.jobs.get(number):
                with self._guard(number):
                    job.refresh()
                if job.spec.resources.disk or _version(job) != self._versions.get(number):
                    self.stale.add(number)
        del self._unvisited[-_JOBS_A_PATROL:]

    @contextlib.contextmanager
    def _guard(self, number: int) -> Iterator[None]:
        """One job's damaged or missing folder must not stop the others."""
        try:
            yield
        except (RvceError, OSError) as error:
            if not isinstance(error, NotFoundError):
                print(f"{time.ctime()}: job {number}: {error}", flush=True)
            self._forget(number)
            self._versions.pop(number, None)  # the next patrol tries again

    def _read(self, number: int) -> None:
        if job := self.jobs.get(number):
            job.refresh()
        else:
            job = self.store.open(number)
        self._versions[number] = _version(job)
        mine = job.submission.by.is_here and job.spec.backend in (None, "builtin")
        if not self._granted.get(number) and (job.final or not mine):
            return self._forget(number)
        self.jobs[number], self.commands[number] = job, mailbox.worker_command(job)
        granted = self._granted.setdefault(number, {})
        verdict = self._judge(job)
        if verdict.hopeless and self._control(job, JobVerb.CANCEL, verdict.reason):
            self.stale.add(number)
        self._dependency[number] = verdict.reason
        if job.counts[State.CREATED] and not job.builder and number not in self._building:
            self._building.add(number)
            self.to_do.append(Work(number))
        for task in job.tasks.values():
            if task.state.started and task.id not in granted:
                self._adopt(job, task)
        for id, work in granted.items():
            start = job.tasks[id.task].start
            began = start.at if start else time.time()
            self._running.append(Grant(str(id), offers.terms(job, id.task), began, work.gpus))
        self._withdrawn.add(number)
        self._offered[number] = offers.requests(job, self._idle(job), verdict.reason)
        return self._wake_dependents(number)

    def _idle(self, job: Job) -> list[Task]:
        granted = self._granted[job.number]
        return [
            task for task in job.tasks.values() if task.state.waiting and task.id not in granted
        ]

    def _adopt(self, job: Job, task: Task) -> None:
        found = journal.first(job.attempt_folder(task) / "gpus", _Gpus)
        gpus = found.indexes if found else ()
        self._granted[job.number][task.id] = Work(job.number, task.index, task.attempt, gpus)
        self._adopted.add(task.id)
        self._ended.pop(task.id, None)

    def _settle(self, job: Job, work: Work, suspect: bool, trouble: str = "") -> None:
        """Give the grant back if the attempt is over, and offer the next one if there is one."""
        task = job.tasks[work.task]
        if suspect or (task.attempt == work.attempt and not task.state.final):
            job.refresh()
            if not suspect:  # its runner has finished, but may have found no room to say so
                job.catch_up(task)
            lost.check(job, [task])
        if task.attempt == work.attempt and task.state.started:
            self._adopted.add(task.id)
            return
        unclaimed = task.attempt == work.attempt and task.state.waiting and not task.held
        if unclaimed and self._gives_up(work):
            job.end(
                task, work.attempt, Outcome("lost", f"its runner could not be started{trouble}")
            )
        self._adopted.discard(task.id)
        del self._granted[job.number][task.id]
        self._ended[task.id] = _outcome(task)
        if task.state.waiting:
            (again,) = offers.requests(job, [task], self._dependency[job.number])
            again = replace(again, not_before=time.time() + 1) if unclaimed else again
            self._offered.setdefault(job.number, []).append(again)
        if job.final and not self._granted[job.number]:
            self._forget(job.number)
        else:
            self._wake_dependents(job.number)

    def _gives_up(self, work: Work) -> bool:
        self._false_starts[work] += 1
        return self._false_starts[work] >= _FALSE_STARTS

    def _forget(self, number: int) -> None:
        for id in self._granted.pop(number, {}):
            self._adopted.discard(id)
            self._ended[id] = ""
        if self.jobs.pop(number, None):
            self._withdrawn.add(number)
        for table in (self._offered, self._dependency, self.commands):
            table.pop(number, None)
        self._wake_dependents(number)

    def _control(self, job: Job, verb: str, reason: str) -> bool:
        """Hold or cancel what has not started. False if there is no such thing."""
        granted = self._granted[job.number]
        tasks = [t for t in job.tasks.values() if not (t.state.final or t.state.started)]
        tasks = [task for task in tasks if task.id not in granted]
        if tasks:
            indexes = tuple(task.index for task in tasks if task.index is not None)
            job.control(Controlled(verb=verb, tasks=indexes, actor=ACTOR, reason=reason))
            self.audit.append(audit.entry(verb, job.id, reason=reason, actor=ACTOR))
        return bool(tasks)

    def _judge(self, job: Job) -> dependencies.Verdict:
        needed = dependencies.of(job.spec)
        verdict = dependencies.judge(
            needed, lambda id: dependencies.state_of(self.store, id, self.jobs.get(id.job))
        )
        if verdict.reason:
            for dependency in needed:
                self._dependents.setdefault(dependency.id.job, set()).add(job.number)
        return verdict

    def _wake_dependents(self, number: int) -> None:
        for waiter in self._dependents.pop(number, ()):
            job = self.jobs.get(waiter)
            if job and self._judge(job).reason != self._dependency.get(waiter):
                self.stale.add(waiter)


def _version(job: Job) -> object:
    """It changes with each request, rerun and build, but not as tasks run."""
    return len(job.tokens), job.build is None, job.final


def _outcome(task: Task) -> str:
    """What `max-failures` counts: nothing for a cancel, or an attempt that will be tried again."""
    if not (task.state.final and task.outcome) or task.state is State.CANCELLED:
        return ""
    outcome = task.outcome
    return f"exit code {outcome.exit_code}" if outcome.kind == "failed" else outcome.kind
