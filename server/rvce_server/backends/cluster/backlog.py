"""Jobs with tasks that the scheduler cannot be given yet, and when to offer it more of them.

Such tasks wait for room under the site's limit on jobs, or for a dependency that the scheduler
cannot be told of. Their job has a mark in the home, by which an ending batch job finds it.
"""

from __future__ import annotations

import time
from pathlib import Path

from rvce.core.storage import durable
from rvce_server.backends.cluster.submissions import Submissions
from rvce_server.store.job import Job

_SOONEST, _LATEST = 3.0, 300.0  # seconds between offers, while no task is known to have left


def add(job: Job) -> None:
    (durable.private_folder(_folder(job.home)) / job.id).touch(0o600)


def remove(home: Path, number: int) -> None:
    (_folder(home) / str(number)).unlink(missing_ok=True)


def has(job: Job) -> bool:
    return (_folder(job.home) / job.id).exists()


def numbers(home: Path) -> list[int]:
    return sorted(int(name) for name in durable.names_in(_folder(home)) if name.isdigit())


def room(records: Submissions, *, hopeful: bool = False) -> int | None:
    """How many tasks to offer now; None for all. With `hopeful`, another job has just left.

    Each offer leaves a record, so they are made for a quarter of the limit or more.
    """
    if not (refusals := records.refusals()):
        return None
    last, queued = refusals[0], records.queued()
    left = last.queued - queued
    pause = min(max((last.at - refusals[-1].at) / 2, _SOONEST), _LATEST)
    worth_it = left >= min(len(records.unsent()), max(1, last.queued // 4))
    if worth_it or (hopeful and not queued) or abs(time.time() - last.at) > pause:
        return max(1, left)
    return 0


def _folder(home: Path) -> Path:
    return home / "cluster" / "backlog"
