"""A row for each job, so that filters and reports need not open every folder.

It is a cache: a round's newest row counts, and a job's last is made again from the folder. Rows
outlive `rvce job remove`. A file holds one host's rows for a thousand jobs.
"""

from __future__ import annotations

import socket
import time
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.model.status import State
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce_server.store.state import JobState

JOBS_A_FILE = 1000


class Row(Record, kind="job"):
    """A job's labels and, once it has ended, its state and times."""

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
    allocated: float = 0  # CPUs held, times seconds, over all the attempts of the round
    unheld_at: int | None = None  # while the job's events are this long, none of it is held
    attempts: int = 0  # release 1.0 wrote none of these
    waited: float | None = None  # from its build's end to its first start
    ran: float | None = None  # for how long any attempt was running
    kind: str = ""  # of its outcome


def row_of(job: JobState) -> Row:
    spec, tasks = job.spec, job.tasks.values()
    labels = (spec.name, spec.project, spec.tags, spec.queue, job.first.user, job.submission.at)
    if not job.final:
        may_be_held = spec.backend != "builtin" or any(task.held for task in tasks)
        unheld_at = None if may_be_held else job.bytes_read  # a cluster may hold a job by itself
        return Row(job.number, time.time(), *labels, unheld_at=unheld_at)
    spans, ran, until = sorted(job.spans), 0.0, 0.0
    for began, ended in spans:
        ran += max(0, ended - max(began, until))
        until = max(until, ended)
    held = (spec.of_task(i).resources.total_cpus * took for i, took in job.seconds.items())
    task, ready = job.decisive(), (job.build or job.submission).at
    return Row(
        *(job.number, time.time(), *labels, job.state, task.reason),
        started=spans[0][0] if spans else None,
        ended=job.ended,
        allocated=round(sum(held), 3),
        attempts=len(spans),
        waited=round(max(0, spans[0][0] - ready), 3) if spans else None,
        ran=round(ran, 3) if spans else None,
        kind=task.outcome.kind if task.outcome else "",
    )


def add(home: Path, row: Row) -> Row:
    with suppressed("indexing a job", OSError):
        name = f"{row.job // JOBS_A_FILE}.{socket.gethostname()}"
        journal.append(durable.private_folder(home / "index") / name, row, flush=False)
    return row


def files(home: Path) -> dict[int, list[Path]]:
    """The files of rows, by thousand: 2 stands for jobs 2000 to 2999."""
    found: dict[int, list[Path]] = {}
    for path in (home / "index").glob("*.*"):
        if (thousand := path.name.partition(".")[0]).isdecimal():
            found.setdefault(int(thousand), []).append(path)
    return found


def read(paths: list[Path]) -> list[Row]:
    """Every row in these files, oldest first."""
    rows = (row for path in paths for row in journal.read(path, [Row]))
    return sorted(rows, key=lambda row: row.at)
