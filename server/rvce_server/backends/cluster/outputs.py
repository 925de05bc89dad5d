"""Results that NFS shows late: the node lists them before its exit record, and a fetch waits."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import time
from collections.abc import Iterator

from rvce.core.log import suppressed
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.sync import rules
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_log = logging.getLogger(__name__)

_MOST_FILES = 10_000
_LATEST = 75.0  # seconds after the end; NFS keeps what it knows of a folder for up to 60


class _Outputs(Record, kind="outputs"):
    files: tuple[tuple[str, int, int], ...] = ()  # path, size, time of change in ns


def record(job: Job, task: Task) -> None:
    if job.spec.fetch:
        files = tuple(itertools.islice(_files(job, task), _MOST_FILES))
        journal.rewrite(job.attempt_folder(task) / "outputs", _Outputs(files), flush=False)


def wait(job: Job) -> None:
    for task in job.tasks.values():
        left = min(_LATEST, (task.ended or 0) + _LATEST - time.time())
        if left <= 0 or not task.start:
            continue
        deadline, root = time.monotonic() + left, job.run_folder(task)
        for outputs in journal.read(job.attempt_folder(task) / "outputs", [_Outputs]):
            for name, size, changed in outputs.files:
                while not _has_arrived(f"{root}/{name}", size, changed):
                    if time.monotonic() > deadline:
                        _log.debug("job %s: %s has not shown up whole", job.id, name)
                        break
                    time.sleep(0.25)


def _files(job: Job, task: Task) -> Iterator[tuple[str, int, int]]:
    root = os.fsencode(job.run_folder(task))
    wanted = rules.Selection(job.spec.fetch)
    matches = (m for rule in job.spec.fetch if not rule.exclude for m in rules.expand(root, rule))
    for match in matches:
        for path in _walk(os.path.join(root, match)):
            name = os.path.relpath(path, root)
            with suppressed("listing a result", OSError):
                status = os.stat(path)
                if not wanted.excludes(name):
                    yield os.fsdecode(name), status.st_size, status.st_mtime_ns


def _walk(path: bytes) -> Iterator[bytes]:
    if os.path.isfile(path):
        yield path
    for folder, folders, files in os.walk(path):
        folders[:] = itertools.filterfalse(rules.ALWAYS_SKIPPED, folders)
        yield from (os.path.join(folder, name) for name in files)


def _has_arrived(path: str, size: int, changed: int) -> bool:
    """Whether this host sees all of a file. Opening it, or its folder, makes NFS ask afresh."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        with contextlib.suppress(OSError):
            os.listdir(os.path.dirname(path))
        return False
    except OSError:
        return True  # the fetch will say what is wrong with it
    status = os.fstat(descriptor)
    os.close(descriptor)
    return (status.st_mtime_ns, status.st_size) >= (changed, size)
