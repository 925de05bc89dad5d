"""The scheduler's last answer, kept in the home for every client and login node to read."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path

from rvce.core.model import ranges
from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Record
from rvce_server.backends.cluster.dialect import Entry, Phase, cluster_of, number_of
from rvce_server.backends.cluster.submissions import SubmissionRecord


class Listing(Record, kind="listing"):
    """The user's jobs as the scheduler last listed them, and when it is next to be asked."""

    asked: float = 0
    next_ask: float = 0
    answered: float = 0  # when `entries` was true
    error: str = ""  # why the last question got no answer
    entries: tuple[Entry, ...] = ()
    doubts: dict[str, float] = field(default_factory=dict)  # since when each seems lost

    def is_due(self) -> bool:
        # A question from the future was asked by a host whose clock is ahead, or has jumped.
        return not self.asked - (self.next_ask - self.asked) < time.time() < self.next_ask

    def find(self, record: SubmissionRecord, id: str, task: int | None) -> Entry | None:
        """A task's entry, but never that of another job which has since been given its id."""
        job = _job(id)
        entry = self._index.get((job, record.members[task])) or self._index.get((job, None))
        return entry if entry and entry.token in (None, record.token) else None

    def is_reused(self, record: SubmissionRecord, id: str) -> bool:
        entries = [entry for entry in self.entries if _job(entry.id) == _job(id)]
        return any(entry.token not in (None, record.token) for entry in entries)

    def is_alive(self, id: str) -> bool:
        """Whether the job, or any member of the array, has yet to end."""
        return any(_job(e.id) == _job(id) and e.phase is not Phase.ENDED for e in self.entries)

    @functools.cached_property
    def _index(self) -> dict[tuple[tuple[int, str], int | None], Entry]:
        return {
            (_job(entry.id), member): entry
            for entry in self.entries
            for member in (ranges.expand(entry.members) if entry.members else [None])
        }


def _job(id: str) -> tuple[int, str]:
    return number_of(id), cluster_of(id)


class PollCache:
    """The file that holds one back end's `Listing`."""

    def __init__(self, home: Path, backend: str) -> None:
        self._path = home / "cluster" / backend
        self._data, self._listing = b"", Listing()

    def read(self) -> Listing:
        try:
            data = self._path.read_bytes()
        except FileNotFoundError:
            data = b""
        if data != self._data:
            self._data = data
            self._listing = next(journal.decode(data, [Listing], self._path), Listing())
        return self._listing

    def write(self, listing: Listing) -> None:
        journal.rewrite(self._path, listing, flush=False)

    def forget(self, ids: Sequence[str]) -> None:
        """Drop the entries of jobs that have just been changed."""
        listing, numbers = self.read(), set(map(number_of, ids))
        entries = tuple(entry for entry in listing.entries if entry.number not in numbers)
        if entries != listing.entries:
            self.write(replace(listing, entries=entries))

    def lock(self) -> Lock:
        """Whoever holds this may ask the scheduler."""
        return Lock(durable.private_folder(self._path.parent) / f"{self._path.name}.asking")
