"""What has been asked of the scheduler for one job, in `cluster/` of the job's folder.

A ticket is one submission, for one attempt of some tasks. It is written before the scheduler is
asked, under the next free number, so of two rivals only one gets to ask. A later ticket for the
same attempt replaces an earlier one. The scheduler's id is then claimed by whoever learns it first,
the submitter or the batch job itself: should a ticket be submitted twice, only that one runs.
"""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from rvce.core.model import ranges
from rvce.core.storage import durable, journal
from rvce_server.backends.cluster.scheduler import dialect_called
from rvce_server.store.job import Job
from rvce_server.store.state import Task


@dataclass(frozen=True)
class SubmissionRecord:
    KIND: ClassVar[str] = "ticket"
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


@dataclass(frozen=True)
class _Accepted:
    KIND: ClassVar[str] = "accepted"
    id: str


def read(path: Path) -> SubmissionRecord:
    (ticket,) = journal.read(path, [SubmissionRecord])
    return ticket


def log_path(folder: Path, ticket: SubmissionRecord) -> Path:
    """Where the batch job's own output goes. A member of an array adds `.INDEX`."""
    return folder / f"log-{ticket.token}"


class Submissions:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.folder = job.folder / "cluster"
        self.all: list[SubmissionRecord] = []
        self._ids: dict[str, str] = {}
        self._current: dict[tuple[int | None, int], SubmissionRecord] = {}
        self.refresh()

    def refresh(self) -> None:
        # Listing the folder also makes NFS forget that a name was missing.
        names: set[str] = set()
        with contextlib.suppress(FileNotFoundError):
            names = set(os.listdir(self.folder))
        while (name := f"ticket-{len(self.all) + 1}") in names:
            ticket = read(self.folder / name)
            self.all.append(ticket)
            self._current |= {(task, ticket.attempt): ticket for task in ticket.members}
        for ticket in self.all:
            if ticket.token not in self._ids and f"id-{ticket.token}" in names:
                (accepted,) = journal.read(self.path("id", ticket), [_Accepted])
                self._ids[ticket.token] = accepted.id

    def of(self, task: Task) -> SubmissionRecord | None:
        """The ticket for the task's latest attempt."""
        return self._current.get((task.index, task.attempt))

    def live(self) -> dict[SubmissionRecord, list[Task]]:
        """The tickets that unfinished tasks depend on, oldest first."""
        found: dict[int, list[Task]] = {}
        for task in self.job.tasks.values():
            if not task.state.final and (ticket := self.of(task)):
                found.setdefault(ticket.number, []).append(task)
        return {self.all[number - 1]: found[number] for number in sorted(found)}

    def id(self, ticket: SubmissionRecord) -> str | None:
        return self._ids.get(ticket.token)

    def id_of(self, task: Task, ticket: SubmissionRecord | None = None) -> str | None:
        """The scheduler's id for this one task."""
        ticket = ticket or self.of(task)
        if not ticket or not (id := self.id(ticket)):
            return None
        member = ticket.members[task.index]
        return id if member is None else dialect_called(ticket.dialect).member(id, member)

    def add(self, ticket: SubmissionRecord) -> SubmissionRecord | None:
        """None if somebody has added one since the last refresh: look again, and decide again."""
        ticket = replace(ticket, number=len(self.all) + 1)
        won = self._create(self.folder / f"ticket-{ticket.number}", ticket)
        self.refresh()
        return ticket if won else None

    def accept(self, ticket: SubmissionRecord, id: str) -> str:
        """Claim the ticket for the scheduler's job `id`. Returns the id that has it."""
        if not self.id(ticket):
            self._create(self.path("id", ticket), _Accepted(id))
            self.refresh()
        return self._ids[ticket.token]

    def path(self, kind: str, ticket: SubmissionRecord) -> Path:
        return self.folder / f"{kind}-{ticket.token}"

    def log(self, ticket: SubmissionRecord, task: Task) -> Path:
        member = ticket.members[task.index]
        return Path(f"{log_path(self.folder, ticket)}{'' if member is None else f'.{member}'}")

    def _create(self, path: Path, record: journal.Record) -> bool:
        durable.private_folder(self.folder)
        return journal.create(path, record)


def last_line(path: Path) -> str:
    with contextlib.suppress(OSError, IndexError):
        return path.read_text(errors="replace").strip().splitlines()[-1][:300]
    return ""
