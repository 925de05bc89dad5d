"""The list of an attempt's results, made as it ends. By it a fetch knows which are still those."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Callable, Iterator

from rvce.core.log import suppressed
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest, rules
from rvce_server.store.job import Job, workspace_clock
from rvce_server.store.state import Task

_MOST_FILES = 100_000
GRACE = 2  # seconds after its end in which a job with no list of results may still have written


class Outputs(Record, kind="outputs"):
    """Each file's path, size and time of change. A path is absolute if a link led outside."""

    files: tuple[tuple[str, int, int], ...] = ()
    older: tuple[int, ...] = ()  # the places in `files` of those that the job left alone
    clock: int | None = None  # the workspace's, as the attempt ended


def record(job: Job, task: Task, attempt: int, most: int = _MOST_FILES) -> None:
    if not job.spec.fetch:
        return
    with suppressed("listing the results", OSError):
        found = list(itertools.islice(_files(job, task), most))
        outputs = Outputs(
            tuple((name, status.st_size, status.st_mtime_ns) for name, status in found),
            tuple(n for n, (_, it) in enumerate(found) if it.st_ctime_ns <= began(job)),
            workspace_clock(job.spec.workspace),
        )
        journal.rewrite(job.attempt_folder(task, attempt) / "outputs", outputs, flush=False)


def of(job: Job, task: Task) -> Outputs | None:
    return journal.first(job.attempt_folder(task) / "outputs", Outputs)


def began(job: Job) -> int:
    """The workspace's clock when the job's work began.

    What a rerun kept, and what the build made, is older than the attempt and still its own.
    """
    kept = job.submission.from_step or (job.round > 1 and job.spec.tasks)
    return (job.first if kept else job.submission).clock or 0


def ended(job: Job, on_disk: Callable[[float], float] = lambda at: at * 10**9) -> float:
    """The workspace's clock when the job ended. If it was not read, `on_disk` works it out."""
    listed = of(job, max(job.tasks.values(), key=lambda task: task.ended or 0))
    return (listed and listed.clock) or on_disk(job.ended + GRACE)


def name_of(path: bytes, root: bytes) -> str:
    return os.fsdecode(path[len(root) + 1 :] if manifest.within(path, root) else path)


def _files(job: Job, task: Task) -> Iterator[tuple[str, os.stat_result]]:
    root = os.path.realpath(os.fsencode(job.run_folder(task)))
    excluded = rules.Selection(job.spec.fetch).excludes
    matches = (m for rule in job.spec.fetch if not rule.exclude for m in rules.expand(root, rule))
    pending = [(match, os.path.realpath(os.path.join(root, match))) for match in matches]
    while pending:
        name, path = pending.pop()
        with suppressed("listing a result", OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                leaves = itertools.filterfalse(rules.ALWAYS_SKIPPED, os.listdir(path))
                below = ((manifest.join(name, leaf), path + b"/" + leaf) for leaf in leaves)
                pending += (each for each in below if not excluded(each[0]))
            elif stat.S_ISREG(status.st_mode) and not excluded(name):
                yield name_of(path, root), status
