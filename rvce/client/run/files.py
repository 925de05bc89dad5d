"""The files that one run sends: as they are now, or frozen as they were when it was made."""

from __future__ import annotations

import os
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.records.journal import Mark, RunJournal, Scanned, unfinished
from rvce.client.records.plan import RunPlan
from rvce.client.records.store import store_of
from rvce.client.records.versions import Versions
from rvce.client.run.sync_pair import SyncPair
from rvce.client.scan import git
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import FileError, RvceError
from rvce.core.log import suppressed
from rvce.core.model.verbs import Aside
from rvce.core.sync import content, manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change, Rows
from rvce.core.sync.scan import Source, SourceChangedError
from rvce.core.sync.table import Table
from rvce.core.text import some

_TRIES = 3


class RunFiles:
    """Scans for a run and, if it submits a job, records each scan as a version."""

    def __init__(
        self,
        folder: Path,
        plan: RunPlan,
        outgoing: Outgoing,
        journal: RunJournal | None,
        observer: Observer,
    ) -> None:
        self._folder, self._plan, self._journal, self._observer = folder, plan, journal, observer
        self.outgoing, self.state = outgoing, outgoing.state
        self.pair = SyncPair(folder, plan)
        self.scanned = journal.scanned if journal else None
        self._versions = Versions(folder)
        self._source: Source | None = None
        self._agreed_then = b""
        self._is_first_try = not self.scanned

    @property
    def agreed(self) -> Table:
        """The manifest that this folder and the workspace last agreed on."""
        return self.state.manifest(f"out-{self.pair.name()}")

    @property
    def source(self) -> Source:
        """The files to send. The first use scans them, or takes a frozen run's from the store."""
        if self._source is None:
            frozen = self._plan.frozen and self.scanned
            self._source = self._thaw() if frozen else self._take(self.outgoing.source)
        return self._source

    @property
    def aside(self) -> Aside:
        """When the files go to the job's own folder. Old ones must not displace newer ones."""
        if self._plan.same:
            return Aside.ALWAYS
        outdated = self._plan.frozen and self._journal and self._journal.has(Mark.OUTDATED)
        if outdated and self.source.rows not in (self.agreed.rows, self._scan_if_possible().rows):
            return Aside.ALWAYS
        return self._plan.aside

    def catch_up(self, interrupted: bool) -> None:
        """Scan again if time has passed, or another command has sent a later scan."""
        self._is_first_try &= not interrupted
        is_stale = interrupted or self.agreed.tag != self._agreed_then
        if self._source is not None and is_stale and not self._plan.frozen:
            self.scan_again()

    def scan_again(self) -> Source:
        if self._plan.frozen and not self._is_first_try:
            raise self._gone(self._unreadable(self.source))
        self._source = self._take(
            self.outgoing.scan(self._source.restless if self._source else None)
        )
        return self._source

    def unkept(self) -> list[bytes]:
        """The files that are too large for the store, or for which the disk had no room."""
        store, rows = store_of(self.state), self.source.rows
        return [p for p, row in rows.items() if manifest.is_file(row) and not store.holds(row)]

    def restless(self) -> list[bytes]:
        """The files that went on changing, and were sent from memory."""
        source = self.source
        rows = source.rows.items() if source.held else ()
        held = (path for path, row in rows if manifest.tail_of(row) in source.held)
        return [p for p in held if not content.read_small(source.locate(p), source.rows[p])]

    def note_sent(self) -> None:
        """The workspace has these files now. Call it before another command can send."""
        self._agreed_then, mine = self.agreed.tag, self._journal
        for other in unfinished(self._folder):
            is_older = not (mine and self._plan.frozen) or other.path < mine.path
            waits = other.plan.frozen and other.scanned and not other.job
            if is_older and waits and SyncPair(self._folder, other.plan).name() == self.pair.name():
                other.mark(Mark.OUTDATED)

    def note_submitted(self, version: bytes | None) -> None:
        """The far end has the job. `version` is its own, if an earlier request submitted it."""
        if version is not None and not (self.scanned and self.scanned.version == version):
            self.scanned = Scanned(version)
        elif self._source and self._source.large and not self._plan.frozen:
            store_of(self.state).keep_for_a_job(self._source, large=True)

    def _take(self, source: Source) -> Source:
        self._agreed_then = self.agreed.tag
        if not self._plan.token:
            source.gone = self.agreed.rows.keys() & source.unsteady  # the far end keeps its copies
            source.rows |= {path: self.agreed.rows[path] for path in source.gone}
            return source
        store, frozen = store_of(self.state), self._plan.frozen
        for _ in range(_TRIES):
            store.keep_for_a_job(source, large=frozen, at_hand=self.outgoing.take_contents())
            rows, self._source = source.rows, source
            if not frozen or not self.unkept():
                break
            if (source := self.outgoing.scan(source.restless)).rows == rows:
                break
        if source.unsteady:  # the job would run without them
            raise SourceChangedError(*source.unsteady)
        self._record(source)
        return self._from_store(source.rows, source) if frozen else source

    def _record(self, source: Source) -> None:
        version = Change.between(self.agreed.rows, source.rows).digest_after(self.agreed.tag)
        with suppressed("recording a version", OSError):  # a full disk can still send
            self._versions.add(source.rows, version, self.agreed)
        before = self.scanned
        self.scanned = Scanned(
            version, git.of(self._folder), tuple(source.hollow), self.outgoing.renames()
        )
        if before and before.version != version:
            names = _differences(self._versions.get(before.version) or source.rows, source.rows)
            which = f": {some(names)}" if names else ""
            self._observer.on_notice(f"sending newer files than the run was made with{which}")
        if self._journal and self.scanned != before:
            self._journal.note(self.scanned, flush=self._plan.later)

    def _thaw(self) -> Source:
        assert self.scanned
        rows = self._versions.get(self.scanned.version)
        if rows is None:
            raise FileError(
                f"the list of {self._whose} files is no longer in {self._versions.folder}"
            )
        source = self._from_store(rows, self._scan_if_possible())
        source.hollow, source.notes = list(self.scanned.hollow), []
        return source

    def _scan_if_possible(self) -> Source:
        with suppressed("scanning beside a frozen run", RvceError):
            return self.outgoing.scan()
        return Source(self.state.root)

    def _from_store(self, rows: Rows, live: Source) -> Source:
        """`rows`, read from the store, or else from where the `live` scan has the same content."""
        store = store_of(self.state)
        source = Source(live.root, rows=dict(rows), plain=live.plain, kept=store.small)
        source.hollow, source.notes = live.hollow, live.notes
        source.restless, source.held = live.restless, live.held
        for path, row in rows.items():
            is_large = manifest.size_of(row) > PIECE
            is_live = manifest.same_content(row, live.rows.get(path))
            if is_large and (store.has(row) or not is_live) and (kept := store.thaw(row)):
                source.elsewhere[path], source.large[path] = os.fsencode(kept), kept.stat()
            elif is_live:
                source.elsewhere |= {path: live.key(path)} if path in live.elsewhere else {}
                source.large |= {path: live.large[path]} if is_large else {}
            elif manifest.is_file(row) and (is_large or not store.holds(row)):
                source.gone.add(path)
        return source

    def _unreadable(self, source: Source) -> list[bytes]:
        store = store_of(self.state)

        def is_readable(path: bytes, row: bytes) -> bool:
            if manifest.size_of(row) > PIECE:
                return store.has(row)
            return not manifest.size_of(row) or source.read_small(path) is not None

        return sorted(source.gone) or [
            p for p, row in source.rows.items() if not is_readable(p, row)
        ]

    @property
    def _whose(self) -> str:
        return f"job {self._plan.label}{self._plan.job}'s" if self._plan.rerun else "this run's"

    def _gone(self, paths: list[bytes]) -> FileError:
        return FileError(
            f"{self._whose} {some(paths, 20)} has changed here since, and neither end kept a copy. "
            "Start a new job with `rvce run`."
        )


def _differences(one: Rows, other: Rows) -> list[bytes]:
    paths = (path for path in one.keys() | other.keys() if one.get(path) != other.get(path))
    return sorted(path for path in paths if not manifest.is_folder(one.get(path) or other[path]))
