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

from rvce.core.model.spec import PathRule
from rvce.core.model.status import State
from rvce.core.storage import durable
from rvce.core.sync import rules
from rvce_server.store.job import Job
from rvce_server.store.state import Task


def take(job: Job) -> None:
    """A rerun starts afresh, except with `--from-step`, which needs what earlier steps wrote."""
    workspace, base = Path(job.spec.workspace), job.run_folder()
    shared = _matches(workspace, [PathRule(path) for path in job.spec.share])
    results = _matches(workspace, [rule for rule in job.spec.fetch if not rule.exclude])
    source = _Source(workspace, shared, results)
    if job.round == 1:  # another home may have used this number here, and left results
        aside = workspace / ".rvce" / "displaced" / f"runs-{os.urandom(4).hex()}"
        for stale in filter(Path.exists, (base, *base.parent.glob(f"{job.id}_*"))):
            stale.rename(durable.private_folder(aside) / stale.name)
    else:
        again = (job.run_folder(t) for t in job.tasks.values() if t.state is State.BUILDING)
        for folder in filter(Path.exists, again):
            if job.submission.from_step:
                source.copy_over(workspace, folder)
            else:
                remove(folder)
        if job.spec.tasks:
            remove(base)
    source.copy_if_missing(base)


def copy_for(job: Job, task: Task) -> None:
    _Source(job.run_folder(), set(), set()).copy_if_missing(job.run_folder(task))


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


class _Source:
    def __init__(self, root: Path, shared: set[str], results: set[str]) -> None:
        self._root, self._shared, self._results = root, shared, results

    def copy_if_missing(self, target: Path) -> None:
        if not target.exists():
            draft = durable.private_folder(target.parent) / f".{target.name}"
            remove(draft)
            self.copy_over(self._root, draft)
            os.rename(draft, target)

    def copy_over(self, folder: Path, target: Path) -> None:
        target.mkdir(exist_ok=True)
        for entry in list(os.scandir(folder)):
            if entry.name != ".rvce":
                with contextlib.suppress(FileNotFoundError):  # another job removed it just now
                    self._copy(entry, target / entry.name)

    def _copy(self, entry: os.DirEntry[str], copy: Path) -> None:
        """A folder that `[fetch]` names arrives empty, since the job may expect to find it."""
        is_result = entry.path in self._results
        if entry.path in self._shared or (entry.is_symlink() and not is_result):
            if copy.is_symlink() or not copy.is_dir():
                copy.unlink(missing_ok=True)
                copy.symlink_to(self._link_for(entry.path))
        elif entry.is_dir(follow_symlinks=False):
            if copy.is_symlink() or copy.is_file():
                copy.unlink()
            copy.mkdir(exist_ok=True)
            if not is_result:
                self.copy_over(Path(entry.path), copy)
                copy.chmod(stat.S_IMODE(entry.stat().st_mode) | stat.S_IRWXU)
        elif entry.is_file() and not is_result:
            copy.unlink(missing_ok=True)
            shutil.copy2(entry.path, copy)

    def _link_for(self, path: str) -> str:
        """The copy lies deeper, so a relative link that leaves the workspace must be rewritten."""
        if path in self._shared:
            return path
        text = os.readlink(path)
        reached = os.path.join(os.path.dirname(path), text)
        return text if Path(os.path.normpath(reached)).is_relative_to(self._root) else reached
