"""A row for each job, so that filters and reports need not open every folder.

It is a cache: a job's newest row counts, and a missing one is made again from the folder. Rows
outlive `rvce job remove`. A file holds one host's rows for a thousand jobs.
"""

from __future__ import annotations

import contextlib
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from rvce.core.model.status import State
from rvce.core.storage import durable, journal

if TYPE_CHECKING:
    from rvce_server.store.job import Job

JOBS_A_FILE = 1000


@dataclass(frozen=True)
class Row:
    """`state` and what follows it are filled in once the job has ended."""

    KIND: ClassVar[str] = "job"
    job: int
    at: float
    name: str = ""
    project: str | None = None
    tags: tuple[str, ...] = ()
    queue: str | None = None
    user: str = ""
    submitted: float = 0
    state: State | None = None
    reason: str = ""
    started: float | None = None
    ended: float | None = None
    allocated: float = 0  # CPUs held, times seconds, over all tasks


def row_of(job: Job) -> Row:
    spec, tasks = job.spec, job.tasks.values()
    labels = (spec.name, spec.project, spec.tags, spec.queue, job.first.user, job.submission.at)
    if not job.final:
        return Row(job.number, time.time(), *labels)
    spans = [(task.start.at, task.ended) for task in tasks if task.start and task.ended]
    cpus = (spec.resources.cpus or 1) * (spec.resources.ranks or 1)
    return Row(
        *(job.number, time.time(), *labels, job.state, job.decisive().reason),
        started=min((began for began, _ in spans), default=None),
        ended=max(task.ended or 0 for task in tasks),
        allocated=round(cpus * sum(ended - began for began, ended in spans), 3),
    )


def add(home: Path, job: Job) -> Row:
    row = row_of(job)
    with contextlib.suppress(OSError):
        folder = durable.private_folder(home / "index")
        name = f"{job.number // JOBS_A_FILE}.{socket.gethostname()}"
        journal.append(folder / name, row, flush=False)
    return row


def thousand(home: Path, number: int) -> bytes:
    """The undecoded rows of jobs `1000 * number` to `1000 * number + 999`."""
    folder = home / "index"
    try:
        names = [name for name in os.listdir(folder) if name.startswith(f"{number}.")]
    except FileNotFoundError:
        return b""
    return b"".join((folder / name).read_bytes() for name in names)


def latest(data: bytes) -> dict[int, Row]:
    rows = sorted(journal.decode(data, [Row], "the index of jobs"), key=lambda row: row.at)
    return {row.job: row for row in rows}
