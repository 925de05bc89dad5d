"""`rvce ls`: a folder's names in pages, with the totals of the folders among them.

A listing has a budget of entries and of time for those totals. Its pages share that by their
length, and a page's folders take turns, so that a huge one does not starve its neighbours.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rvce.core.messages import browsing
from rvce.core.messages.browsing import Entry, ListFolder, Listing, Totals
from rvce.core.sync import content, manifest
from rvce.core.sync.statcache import StatCache
from rvce_server.agent.browsing import places
from rvce_server.agent.context import Context

_PAGE = 500
_MOST_COUNTED, _COUNTING_SECONDS = 100_000, 2.0
_MOST_HASHED, _LEAST_COST = (
    32 << 20,
    16 << 10,
)  # of files that may have changed since they were seen


def list_folder(request: ListFolder, context: Context) -> Listing:
    found = places.find(request.place, context.jobs)
    digests, of_tasks = _Digests(found.workspace), found.tasks is not None
    if found.tasks is not None and not found.path.exists():
        return Listing()
    if found.path.is_dir():
        folder = os.path.realpath(os.fsencode(found.path))
        names = [name for name in _names(folder, found, digests) if name > request.after]
    else:
        found.path.lstat()  # raises if there is no such thing
        parent = os.path.realpath(found.path.parent)
        folder, names = os.fsencode(os.path.join(parent, found.path.name)), [""]
    entries: tuple[Entry, ...] = ()
    for start in range(0, len(names), _PAGE):
        if start:
            context.channel.send(Listing(entries, found.snapshot, of_tasks, more=True))
        page = names[start : start + _PAGE]
        entries = _entries(folder, page, len(page) / len(names), digests)
    return Listing(entries, found.snapshot, of_tasks)


class _Digests:
    """The digests of the files that a sync or fetch has seen, which the near end may have too."""

    def __init__(self, workspace: Path | None) -> None:
        self.root = os.path.realpath(os.fsencode(workspace)) if workspace else b""
        self._stats, self._hashed = None, 0
        if workspace:
            with StatCache(workspace / ".rvce" / "sync") as self._stats:
                pass

    def of(self, path: bytes, status: os.stat_result) -> bytes | None:
        key, size = path.removeprefix(self.root + b"/"), status.st_size
        if not self._stats or self._stats.last_seen(key)[:2] == (0, 0):
            return None
        if (digest := self._stats.lookup(key, status)) or self._hashed + size > _MOST_HASHED:
            return digest
        self._hashed += max(size, _LEAST_COST)
        with contextlib.suppress(OSError), open(os.open(path, content.READ), "rb") as file:
            return content.file_digest(file.fileno(), size)
        return None


def _names(folder: bytes, found: places.Found, digests: _Digests) -> list[str]:
    names = set(map(os.fsdecode, os.listdir(folder)))
    if folder == digests.root:
        names.discard(os.fsdecode(manifest.STATE))
    return sorted(names if found.tasks is None else names & found.tasks)


def _entries(folder: bytes, names: list[str], share: float, digests: _Digests) -> tuple[Entry, ...]:
    counts = []
    for name in names:
        try:
            counts.append(_Count(name, manifest.join(folder, os.fsencode(name)), digests))
        except FileNotFoundError:
            continue  # a job has just removed it
    turns = deque(count.walk() for count in counts if count.type == browsing.FOLDER)
    deadline = time.monotonic() + _COUNTING_SECONDS * share
    for _ in range(int(_MOST_COUNTED * share)):
        if not turns or time.monotonic() > deadline:
            break
        if next(walk := turns.popleft(), False):
            turns.append(walk)
    return tuple(count.entry() for count in counts)


class _Count:
    """One name, and as much as has been counted under it. Links are not followed."""

    def __init__(self, name: str, path: bytes, digests: _Digests) -> None:
        self._name, self._path, self._digests = name, path, digests
        self._totals, self._target = Totals(), ""
        status = os.lstat(path)
        kinds = {stat.S_IFREG: browsing.FILE, stat.S_IFDIR: browsing.FOLDER}
        self.type = kinds.get(stat.S_IFMT(status.st_mode), browsing.OTHER)
        self._is_whole = self.type != browsing.FOLDER
        if self.type == browsing.FILE:
            self._add(path, status)
        elif stat.S_ISLNK(status.st_mode):
            self.type, self._target = browsing.LINK, os.fsdecode(os.readlink(path))

    def walk(self) -> Iterator[bool]:
        """Yields after each entry. What cannot be read leaves the totals a lower bound."""
        pending, missed = [self._path], False
        while pending:
            try:
                # Closed before any yield, since a page has more folders than descriptors.
                with os.scandir(pending.pop()) as scan:
                    items = list(itertools.islice(scan, _MOST_COUNTED))
            except OSError:
                items, missed = [], True
            for item in items:
                try:
                    if item.is_dir(follow_symlinks=False):
                        pending.append(item.path)
                    elif item.is_file(follow_symlinks=False):
                        self._add(item.path, item.stat())
                except OSError:
                    missed = True
                yield True
        self._is_whole = not missed

    def entry(self) -> Entry:
        totals = self._totals
        if self.type in (browsing.LINK, browsing.OTHER):
            return Entry(self._name, self.type, target=self._target)
        fingerprint = totals.fingerprint if self._is_whole else b""
        counted = (totals.size, totals.files, not self._is_whole)
        return Entry(self._name, self.type, *counted, fingerprint)

    def _add(self, path: bytes, status: os.stat_result) -> None:
        self._totals.add(path[len(self._path) :], status.st_size, self._digests.of(path, status))
