"""A snapshot as an attempt starts and ends."""

from __future__ import annotations

import contextlib
import filecmp
import os
from collections.abc import Callable

from rvce.core.errors import FileError
from rvce.core.log import suppressed
from rvce.core.text import printable, some
from rvce_server.runner import shares
from rvce_server.runner.snapshots import common, inherit, inputs, layout, taking
from rvce_server.runner.snapshots.inputs import Inputs
from rvce_server.store.job import Job
from rvce_server.store.state import Task


class TaskFolder:
    """The folder that one attempt runs in."""

    def __init__(self, job: Job, task: Task) -> None:
        self._job, self._task = job, task
        self._base, self._folder = os.fsencode(job.run_folder()), job.run_folder(task)
        self._writable = taking.writable(job)
        self._inputs: Inputs | None = None
        self._laid_out_at = 0

    def prepare(self, say: Callable[[str], None]) -> None:
        job, task = self._job, self._task
        if not job.submission.spec.snapshot:
            taking.ensure(job, say)
        if not os.path.isdir(self._base):
            raise FileError(f"its snapshot has gone from {printable(self._base)}")
        listed = self._inputs = self._ready()
        if task.index is not None:
            self._lay_out()
        elif listed and task.attempt == task.first_attempt and not job.submission.from_step:
            self._refuse_if_spoilt(listed.sent.keys() & listed.files.keys())

    def finish(self) -> None:
        """Check that no shared input was written, and let an array's copies shrink to links."""
        job, task = self._job, self._task
        if self._inputs and common.is_in(job):
            with suppressed("listing what the job made", OSError):
                common.note_end(job, self._inputs)
        if self._inputs and job.spec.linked:
            others = (t for t in job.tasks.values() if t is not task and not t.state.final)
            is_last = task.index == next(reversed(job.tasks))
            if is_last or (job.only is None and not any(others)):
                self._refuse_if_written(self._inputs)
        elif self._inputs and task.index is not None:
            self._shrink(self._inputs)

    def _ready(self) -> Inputs | None:
        """The first attempt to start completes the snapshot."""
        job, listed = self._job, inputs.of(self._job)
        if not listed or listed.ready == job.round:
            return listed
        with taking.lock(job):
            listed = inputs.of(job) or listed
            if listed.ready != job.round:
                if not listed.ready:
                    inherit.bring_in(job, listed)
                if not listed.ready and common.is_in(job):
                    common.note_start(job, listed)
                self._check_share(listed)
                listed.ready = job.round
                listed.save(job)
        return listed

    def _check_share(self, listed: Inputs) -> None:
        job = self._job
        if job.spec.dependencies or any("changed under it" in text for text in job.warnings):
            return  # the jobs before it were meant to write there, or it has been told
        now = shares.fingerprints(job.spec.workspace, listed.shared)
        if changed := [
            entry for entry, then in listed.shared.items() if then and now[entry] != then
        ]:
            job.warn(f"{some(changed)} changed under it, between its snapshot and its start")

    def _lay_out(self) -> None:
        copy = layout.Copier(self._base)

        def place(path: bytes, target: bytes) -> None:
            if self._job.spec.linked and not self._writable(path):
                with contextlib.suppress(OSError):  # it may have as many links as it can
                    return os.link(self._base + b"/" + path, target)
            return copy(path, target)

        listed = list(layout.entries(self._base))
        if self._inputs and (gone := self._inputs.files.keys() - {entry.path for entry in listed}):
            raise FileError(f"{some(sorted(gone))} has gone from its snapshot")
        if not self._folder.exists():
            layout.lay_out(listed, self._folder, place)
            self._laid_out_at = self._folder.stat().st_ctime_ns
        else:
            stale = [entry for entry in listed if not entry.item or self._is_stale(entry)]
            layout.lay_over(stale, self._folder, place)

    def _is_stale(self, entry: layout.Entry) -> bool:
        """In a folder that was run in before: whether this input must be put there again."""
        job, task = self._job, self._task
        path = os.path.join(os.fsencode(self._folder), entry.path)
        if not self._inputs or entry.path not in self._inputs.files:
            return not os.path.lexists(path)
        if self._inputs.is_intact(entry.path, self._folder, is_task=True):  # it may be a link
            return not job.spec.linked
        is_retry = task.attempt > task.first_attempt
        goes_on = is_retry or (job.submission.from_step and not job.submission.prepare)
        return not goes_on and (bool(job.submission.from_step) or entry.path in self._inputs.sent)

    def _refuse_if_spoilt(self, sent: set[bytes]) -> None:
        root = os.fsencode(self._folder)
        if gone := [path for path in sent if not os.path.lexists(os.path.join(root, path))]:
            raise FileError(f"{some(sorted(gone))} has gone from its snapshot")

    def _refuse_if_written(self, listed: Inputs) -> None:
        """Only root, or a program that changes a file's mode, can write to a read-only link."""
        job = self._job
        paths = [path for path in listed.files if not self._writable(path)]
        changed = listed.changed(job.run_folder(), paths)
        if not job.spec.tasks:  # it may replace its own links; only the pool's files are shared
            changed = [path for path in changed if _is_shared(self._base + b"/" + path)]
        if changed:
            raise FileError(
                f"{some(changed)} was written, and with `snapshot = linked` other jobs or tasks "
                "have the same file. Use `snapshot = yes`, or name it in [fetch]."
            )

    def _shrink(self, listed: Inputs) -> None:
        root = os.fsencode(self._folder) + b"/"
        draft = root + b".rvce-link~"
        with contextlib.suppress(OSError):  # it only saves room
            for path, file in listed.files.items():
                if file.size and file.is_at(root + path) and self._is_unwritten(path):
                    os.link(self._base + b"/" + path, draft)
                    os.rename(draft, root + path)

    def _is_unwritten(self, path: bytes) -> bool:
        """A write may keep a file's size and time, as `cp -p` does, but not its time of change."""
        own = os.path.join(os.fsencode(self._folder), path)
        filecmp.clear_cache()
        is_old = os.lstat(own).st_ctime_ns < self._laid_out_at
        return is_old or filecmp.cmp(own, self._base + b"/" + path, shallow=False)


def _is_shared(path: bytes) -> bool:
    return os.path.lexists(path) and os.lstat(path).st_nlink > 1
