"""The results that a fetch has left at the far end, by choice."""

from __future__ import annotations

import os
from pathlib import Path

from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce_server.store.job import Job


class _Left(Record, kind="left"):
    """Each file's absolute path, size and time of change."""

    files: tuple[tuple[str, int, int], ...] = ()


def record(job: Job, files: dict[bytes, os.stat_result]) -> None:
    rows = tuple((os.fsdecode(path), it.st_size, it.st_mtime_ns) for path, it in files.items())
    journal.rewrite(_path(job), _Left(rows))


def remaining(job: Job) -> list[str]:
    """Those that are still there, by their names in the workspace."""
    top = os.path.realpath(job.spec.workspace)
    return [os.path.relpath(path, top) for path, is_own in _each(job) if is_own]


def replaced(job: Job) -> set[bytes]:
    """The absolute paths of those that are no longer as the job left them."""
    return {os.fsencode(path) for path, is_own in _each(job) if not is_own}


def _each(job: Job) -> list[tuple[str, bool]]:
    files = (journal.first(_path(job), _Left) or _Left()).files
    return [(path, _looks(path) == (size, modified)) for path, size, modified in files]


def _looks(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _path(job: Job) -> Path:
    return job.folder / f"left-{job.round}"
