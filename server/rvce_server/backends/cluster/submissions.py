"""What has been asked of the scheduler for one job, in `cluster/` of the job's folder.

A record, `ticket-N`, is written before the scheduler is asked, under the next free number, so of
two rivals only one gets to ask. A later record for the same attempt replaces an earlier one. The
scheduler's id is then claimed by whoever learns it first, the submitter or the batch job itself:
should a record be submitted twice, only that one runs. A record is withdrawn by claiming it for no
id, and its tasks then have none.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from dataclasses import replace
from pathlib import Path

from rvce.core.model import ranges
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce_server.backends.cluster.dialect import dialect_called
from rvce_server.store.job import Job
from rvce_server.store.state import Task


class SubmissionRecord(Record, kind="ticket"):
    """One submission to the scheduler, for one attempt of some tasks."""

    number: int
    token: str
    dialect: str
    attempt: int
    tasks: str = ""  # as ranges; none unless the job is an array
    renumbered: bool = False  # the scheduler counts these tasks from 0
    after: tuple[tuple[str, str], ...] = ()
    last_word: bool = False  # however this ends is how its tasks end
    only: int | None = None  # it hands an earlier submission on to this task's next attempt

    @functools.cached_property
    def members(self) -> dict[int | None, int | None]:
        """For each task, its index in the scheduler's array. One task alone is a plain job."""
        tasks = ranges.expand(self.tasks)
        if len(tasks) < 2:
            return {tasks[0] if tasks else None: None}
        found = enumerate(tasks)
        return {t: n if self.renumbered else t for n, t in found if self.only in (None, t)}


class Claim(Record, kind="accepted"):
    """The scheduler's job that has a record. The other fields are for one that found no room."""

    id: str
    complaint: str = ""
    at: float = 0
    queued: int = 0  # how many of the job's tasks the scheduler then had


def read(path: Path) -> SubmissionRecord:
    (record,) = journal.read(path, [SubmissionRecord])
    return record


def log_path(folder: Path, record: SubmissionRecord) -> Path:
    """Where the batch job's own output goes. A member of an array adds `.INDEX`."""
    return folder / f"log-{record.token}"


class Submissions:
    """One job's records, and the ids that the scheduler gave them."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.folder = job.folder / "cluster"
        self.all: list[SubmissionRecord] = []
        self._claims: dict[str, Claim] = {}
        self._current: dict[tuple[int | None, int], SubmissionRecord] = {}
        self.refresh()

    def refresh(self) -> None:
        # Listing the folder also makes NFS forget that a name was missing.
        names: set[str] = set()
        with contextlib.suppress(FileNotFoundError):
            names = set(os.listdir(self.folder))
        while (name := f"ticket-{len(self.all) + 1}") in names:
            record = read(self.folder / name)
            self.all.append(record)
            self._current |= {(task, record.attempt): record for task in record.members}
        for record in self.all:
            if record.token not in self._claims and f"id-{record.token}" in names:
                (self._claims[record.token],) = journal.read(self.path("id", record), [Claim])

    def of(self, task: Task, attempt: int = 0) -> SubmissionRecord | None:
        """The record for an attempt of the task, by default its latest."""
        record = self._current.get((task.index, attempt or task.attempt))
        return None if record and self.is_withdrawn(record) else record

    def unsent(self) -> list[Task]:
        """The tasks that wait with no record."""
        return [t for t in self.job.tasks.values() if t.state.waiting and not self.of(t)]

    def queued(self) -> int:
        """How many unfinished tasks have a record."""
        return sum(map(len, self.live().values()))

    def refusals(self) -> list[Claim]:
        """The latest submissions, newest first, as far as they found no room."""
        claims = (self._claims.get(record.token, Claim("")) for record in reversed(self.all))
        return list(itertools.takewhile(lambda claim: claim.complaint, claims))

    def is_withdrawn(self, record: SubmissionRecord) -> bool:
        return record.token in self._claims and not self.id(record)

    def live(self) -> dict[SubmissionRecord, list[Task]]:
        """The records that unfinished tasks depend on, oldest first."""
        found: dict[int, list[Task]] = {}
        for task in self.job.tasks.values():
            if not task.state.final and (record := self.of(task)):
                found.setdefault(record.number, []).append(task)
        return {self.all[number - 1]: found[number] for number in sorted(found)}

    def id(self, record: SubmissionRecord) -> str | None:
        claim = self._claims.get(record.token)
        return claim.id if claim and claim.id else None

    def id_of(self, task: Task, record: SubmissionRecord | None = None) -> str | None:
        """The scheduler's id for this one task."""
        record = record or self.of(task)
        if not record or not (id := self.id(record)):
            return None
        member = record.members[task.index]
        return id if member is None else dialect_called(record.dialect).member(id, member)

    def add(self, record: SubmissionRecord) -> SubmissionRecord | None:
        """Number and store a record. None if a rival has added one since the last refresh."""
        record = replace(record, number=len(self.all) + 1)
        won = journal.create(
            durable.private_folder(self.folder) / f"ticket-{record.number}", record
        )
        self.refresh()
        return record if won else None

    def claim(self, record: SubmissionRecord, claim: Claim) -> str:
        """Give the record to a job of the scheduler's, or to none. Returns the id that has it."""
        if record.token not in self._claims:
            journal.create(self.path("id", record), claim)
            self.refresh()
        return self._claims[record.token].id

    def follow_requeue(self, task: Task) -> None:
        """Hand on the last attempt's record, if it ended with the scheduler starting it again."""
        requeued = task.state.waiting and task.outcome and task.outcome.requeued
        if requeued and (record := self.of(task, task.attempt - 1)):
            self.hand_on(record, task)

    def hand_on(self, record: SubmissionRecord, task: Task) -> None:
        """Let the scheduler's job for an earlier attempt, which it has requeued, serve this one."""
        while not self.of(task):
            self.add(replace(record, attempt=task.attempt, only=task.index, after=()))

    def path(self, kind: str, record: SubmissionRecord) -> Path:
        return self.folder / f"{kind}-{record.token}"

    def log(self, record: SubmissionRecord, task: Task) -> Path:
        member = record.members[task.index]
        return Path(f"{log_path(self.folder, record)}{'' if member is None else f'.{member}'}")


def last_line(path: Path) -> str:
    with contextlib.suppress(OSError, IndexError):
        return path.read_text(errors="replace").strip().splitlines()[-1][:300]
    return ""
