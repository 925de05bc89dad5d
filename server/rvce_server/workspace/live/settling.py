"""When a running job's file is ready to be sent. No I/O: looks and times are passed in.

Only `stat` is relied on, since NFS and Lustre give no file events, and only this host's clock.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

SETTLED_AFTER = 1.0
_OVERDUE_AFTER = 3.0  # a file that never rests
_BULK_OVERDUE_AFTER = 30.0  # one that keeps growing, and may be a checkpoint being written
_BULK = 512 << 10
_STATS_A_SECOND = 500


class Look(NamedTuple):
    size: int
    inode: int
    times: tuple[int, int]

    def grew_from(self, before: Look) -> bool:
        return self.inode == before.inode and self.size > before.size


@dataclass
class _Change:
    look: Look
    since: float  # when it first differed from what was sent
    still_since: float
    growing_since: float
    seen_at: float
    grew: bool = False  # at its last change


class Settling:
    """The files that differ from what was last sent of them."""

    def __init__(self) -> None:
        self._sent: dict[bytes, Look] = {}
        self._changes: dict[bytes, _Change] = {}

    def __bool__(self) -> bool:
        return bool(self._changes)

    def see(self, looks: dict[bytes, Look], now: float, finished: set[bytes]) -> None:
        """`looks` has every file still of interest. Nothing will write to the `finished` ones."""
        changes = {}
        for path, look in looks.items():
            if look == self._sent.get(path):
                continue
            change = changes[path] = self._changes.get(path) or _Change(look, now, now, now, now)
            if look != change.look:
                change.grew = look.grew_from(change.look)
                change.growing_since = change.growing_since if change.grew else now
                change.look, change.still_since = look, now
            change.seen_at = now + _BULK_OVERDUE_AFTER * (path in finished)
        self._changes = changes

    def changed(self) -> dict[bytes, Look]:
        return {path: change.look for path, change in self._changes.items()}

    def due(self) -> dict[bytes, Look]:
        """Those to be sent whole, the longest waiting first."""
        ready = (item for item in self._changes.items() if self._is_due(*item))
        return {path: it.look for path, it in sorted(ready, key=lambda item: item[1].since)}

    def is_settled(self, path: bytes) -> bool:
        change = self._changes[path]
        return change.seen_at - change.still_since >= SETTLED_AFTER

    def sent(self, path: bytes, look: Look) -> None:
        self._sent[path] = look
        self._changes.pop(path, None)

    def forget(self, path: bytes) -> None:
        """It must settle afresh."""
        self._sent.pop(path, None)
        self._changes.pop(path, None)

    def _is_due(self, path: bytes, change: _Change) -> bool:
        if self.is_settled(path):
            return True
        if change.grew and change.still_since == change.seen_at and change.look.size > _BULK:
            return change.seen_at - change.growing_since >= _BULK_OVERDUE_AFTER
        return change.seen_at - change.since >= _OVERDUE_AFTER


def pause_after_look(entries: int, took: float, age: float) -> float:
    """A young job is watched closely. No job costs its file server much."""
    return max(min(0.25 + age / 120, 5), entries / _STATS_A_SECOND, 10 * took)
