"""Finding the path that a request means: in the workspace, in a job's own folder, or elsewhere."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from rvce.core.errors import FileError, UsageError
from rvce.core.messages.browsing import Place
from rvce.core.model.ids import Id
from rvce_server.jobs.service import Jobs
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.workspace import folder


class Found(NamedTuple):
    """A place on this host."""

    path: Path
    workspace: Path | None = None  # None for a path that names its own root
    snapshot: str = ""  # the job or task whose snapshot it is in
    tasks: frozenset[str] | None = None  # `path` holds snapshots, of which these are the array's
    job: Job | None = None  # if it ran in the workspace, which others may have written since


def find(place: Place, jobs: Jobs) -> Found:
    job = jobs.open(place.job) if place.job else None
    if os.path.isabs(path := os.path.expanduser(place.path)):
        return Found(Path(path))
    if not job:
        if not (workspace := folder.resolve(place.dir)).is_dir():
            raise FileError(f"there is no workspace at {workspace}. `rvce sync` makes it.")
        return Found(workspace / path, workspace)
    id = Id.parse(place.job)
    if id.task is not None or not job.spec.tasks:
        return _in_task(job, job.task(id), path)
    return _in_array(job, Path(path))


def _in_array(job: Job, path: Path) -> Found:
    """An array with snapshots is shown as a folder of its tasks' folders."""
    workspace = Path(job.spec.workspace)
    if not job.spec.snapshot:
        return Found(workspace / path, workspace, job=job)
    tasks = {str(task.id): task for task in job.tasks.values()}
    if not path.parts:
        own = frozenset(tasks if job.has_run_folders else ())
        return Found(job.snapshots_folder, workspace, job.id, own)
    if path.parts[0] not in tasks:
        first = next(iter(tasks))
        raise UsageError(f"each task of job {job.id} has its own folder: name one, such as {first}")
    return _in_task(job, tasks[path.parts[0]], os.path.join("", *path.parts[1:]))


def _in_task(job: Job, task: Task, path: str) -> Found:
    workspace = Path(job.spec.workspace)
    if own := job.snapshot_of(task):
        return Found(own / path, workspace, str(task.id))
    if job.spec_of(task).snapshot:
        why = "is gone, or was never made" if task.state.final else "has yet to be made"
        raise FileError(
            f"the snapshot of {task.id.noun} {task.id} {why}. For the workspace, use --workspace."
        )
    return Found(workspace / path, workspace, job=job)
