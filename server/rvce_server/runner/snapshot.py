"""A job's own copy of the workspace, in `.rvce/runs/<id>`.

It is taken after the build. An array's tasks copy from it as they start, so a queued task costs no
room. A copy is made under another name and then renamed, so one that exists is whole.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path

from rvce.core import durable
from rvce.core.spec import PathRule
from rvce.core.status import State
from rvce.core.sync import rules
from rvce_server.store.job import Job
from rvce_server.store.ledger import Task


def take(job: Job) -> None:
    """A rerun starts afresh, except with `--from-step`, which needs what earlier steps wrote."""
    workspace, base = Path(job.spec.workspace), job.run_folder()
    shared = _matches(workspace, [PathRule(path) for path in job.spec.share])
    results = _matches(workspace, [rule for rule in job.spec.fetch if not rule.exclude])
    tasks = [task for task in job.tasks.values() if task.state is State.BUILDING]
    earlier = [job.run_folder(task) for task in tasks] if job.round > 1 else []
    for folder in filter(Path.exists, earlier):
        if job.submission.from_step:
            _copy(workspace, folder, shared, results)
        else:
            remove(folder)
    if job.spec.tasks or job.round == 1:
        remove(base)
    _copy_whole(workspace, base, shared, results)
    if job.round == 1 and job.spec.tasks:  # another home may have used these numbers here
        for stale in base.parent.glob(f"{job.id}_*"):
            remove(stale)


def copy_for(job: Job, task: Task) -> None:
    _copy_whole(job.run_folder(), job.run_folder(task), set(), set())


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # it has read-only folders
        os.chmod(folder, 0o700)
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)


def _matches(workspace: Path, entries: list[PathRule]) -> set[str]:
    root = os.fsencode(workspace)
    found = (os.fsdecode(path) for rule in entries for path in rules.expand(root, rule))
    return {str(workspace / path) for path in found}


def _copy_whole(source: Path, target: Path, shared: set[str], results: set[str]) -> None:
    if not target.exists():
        draft = durable.private_folder(target.parent) / f".{target.name}"
        remove(draft)
        _copy(source, draft, shared, results)
        os.rename(draft, target)


def _copy(source: Path, target: Path, shared: set[str], results: set[str]) -> None:
    """A folder that `[fetch]` names arrives empty, since the job may expect to find it."""
    target.mkdir(exist_ok=True)
    for entry in list(os.scandir(source)):
        if entry.name != ".rvce":
            with contextlib.suppress(FileNotFoundError):  # another job removed it just now
                _copy_entry(entry, target / entry.name, shared, results)


def _copy_entry(entry: os.DirEntry[str], copy: Path, shared: set[str], results: set[str]) -> None:
    if entry.path in shared or (entry.is_symlink() and entry.path not in results):
        if copy.is_symlink() or not copy.is_dir():
            copy.unlink(missing_ok=True)
            copy.symlink_to(entry.path if entry.path in shared else os.readlink(entry.path))
    elif entry.is_dir(follow_symlinks=False):
        if copy.is_symlink() or copy.is_file():
            copy.unlink()
        if entry.path in results:
            copy.mkdir(exist_ok=True)
        else:
            _copy(Path(entry.path), copy, shared, results)
            copy.chmod(stat.S_IMODE(entry.stat().st_mode) | stat.S_IRWXU)
    elif entry.is_file() and entry.path not in results:
        copy.unlink(missing_ok=True)
        shutil.copy2(entry.path, copy)
