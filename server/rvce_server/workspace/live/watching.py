"""Looking at a running job's results, and keeping the manifest of those that have been taken."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path
from typing import BinaryIO

from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.model.ids import Id
from rvce.core.model.spec import PathRule
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import durable
from rvce.core.sync import content, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.live import growth
from rvce.core.sync.live.growth import Growth
from rvce.core.sync.manifest import Rows
from rvce.core.sync.scan import Source, is_steady
from rvce.core.sync.statcache import StatCache
from rvce_server.runner import outputs
from rvce_server.store.job import Job
from rvce_server.workspace.choosing.listing import Files, Listing
from rvce_server.workspace.live.settling import Look, Settling, pause_after_look
from rvce_server.workspace.results import Place


class Watched(Listing):
    """The files that may come now: a running task's `live` ones, and all of a task that ended."""

    _listed: frozenset[tuple[Id, int]] = frozenset()

    @property
    def is_apart(self) -> bool:
        return self._apart

    def look(self, live: tuple[PathRule, ...], source: Source) -> tuple[Files, Files]:
        """Those that may change, and those of the tasks that have ended since the last look."""
        job = self._jobs.open(self._id)
        running: Files = {}
        ended: Files = {}
        only_made, listed = self._kind == FetchKind.RESULTS, set(self._listed)
        for place in self._begun(job):
            task = place.tasks[0]
            if place.is_snapshot and task.state.final:
                ended.update(self.in_place(source, self._rules, job, place, only_made))
                listed.add((task.id, task.attempt))
            elif live:
                running.update(self.in_place(source, live, job, place, only_made))
        self._listed = frozenset(listed)
        if not job.spec.snapshot and (job := self._jobs.open(self._id)).final:
            end = outputs.ended(job, self._on_disk)  # another job may have the workspace by now
            running = {path: it for path, it in running.items() if it.st_ctime_ns <= end}
        return running, ended

    def _deciding(self) -> tuple[PathRule, ...]:
        return self._rules

    def _written_at(self, status: os.stat_result) -> int:
        """An input that was only moved or linked must not replace the user's newer copy."""
        return status.st_mtime_ns

    def _begun(self, job: Job) -> list[Place]:
        """A task's snapshot is whole, and its own, once it has a step."""
        tasks = job.tasks_of(Id.parse(self._id))
        begun = [task for task in tasks if task.steps and task.round == job.round]
        if not job.spec.snapshot:
            return [self._in_workspace(job, begun)] if begun else []
        return [
            self._in_snapshot(task, job.run_folder(task))
            for task in begun
            if (task.id, task.attempt) not in self._listed
        ]


