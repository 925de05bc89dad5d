"""Giving a snapshot what the jobs in its `after` made, as it starts."""

from __future__ import annotations

import os
import time
from pathlib import Path

from rvce.core.errors import NotFoundError
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync.manifest import Rows
from rvce.core.sync.rules import Selection
from rvce.core.sync.statcache import StatCache
from rvce.core.text import some
from rvce_server.runner import shares
from rvce_server.runner.snapshots import common, inputs, layout, taking
from rvce_server.runner.snapshots.inputs import Input, Inputs
from rvce_server.store import dependencies
from rvce_server.store.job import Job, workspace_clock
from rvce_server.store.state import Task
from rvce_server.store.store import Store

_TICK = 0.02  # a file's time may lag the clock by this many seconds


def bring_in(job: Job, listed: Inputs) -> None:
    """Oldest first, so that a later job's version of a file wins."""
    origin = job.submission.origin
    if after := origin.after if origin else job.spec.dependencies:
        heir = _Heir(job, listed)
        for earlier, tasks in _ancestors(job, after):
            if common.is_in(job):
                _bring_in_once(job, heir, earlier, tasks)
            else:
                heir.inherit(earlier, tasks)
        heir.warn_of_later_work()


def _bring_in_once(job: Job, heir: _Heir, earlier: Job, tasks: list[Task]) -> None:
    """Into a chain's copy, where other jobs may have gone on from it since, or be using it now."""
    if os.path.realpath(earlier.run_folder()) == os.path.realpath(job.run_folder()):
        return
    state = durable.private_folder(job.run_folder() / ".rvce")
    mark = state / f"brought-{tasks[0].id}-{len(tasks)}-{earlier.round}"
    with Lock(state / "bringing"):
        if not mark.exists():
            heir.inherit(earlier, tasks)
            mark.touch(0o600)


def _ancestors(job: Job, after: tuple[str, ...]) -> list[tuple[Job, list[Task]]]:
    store, found = Store(job.home), []
    for id in dependencies.ancestors(store, after):
        try:
            earlier = store.open(id.job)
        except NotFoundError:
            job.warn(f"job {id} has been removed, so what it made may be missing")
            continue
        same_place = os.path.realpath(earlier.spec.workspace) == os.path.realpath(
            job.spec.workspace
        )
        tasks = [t for t in earlier.tasks.values() if t.start and id.task in (None, t.index)]
        if tasks and same_place:
            found.append((earlier, tasks))
    return sorted(found, key=lambda each: max(task.ended or 0 for task in each[1]))


