"""The results that a fetch has left at the far end, by choice."""

from __future__ import annotations

import os
import shlex
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from rvce.core.storage import journal
from rvce.core.storage.records import Frozen, Record
from rvce_server.store.job import Job


class LeftFile(Frozen):
    """A file as its job left it. Its `path` is absolute."""

    path: str
    size: int
    modified: int
    fetched: bool = False  # since, by its name

    def is_there(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == (self.size, self.modified)


class _Left(Record, kind="left"):
    files: tuple[LeftFile, ...] = ()


def read(job: Job, rounds_ago: int = 0) -> dict[bytes, LeftFile]:
    files = (journal.first(_path(job, rounds_ago), _Left) or _Left()).files
    return {os.fsencode(file.path): file for file in files}


def record(job: Job, files: dict[bytes, os.stat_result], end: float) -> None:
    """Add those that are not yet listed. One that has changed since the `end` is not the job's."""
    new = {
        path: LeftFile(
            os.fsdecode(path), it.st_size if it.st_ctime_ns <= end else -1, it.st_mtime_ns
        )
        for path, it in files.items()
    }
    for rounds_ago in range(1, job.round):  # a rerun of some tasks leaves the others' files alone
        for path, it in read(job, rounds_ago).items():
            if it.fetched and new.get(path) == replace(it, fetched=False):
                new[path] = it
    journal.rewrite(_path(job), _Left(tuple({**new, **read(job)}.values())))


def note_fetched(job: Job, paths: Container[bytes]) -> None:
    files = read(job)
    if any(path in paths for path in files):
        noted = (replace(it, fetched=it.fetched or path in paths) for path, it in files.items())
        journal.rewrite(_path(job), _Left(tuple(noted)))


def remaining(job: Job) -> list[str]:
    """The words for `rvce fetch`, for each that has never been fetched and is still there."""
    files = read(job).values()
    return [fetch_words(job, it.path) for it in files if not it.fetched and it.is_there()]


def fetch_words(job: Job, path: str) -> str:
    """The job or task whose folder has this file, and its name there."""
    workspace = os.path.realpath(job.spec.workspace)
    runs = os.path.realpath(job.snapshots_folder) + "/"
    if path.startswith(runs):
        id, _, name = path[len(runs) :].partition("/")
        id = job.id if id.endswith("-chain") else id
    else:
        id, name = job.id, os.path.relpath(path, workspace)
    return f"{id} {shlex.quote(name)}"


def _path(job: Job, rounds_ago: int = 0) -> Path:
    return job.folder / f"left-{job.round - rounds_ago}"
