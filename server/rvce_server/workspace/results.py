"""Gathering what a fetch brings back, and only what is really that job's."""

from __future__ import annotations

import os
import time
from math import inf
from pathlib import Path
from typing import NamedTuple

from rvce.core.messages.run import ARCHIVE, FetchNotes, RunRequest
from rvce.core.model.ids import Id
from rvce.core.model.spec import PathRule
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import journal
from rvce.core.sync import manifest
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Scanner, Source
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce_server.jobs.service import Jobs
from rvce_server.runner import outputs
from rvce_server.store import leases
from rvce_server.store.job import Job
from rvce_server.store.leases import Rival
from rvce_server.store.state import Task

_SECOND = 10**9


class Place(NamedTuple):
    """A folder in which some of a job's tasks ran."""

    tasks: list[Task]
    root: bytes
    prefix: bytes  # where its results arrive
    is_snapshot: bool


class Successor(NamedTuple):
    id: str
    started: float
    after: bool


class Damage(NamedTuple):
    """What has become of the results in one place since the job or task `id` ended."""

    id: object
    later: Successor | None
    foreign: list[bytes]  # written since, and so left out
    lost: list[str]  # those of them that the job had made
    gone: list[str]


class Results:
    """The files for one fetch. With no job, they are the workspace's as it is."""

    _scanner = Scanner

    def __init__(
        self,
        state: TreeState,
        jobs: Jobs,
        request: RunRequest,
        id: str,
        fetch: tuple[PathRule, ...],
    ) -> None:
        self._state, self._jobs, self._request = state, jobs, request
        self._id, self._kind, self._rules = id, request.fetch, fetch
        self._job = jobs.current(id) if id else None
        # Asked before any scan: a job that ends during one may have written more.
        self._unfinished = bool(id) and not jobs.status(id).state.final
        self._source = Source(state.root)
        self._lost: list[str] = []
        self._apart = False

    def scan(self) -> Source:
        source = self._source = Source(self._state.root, True, restless=self._source.restless)
        self._lost, job = [], self._job
        excluded = Selection(self._rules).excludes
        with self._state.stats as stats:
            stats.provisional = self._unfinished if job else self._is_in_use()
            scanner = self._scanner(source, stats, lambda *_: lambda name, _: excluded(name))
            if not job:
                scanner.add(self._rules)
            elif self._kind == FetchKind.ARCHIVE:
                prefix = self._prefix(Id.parse(self._id)) + f"/{ARCHIVE}".encode()
                scanner.add(self._archive(), prefix=prefix)
            elif self._kind == FetchKind.RESULTS and job.is_marked("replaced"):
                source.notes.append(f"{self._name(job.id)} was replaced, so it has no results")
            else:
                self._scan_job(scanner, job)
        return source

    def conclude(self) -> bool:
        """They have been sent. Returns whether that was all of them."""
        return not self._source.unsteady

    def notes(self) -> FetchNotes:
        """About the last scan."""
        job, source = self._job, self._source
        others = job and not (
            self._covers(job)
            and os.path.realpath(os.fsencode(job.spec.workspace)) == self._state.root
        )
        return FetchNotes(
            tuple(source.missing[:100]),
            tuple(source.notes[:20]),
            self._unfinished,
            partial=bool(others) and self._kind == FetchKind.RESULTS,
            lost="; ".join(self._lost[:5])
            + f"; and {len(self._lost) - 5:,} more" * (len(self._lost) > 5),
            apart=self._apart,
            holes=tuple(
                (path, hole)
                for path, status in source.large.items()
                if (hole := status.st_size - 512 * status.st_blocks) > 1 << 24
            )[:100],
        )

    def _is_in_use(self) -> bool:
        store = self._jobs.store
        ids = (
            store.find(it.token) for it in leases.read(store.home, os.fsdecode(self._state.root))
        )
        return any(id and store.has(int(id)) and not store.open(id).final for id in ids)

    def _covers(self, job: Job) -> bool:
        """Whether the fetch asks for all of the job's own results, or leaves some by choice."""
        if self._request.chosen:
            return True
        asked, own = set(self._rules), set(job.spec.fetch)
        return not own or (asked >= own and not any(rule.exclude for rule in asked - own))

    def _name(self, id: object) -> str:
        return f"job {self._request.label}{id}"

    def _prefix(self, id: Id) -> bytes:
        self._apart = True
        name = self._request.into.replace("{}", str(id.job))
        return f"results/{name}{'' if id.task is None else f'_{id.task}'}".encode()

    def _archive(self) -> list[PathRule]:
        from rvce_server.jobs.manage import history

        paths = history.archive(self._jobs, self._id).items()
        return [PathRule(str(path), name, optional=True, literal=True) for name, path in paths]

    def _scan_job(self, scanner: Scanner, job: Job) -> None:
        if job.final:
            self._jobs.backend(job.spec.backend).await_results(job)
        places = self._places(job)
        for place in places:
            scanner.add(self._rules, place.root, place.prefix)
        if self._kind != FetchKind.RESULTS:
            return
        files: dict[bytes, list[bytes]] = {place.prefix: [] for place in places}
        for path, row in self._source.rows.items():
            top = b"/".join(path.split(b"/", 2)[:2])
            if manifest.is_file(row):
                files[top if top in files else b""].append(path)
        listed = {task: outputs.of(job, task) for task in map(_last, places) if task.state.final}
        clock = max((it.clock or 0 for it in listed.values() if it), default=0)
        ended = job.ended
        for place in places if not self._unfinished else ():
            self._keep_own(job, place, files[place.prefix], listed.get(_last(place)), clock, ended)
        self._tell_inputs_apart(job, places, files)

    def _places(self, job: Job) -> list[Place]:
        places, in_place = [], []
        for task in job.tasks_of(Id.parse(self._id)):
            if folder := job.snapshot_of(task):
                places.append(self._in_snapshot(task, folder))
            elif not job.spec_of(task).snapshot:
                in_place.append(task)
            elif task.start:
                self._lost.append(
                    f"the snapshot of {self._name(task.id)} has gone from the far end"
                    + ", or was never made" * (not task.steps)
                )
        if in_place and not (job.spec.snapshot and job.is_marked("fetched", rounds_ago=1)):
            places.append(self._in_workspace(job, in_place))
        return places

    def _in_snapshot(self, task: Task, folder: Path) -> Place:
        return Place([task], os.path.realpath(os.fsencode(folder)), self._prefix(task.id), True)

    def _in_workspace(self, job: Job, tasks: list[Task]) -> Place:
        prefix = self._prefix(Id(job.number)) if self._request.apart else b""
        return Place(tasks, os.path.realpath(os.fsencode(job.spec.workspace)), prefix, False)

    def _keep_own(
        self,
        job: Job,
        place: Place,
        paths: list[bytes],
        listed: outputs.Outputs | None,
        clock: int,
        ended: float,
    ) -> None:
        """Leave out what has been written since the job ended, and say what of its own is lost."""
        later = None if place.is_snapshot else self._successor(job, place)
        files = {name: (size, modified) for name, size, modified in listed.files} if listed else {}
        made = files.keys() - {listed.files[n][0] for n in listed.older} if listed else set()
        exact = bool(listed and listed.clock and job.final)
        latest = min(ended + outputs.GRACE, later.started if later else inf)
        cutoff = clock if exact else self._on_disk(latest)
        overlap = self._on_disk(later.started) if later and later.started < ended else inf
        foreign, lost = [], []
        for path in paths:
            name = outputs.name_of(self._source.locate(path), place.root)
            size, modified, changed = self._state.stats.last_seen(self._source.key(path))
            as_left = name in files and _agree(files[name], size, modified, cutoff)
            # A copy of the workspace has new times of change, so alone they prove nothing.
            touched = changed if exact or later else modified
            if changed >= overlap or (not as_left and touched >= cutoff + (name not in files)):
                foreign.append(path)
                lost += [name] * (name in made or not exact)
                del self._source.rows[path]
        own = (name for name in made if not (job.spec.tasks and os.path.isabs(name)))
        wanted = self._covers(job)
        root = os.fsdecode(place.root)
        gone = sorted(
            name for name in own if wanted and not os.path.lexists(os.path.join(root, name))
        )
        id = _last(place).id if place.is_snapshot else job.id
        self._report(Damage(id, later, foreign, lost, gone))

    def _report(self, damage: Damage) -> None:
        id, later, foreign, lost, gone = damage
        if foreign or gone:
            from rvce_server.workspace.conflicts import of_results

            name, in_turn = (self._name(later.id), later.after) if later else ("", False)
            notes, losses = of_results(self._name(id), name, in_turn, foreign, lost, gone)
            self._source.notes += notes
            self._lost += losses

    def _successor(self, job: Job, place: Place) -> Successor | None:
        """The first job to have started since this one, of those let in to write its results."""
        since = min((task.start.at for task in place.tasks if task.start), default=0)
        store, found = self._jobs.store, []
        for rival in journal.read(job.folder / "rivals", [Rival]):
            id = store.find(rival.token)
            if id and not store.has(int(id)):  # only its number tells when it ran
                found += [Successor(id, inf, rival.after)] * (int(id) > job.number)
            elif id and (started := self._jobs.status(id).started or 0) > since:
                found.append(Successor(id, started, rival.after))
        return min(found, key=lambda each: each.started, default=None)

    def _on_disk(self, at: float) -> float:
        """A time by the workspace's clock, in nanoseconds, since a file server has its own."""
        skew = self._state.stats.clock().st_mtime - time.time()
        return (at + (skew if abs(skew) > 1 else 0)) * _SECOND

    def _tell_inputs_apart(
        self, job: Job, places: list[Place], files: dict[bytes, list[bytes]]
    ) -> None:
        if snapshots := [(p.tasks[0], p.root, files[p.prefix]) for p in places if p.is_snapshot]:
            from rvce_server.runner.snapshots import inputs

            idle = inputs.leave_out(job, self._source, self._rules, snapshots)
            if idle and not self._unfinished:
                self._idle(idle)
        for place in places:
            if not place.is_snapshot:
                ran = job.builder or any(task.start for task in place.tasks)
                self._mark_untouched(job, files[place.prefix], outputs.began(job) if ran else inf)

    def _mark_untouched(self, job: Job, paths: list[bytes], began: float) -> None:
        """What the job left alone must not replace what the near end has made of it since."""
        source, stale = self._source, []
        sent = [table.rows for table in self._state.receivers()]
        for path in filter(source.rows.__contains__, paths):
            key, row = source.key(path), source.rows[path]
            _, modified, changed = self._state.stats.last_seen(key)
            as_sent = any(manifest.same_content(row, rows.get(key)) for rows in sent)
            if changed < began or (modified <= began and as_sent):
                source.rows[path] = manifest.yielding(row)
            stale += [path] * (modified < began)
        self._stale(stale)

    def _stale(self, paths: list[bytes]) -> None:
        if paths:
            self._source.notes.append(
                f"older than {self._name(self._id)}, so not made by it: {some(paths)}"
            )

    def _idle(self, tasks: list[str]) -> None:
        self._source.notes.append(f"all that [fetch] matches in job {some(tasks)} is its own input")


def _last(place: Place) -> Task:
    return max(place.tasks, key=lambda task: task.ended or 0)


def _agree(listed: tuple[int, int], size: int, modified: int, ended: float) -> bool:
    """Whether a file is as it was listed. A backup may have rounded its time to the second."""
    rounded = modified < ended and abs(modified - listed[1]) < _SECOND
    return size == listed[0] and (modified == listed[1] or rounded)