class _Heir:
    def __init__(self, job: Job, listed: Inputs) -> None:
        self._job, self._listed = job, listed
        self._base, self._writable = job.run_folder(), taking.writable(job)
        self._shared = set(shares.matches(job.spec.workspace, job.spec.share))
        self._later: dict[bytes, str] = {}

    def inherit(self, earlier: Job, tasks: list[Task]) -> None:
        if not earlier.spec.snapshot:
            root = os.fsencode(earlier.spec.workspace)
            return self._add(earlier, root, self._made_in_place(earlier, tasks), {})
        began = inputs.of(earlier)
        made = {task: self._made_in_snapshot(earlier, task, began) for task in tasks}
        had = began.sent if began and self._job.spec.waits else {}
        makers: dict[bytes, int] = {}
        for entry in (entry for each in made.values() for entry in each if not entry.mode):
            makers[entry.path] = makers.get(entry.path, 0) + 1
        for task, each in made.items():
            root = os.fsencode(earlier.run_folder(task))
            # Of a name that several tasks wrote, no one file is the job's.
            own = [entry for entry in each if makers.get(entry.path, 0) < 2]
            self._add(earlier, root, own, had)
            if task.index is not None:
                link = layout.Entry(b"results/%s" % str(task.id).encode(), link=root)
                self._add(earlier, root, [layout.Entry(b"results", mode=0o755), link], {})
        return None

    def _made_in_snapshot(
        self, earlier: Job, task: Task, began: Inputs | None
    ) -> list[layout.Entry]:
        folder = earlier.run_folder(task)
        if not folder.is_dir():
            self._job.warn(f"the snapshot of {task.id} has gone, and what it made is missing")
            return []
        if (known := inputs.made_by(earlier)) is not None:
            return self._made_in_chain(earlier, known)
        since, shared = task.start.at - _TICK if task.start else 0, set(earlier.spec.share)

        def is_new(entry: layout.Entry) -> bool:
            if entry.item and began:
                return not began.is_intact(entry.path, folder, is_task=task.index is not None)
            return bool(entry.mode) or os.lstat(folder / os.fsdecode(entry.path)).st_mtime >= since

        own = self._shared | set(shares.matches(str(folder), shared))
        found = layout.entries(os.fsencode(folder), wanted=lambda path, _: path not in own)
        return [entry for entry in found if is_new(entry)]

    def _made_in_chain(self, earlier: Job, known: dict[bytes, Input]) -> list[layout.Entry]:
        root = os.fsencode(earlier.run_folder())
        intact = {path for path, file in known.items() if file.is_at(root + b"/" + path)}
        self._later = {path: id for path, id in self._later.items() if path not in intact}
        changed = (path for path in known.keys() - intact if os.path.lexists(root + b"/" + path))
        self._later |= dict.fromkeys(changed, earlier.id)
        return [entry for entry in layout.entries(root) if entry.mode or entry.path in intact]

    def _made_in_place(self, earlier: Job, tasks: list[Task]) -> list[layout.Entry]:
        """What changed in the workspace while it ran, and was not put there by a sync."""
        workspace, root = earlier.spec.workspace, os.fsencode(earlier.spec.workspace)
        skew = workspace_clock(workspace) / 1e9 - time.time()
        skew = skew if abs(skew) > 1 else 0  # a file server has its own clock
        # A retry goes on from what the attempts before it wrote.
        starts = (t.start.at if t.start and t.attempt == 1 else earlier.first.at for t in tasks)
        began = min(starts) + skew - _TICK
        ended = max(task.ended or 0 for task in tasks) + skew + _TICK
        made: list[layout.Entry] = []
        later: list[layout.Entry] = []
        with StatCache(Path(workspace, ".rvce", "sync")) as stats:
            for entry in layout.entries(root, wanted=lambda path, _: path not in self._shared):
                status = os.lstat(os.path.join(root, entry.path))
                digest = stats.lookup(entry.path, status)
                if entry.mode or status.st_ctime < began:
                    made += [entry] * bool(entry.mode)
                elif not (digest and stats.was_placed(entry.path, digest)):
                    (made if status.st_ctime <= ended else later).append(entry)
        for entry in made:
            self._later.pop(entry.path, None)
        for entry in later:
            have = self._listed.files.get(entry.path)
            if entry.item and not (have and have.modified == entry.item.stat().st_mtime_ns):
                self._later[entry.path] = earlier.id
        return made

    def warn_of_later_work(self) -> None:
        if self._later:
            self._job.warn(
                f"{some(sorted(self._later))} changed after job "
                f"{max(self._later.values(), key=int)} ended, and so was not brought in"
            )

    def _add(self, earlier: Job, root: bytes, made: list[layout.Entry], had: Rows) -> None:
        """A file that was sent for this job stands, unless it is a result too.

        In a chain it also gives way to what an earlier job made of the very file that it `had`.
        """
        job, sent, copy = self._job, self._listed.sent, layout.Copier(root)
        is_result = Selection((*job.spec.fetch, *earlier.spec.fetch)).covers
        made = [
            e
            for e in made
            if e.mode or sent.get(e.path) in (None, had.get(e.path)) or is_result(e.path)
        ]

        def place(path: bytes, target: bytes) -> None:
            copy(path, target)
            if job.spec.linked and not self._writable(path):
                layout.make_read_only(target)
            self._listed.files[path] = Input.of(os.lstat(target), inherited=True)

        layout.lay_over(made, self._base, place)
