"""Waiting for a project's files to change: by events where they work, else by scanning."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.scan.outgoing import Outgoing
from rvce.client.watch.file_events import Hints
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.scan import Source, real_path

_MANY = 1000  # with more changed paths than this, a whole scan is as quick
_MOST_PLACES = 32  # each costs a thread
_FIRST_CHECK, _LAST_CHECK = 3.0, 60.0


class Edits:
    """Waits for edits. It scans now and then, under 1% of the time, to see that events work."""

    def __init__(self, description: Path, observer: Observer) -> None:
        self._description = real_path(os.fsencode(description))
        self._observer = observer
        self._hints = Hints(self._matters)
        self._outgoing: Outgoing | None = None
        self._also: set[bytes] = set()
        self._scanning = False
        self._check_every, self._scan_took = _FIRST_CHECK, 0.0

    def follow(self, outgoing: Outgoing) -> None:
        """Scan, and watch what the scan walked."""
        self._outgoing = outgoing
        try:
            self._scan()
        finally:
            changed = self._hints.watch(self._places())
        if changed:
            self._scan()  # for whatever happened before the watches were in place

    def also(self, files: Iterable[Path]) -> None:
        """Wake for these too, though they may not be sent."""
        self._also = {real_path(os.fsencode(file)) for file in files}
        if self._hints.watch(self._places()):
            self._scan()

    def wait(self) -> None:
        """Return when something may have changed, or it is time to look."""
        assert self._outgoing
        if self._hints.fault:
            self._fall_back(f"file events are not to be had ({self._hints.fault})")
        pause = max(self._check_every, 150 * self._scan_took)
        batch = self._hints.wait(max(0.5, 10 * self._scan_took) if self._scanning else pause)
        if batch.lost:
            self._observer.on_notice("too many changes at once to follow; scanning the folder")
        if batch.lost or len(batch.paths) > _MANY:
            self._scan()
        elif batch.paths:
            self._outgoing.refresh({self._key(path) for path in batch.paths})
        else:
            self._check()
        if self._hints.watch(self._places()):
            self._scan()

    def close(self) -> None:
        self._hints.close()

    def _check(self) -> None:
        assert self._outgoing
        before: Rows | None = self._outgoing.source.rows if self._outgoing.scanned else None
        self._check_every = min(2 * self._check_every, _LAST_CHECK)
        explained = self._scanning or self._outgoing.rules_changed
        self._scan()
        if explained or before in (None, self._outgoing.source.rows):
            return
        time.sleep(1)  # watchdog holds some events back for half a second
        if not self._hints.pending:
            self._fall_back("a change came with no file event")

    def _fall_back(self, why: str) -> None:
        if not self._scanning:
            self._scanning = True
            self._observer.on_notice(f"{why}; scanning for changes instead")

    def _scan(self) -> None:
        assert self._outgoing
        began = time.process_time()
        self._outgoing.scan()
        self._scan_took = time.process_time() - began

    def _key(self, path: bytes) -> bytes:
        assert self._outgoing
        root = self._outgoing.state.root
        return path[len(root) + 1 :] if manifest.within(path, root) else path

    def _matters(self, path: bytes, is_folder: bool) -> bool:
        outgoing = self._outgoing
        return (
            path == self._description
            or path in self._also
            or bool(outgoing and outgoing.could_send(self._key(path), is_folder))
        )

    def _places(self) -> dict[bytes, bool]:
        """Folders that are sent, rather than the whole project: `.git` and such use up watches."""
        assert self._outgoing
        root = self._outgoing.state.root
        tops = set()
        for top in self._outgoing.tops():
            if top:
                tops.add(top)
            else:
                names = [item.name for item in os.scandir(root) if item.is_dir()]
                tops |= {name for name in names if self._outgoing.could_send(name, True)}
        places = {root: False, os.path.dirname(self._description): False}
        places |= {os.path.dirname(it): False for it in self._also if os.path.exists(it)}
        for top in sorted(tops):
            full = Source(root).place(top)
            places.setdefault(os.path.dirname(full), False)
            if os.path.isdir(full) and not os.path.islink(full):
                places[full] = True
        if len(places) > _MOST_PLACES:
            places = {p: deep for p, deep in places.items() if not manifest.within(p, root)}
            places[root] = True
        return places