class Taken:
    """The files as they are offered. The rows start as the agreed manifest, and only gain.

    A large file that might not last as long as its transfer is first copied into `copies`.
    """

    def __init__(
        self, watched: Watched, live: tuple[PathRule, ...], stats: StatCache, start: Source
    ) -> None:
        self._watched, self._live, self._stats, self._source = watched, live, stats, start
        self.settling = Settling()
        self.copies: Path | None = None
        self._seen = Source(start.root)
        self._ended: Files = {}
        self._hashes: dict[bytes, bytes] = {}  # of a growing file's blocks
        self._rewritten: dict[bytes, bytes] = {}  # the rows that a file is known not to extend
        self._began = self.look_at = time.monotonic()

    def source(self) -> Source:
        """For one sync, which later takings do not disturb."""
        it = self._source
        return Source(
            *(it.root, True, dict(it.rows), dict(it.elsewhere), self._seen.plain, dict(it.large)),
            held=dict(it.held),
        )

    def look(self) -> None:
        began, seen = time.monotonic(), Source(self._source.root)
        with suppressed("looking for results", OSError, RvceError):  # the last fetch will say
            running, ended = self._watched.look(self._live, seen)
            self._ended.update(ended)
            self._seen.rows.update(seen.rows)
            self._seen.plain |= seen.plain
            self._seen.elsewhere.update((path, seen.key(path)) for path in (*running, *ended))
            looks = {path: _look(status) for path, status in {**running, **self._ended}.items()}
            self.settling.see(looks, time.monotonic(), set(self._ended))
            self._ended = {p: self._ended[p] for p in self._ended.keys() & self.settling.changed()}
        now = time.monotonic()
        self.look_at = now + pause_after_look(len(seen.rows), now - began, now - self._began)

    def grown(self) -> dict[bytes, int]:
        """The files that may only have grown since they were taken, and by how much."""
        rows = self._source.rows
        sizes = {
            path: look.size - manifest.size_of(rows[path])
            for path, look in self.settling.changed().items()
            if manifest.is_file(rows.get(path)) and self._rewritten.get(path) != rows[path]
            if not manifest.yields(rows[path])
        }
        return {path: size for path, size in sizes.items() if size > 0}

    def take_growth(self, path: bytes, most: int) -> tuple[Source, int] | None:
        """The file with up to `most` more bytes, and where they start. None if it was rewritten."""
        old, key, known = self._source.rows[path], self._seen.key(path), self._hashes.get(path, b"")
        seen = self.settling.changed()[path]
        with suppressed("reading a result", OSError), self._open(path) as file:
            status = os.fstat(descriptor := file.fileno())
            before = Growth.of(descriptor, manifest.size_of(old), known)
            tail = content.read_at(descriptor, before.size, min(most, seen.size - before.size))
            is_same = before.digest == manifest.tail_of(old)
            if tail and is_same and growth.has_same_head(descriptor, known):
                after = before.plus(tail)
                row = manifest.entry(manifest.mode_of(old), after.size, after.digest)
                self._put(path, key, row, status)
                self._hashes[path] = after.hashes
                if after.size == seen.size:
                    self.settling.sent(path, seen)
                rows, large, plain = {path: row}, {path: status}, self._seen.plain
                return Source(self._source.root, True, rows, {path: key}, plain, large), before.size
        self._rewritten[path] = old
        return None

    def take(self, paths: dict[bytes, Look]) -> list[bytes]:
        """Put these in the manifest as they are now. Returns those whose rows have changed."""
        before = {path: self._source.rows.get(path) for path in paths}
        with self._stats:
            for path, look in paths.items():
                is_settled = self.settling.is_settled(path)
                self.settling.forget(path)
                self._stats.provisional = path not in self._ended
                with suppressed("reading a result", OSError):
                    self._take(path, look if is_settled else None)
        return [path for path in paths if self._source.rows.get(path) != before[path]]

    def give_up(self, keys: tuple[bytes, ...], agreed: Rows) -> None:
        """These changed on their way, so the near end has at best what was agreed."""
        source = self._source
        for path in [path for path in source.rows if source.key(path) in keys]:
            del source.rows[path]
            if path in agreed:
                source.rows[path] = agreed[path]
            self._hashes.pop(path, None)
            self.settling.forget(path)

    def release(self) -> None:
        """All that was taken has arrived."""
        self._source.held.clear()
        if self.copies:
            durable.remove_tree(self.copies)

    def _take(self, path: bytes, settled_as: Look | None) -> None:
        key, held = self._seen.key(path), None
        with self._open(path) as file:
            status = os.fstat(descriptor := file.fileno())
            if settled_as not in (None, _look(status)):
                return
            digest, sent_as = self._stats.lookup(key, status), status
            is_news = not digest or digest != self._source.rows.get(path, b"")[10:]
            if status.st_size <= PIECE and not settled_as:
                held = content.read_at(descriptor, 0, status.st_size)
                digest = content.small_digest(held)
            elif status.st_size > PIECE and is_news and (copy := self._place_for_copy(status)):
                with open(copy, "wb") as target:
                    digest = content.copy(descriptor, target.fileno(), status.st_size)
                key, sent_as = os.fsencode(copy), copy.stat()
            elif not digest:
                status, digest = self._stats.read(key, descriptor)
                sent_as = status
            if not is_steady(status, os.fstat(descriptor), growing=True):
                if key != self._seen.key(path):
                    os.unlink(key)
                return
        self._put(path, key, manifest.entry(status.st_mode, status.st_size, digest), sent_as)
        self._source.held.update({digest: held} if held else {})
        self._hashes.pop(path, None)
        self.settling.sent(path, _look(status))

    def _place_for_copy(self, status: os.stat_result) -> Path | None:
        if not self.copies:
            return None
        has_room = status.st_size < shutil.disk_usage(durable.private_folder(self.copies)).free / 10
        return self.copies / os.urandom(8).hex() if has_room else None

    def _open(self, path: bytes) -> BinaryIO:
        return open(os.open(self._seen.locate(path), content.READ), "rb", buffering=0)

    def _put(self, path: bytes, key: bytes, row: bytes, status: os.stat_result) -> None:
        source = self._source
        if manifest.is_folder(source.rows.get(path)):
            source.rows = {p: it for p, it in source.rows.items() if not manifest.within(p, path)}
        source.rows.update((above, self._seen.rows[above]) for above in manifest.ancestors(path))
        source.rows[path], source.elsewhere[path], source.large[path] = row, key, status


def _look(status: os.stat_result) -> Look:
    return Look(status.st_size, status.st_ino, (status.st_mtime_ns, status.st_ctime_ns))
