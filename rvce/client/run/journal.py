"""A folder's runs on disk: one journal each, from before the first byte is sent.

The journal holds the plan and how far it has come. What has arrived is known only to the
receiver's stage, which is asked on every resume, so the two can never disagree.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import field
from pathlib import Path

from rvce.client.folder import host_key, state_folder
from rvce.client.run.plan import RunPlan
from rvce.core.model.ids import Id, job_of
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import Cursor
from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Record

_FINISHED_KEPT = 500


class Timing(Record, kind="phase"):
    """When a "send" or a "fetch" ran, by this machine's clock. A send ends at the submission."""

    name: str
    began: float
    ended: float
    cpu: float | None = None
    memory: int | None = None


class Submitted(Record, kind="submitted"):
    job: str


class Seen(Record, kind="seen"):
    cursor: Cursor = field(default_factory=Cursor)


class Superseded(Record, kind="superseded"):
    """A later run has done this one's work. It is carried on only if its job turns out to exist."""


_RECORDS = (RunPlan, Timing, Submitted, Seen, Superseded)


class RunJournal:
    """One run's plan and progress, on disk. Write to it only while holding its `lock`."""

    def __init__(self, path: Path, entries: list[Record]) -> None:
        self.path = path
        self.lock = Lock(path.with_suffix(".claim"))
        self._entries = entries
        self.plan = next(entry for entry in entries if isinstance(entry, RunPlan))

    @classmethod
    def begin(cls, folder: Path, plan: RunPlan) -> RunJournal:
        """A new journal, locked."""
        runs = durable.private_folder(state_folder(folder) / "journal")
        run = cls(runs / f"{time.time_ns():020}-{os.urandom(3).hex()}.run", [plan])
        run.lock.take()
        try:
            journal.rewrite(run.path, plan)
        except BaseException:
            run.lock.release()
            raise
        return run

    @classmethod
    def load(cls, path: Path) -> RunJournal | None:
        entries: list[Record] = journal.read(path, _RECORDS)
        return cls(path, entries) if any(isinstance(e, RunPlan) for e in entries) else None

    def take(self) -> bool:
        """Lock it, unless a live command has it or has finished it."""
        if not self.lock.take():
            return False
        self._entries = journal.read(self.path, _RECORDS)
        if not self._entries:
            self.lock.release()
        return bool(self._entries)

    def if_free(self, change: Callable[[], None]) -> None:
        """Make a change under the lock, unless a live command has the run."""
        if self.take():
            try:
                change()
            finally:
                self.lock.release()

    @property
    def job(self) -> str:
        """The job that this run submitted, once that is known."""
        return next((e.job for e in self._entries if isinstance(e, Submitted)), "")

    @property
    def cursor(self) -> Cursor:
        return next((e.cursor for e in reversed(self._entries) if isinstance(e, Seen)), Cursor())

    @property
    def superseded(self) -> bool:
        return any(isinstance(entry, Superseded) for entry in self._entries)

    @property
    def timings(self) -> list[Timing]:
        return [entry for entry in self._entries if isinstance(entry, Timing)]

    def note(self, *entries: Record) -> None:
        # Not flushed: the token finds the job again, and a lost cursor only repeats output.
        journal.append(self.path, *entries, flush=False)
        self._entries = [e for e in self._entries if not isinstance(e, Seen)] + list(entries)

    def supersede(self) -> None:
        if not self.superseded:
            self.note(Superseded())

    def finish(self) -> None:
        """Leave nothing to resume. A job's record is kept, for `fetch` and `trace`."""
        if self.job:
            done = durable.private_folder(self.path.parent / "done")
            durable.keep_newest(done.iterdir(), _FINISHED_KEPT)
            name = _finished_name(self.plan.remote, self.job)
            journal.rewrite(done / name, *self._entries, flush=False)
        self.path.unlink(missing_ok=True)


def unfinished(folder: Path) -> list[RunJournal]:
    """The runs that could be resumed, oldest first."""
    runs = map(RunJournal.load, sorted((folder / ".rvce" / "journal").glob("*.run")))
    return [run for run in runs if run]


def of_job(folder: Path, remote: RemoteSettings, job: str) -> RunJournal | None:
    """The latest run from this folder that submitted `job`, or the job that it is part of."""
    name = _finished_name(remote, job)
    for run in reversed(unfinished(folder)):
        if run.job and _finished_name(run.plan.remote, run.job) == name:
            return run
    return RunJournal.load(folder / ".rvce" / "journal" / "done" / name)


def latest(folder: Path, remote: RemoteSettings) -> RunJournal | None:
    """The last run from this folder that submitted a job there."""
    done = (folder / ".rvce" / "journal" / "done").glob(f"{host_key(remote)}-*")
    newest = max(done, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
    runs = [run for run in (newest and RunJournal.load(newest), *unfinished(folder)) if run]
    runs = [r for r in runs if r.job and host_key(r.plan.remote) == host_key(remote)]
    return max(runs, key=lambda run: Id.parse(run.job).job, default=None)


def _finished_name(remote: RemoteSettings, job: str) -> str:
    return f"{host_key(remote)}-{job_of(job)}"
