"""A folder's runs on disk: one journal each, from before the first byte is sent.

The journal holds the plan and how far it has come. What has arrived is known only to the
receiver's stage, which is asked on every resume, so the two can never disagree.
"""

from __future__ import annotations

import enum
import os
import time
from collections.abc import Callable
from dataclasses import field
from pathlib import Path

from rvce.client.folder import host_key, state_folder
from rvce.client.records.plan import RunPlan
from rvce.core.model.ids import job_of
from rvce.core.model.origin import Git
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import Cursor
from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Record

_MOST_NOTES = 100  # then the journal is written afresh, with only its latest cursor


class Mark(enum.StrEnum):
    """What a later run says of an earlier one. It needs no lock, as the earlier may be alive."""

    OVERTAKEN = "overtaken"  # a later job has been submitted, so this may not force or replace
    SUPERSEDED = "superseded"  # which did this one's work. It goes on only if it has a job
    OUTDATED = "outdated"  # newer files than this one's have been sent


class Timing(Record, kind="phase"):
    """When a "send" or a "fetch" ran, by this machine's clock. A send ends at the submission."""

    name: str
    began: float
    ended: float
    cpu: float | None = None
    memory: int | None = None


class Scanned(Record, kind="scanned"):
    """The files that the run is to send."""

    version: bytes = b""
    git: Git | None = None
    hollow: tuple[bytes, ...] = ()
    renames: tuple[tuple[bytes, bytes], ...] = ()  # each name at the far end, and its own here


class Submitted(Record, kind="submitted"):
    job: str


class Seen(Record, kind="seen"):
    cursor: Cursor = field(default_factory=Cursor)


class Superseded(Record, kind="superseded"):
    """How release 1.0 wrote `Mark.SUPERSEDED`."""


_RECORDS = (RunPlan, Timing, Scanned, Submitted, Seen, Superseded)


class RunJournal:
    """One run's plan and progress, on disk. Write to it only while holding its `lock`."""

    def __init__(self, path: Path, entries: list[Record]) -> None:
        self.path = path
        self.lock = Lock(path.with_suffix(".claim"))
        self._entries, self._notes = entries, 0
        self.plan = next(entry for entry in entries if isinstance(entry, RunPlan))

    @classmethod
    def begin(cls, folder: Path, plan: RunPlan, *progress: Record) -> RunJournal:
        """A new journal, locked. Its name sorts after the others', whatever the clock has done."""
        runs = durable.private_folder(state_folder(folder) / "journal")
        starts = (path.name[:20] for path in runs.glob("*.run"))
        order = max([time.time_ns(), *(int(start) + 1 for start in starts if start.isdecimal())])
        run = cls(runs / f"{order:020}-{os.urandom(3).hex()}.run", [plan, *progress])
        run.lock.take()
        return run._written()

    def add_to_chain(self, number: int, plan: RunPlan, *progress: Record) -> RunJournal | None:
        """The locked journal of a job submitted with this one, unless another command has it."""
        run = RunJournal(self.path.with_stem(f"{self.path.stem}_{number:03}"), [plan, *progress])
        return run._written() if run.lock.take() else None

    def _written(self) -> RunJournal:
        try:
            journal.rewrite(self.path, *self._entries)
        except BaseException:
            self.lock.release()
            raise
        return self

    @property
    def chain_name(self) -> str:
        """What the journals of the jobs that were submitted together have in common."""
        return self.path.stem.partition("_")[0]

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

    def is_about(self, id: str, mark: str) -> bool:
        """Whether it submitted or fetches the job of that id, whose token starts with `mark`."""
        same_number = job_of(id) == job_of(self.job or self.plan.job)
        return same_number and self.plan.job_token.startswith(mark)

    @property
    def cursor(self) -> Cursor:
        return next((e.cursor for e in reversed(self._entries) if isinstance(e, Seen)), Cursor())

    @property
    def scanned(self) -> Scanned | None:
        return next((e for e in reversed(self._entries) if isinstance(e, Scanned)), None)

    @property
    def superseded(self) -> bool:
        return self.has(Mark.SUPERSEDED) or any(isinstance(e, Superseded) for e in self._entries)

    @property
    def timings(self) -> list[Timing]:
        return [entry for entry in self._entries if isinstance(entry, Timing)]

    def note(self, *entries: Record, flush: bool = False) -> None:
        """Seldom flushed: the token finds the job again, and a lost cursor only repeats output."""
        outdated = {type(entry) for entry in entries} & {Seen, Scanned}
        self._entries = [e for e in self._entries if type(e) not in outdated] + list(entries)
        self._entries = [e for e in self._entries if not isinstance(e, Seen)] + [Seen(self.cursor)]
        self._notes += 1
        if self._notes > _MOST_NOTES or (self._notes == 1 and self._is_long()):
            self._notes = 1
            journal.rewrite(self.path, *self._entries)
        else:
            journal.append(self.path, *entries, flush=flush)

    def mark(self, mark: Mark) -> None:
        self.path.with_suffix(f".{mark}").touch(0o600)
        if not self.path.exists():  # it has finished meanwhile
            self.remove()

    def has(self, mark: Mark) -> bool:
        return self.path.with_suffix(f".{mark}").exists()

    def remove(self) -> None:
        for path in (self.path, *(self.path.with_suffix(f".{mark}") for mark in Mark)):
            path.unlink(missing_ok=True)

    def _is_long(self) -> bool:
        """Many short commands may each have added to it."""
        return (
            self.path.stat().st_size > 2 * sum(map(len, map(journal.encode, self._entries))) + 4096
        )


def unfinished(folder: Path) -> list[RunJournal]:
    """The runs that could be resumed, oldest first."""
    runs = map(RunJournal.load, sorted((folder / ".rvce" / "journal").glob("*.run")))
    return [run for run in runs if run]


def without_a_job(runs: list[RunJournal]) -> list[RunJournal]:
    """Those that have submitted no job as far as is known, and are not fetching one's results."""
    waiting = (run for run in runs if not (run.job or run.superseded))
    return [run for run in waiting if run.plan.token or not run.plan.job]


def on_other_hosts(runs: list[RunJournal], remote: RemoteSettings) -> list[RunJournal]:
    return [run for run in runs if host_key(run.plan.remote) != host_key(remote)]
