"""The order in which files were written, as far as `make` at the far end needs to know it.

Times do not travel, and a file whose bytes are the same is not sent. So a generated file that came
out the same would look older there than the source that it was generated from.
"""

from __future__ import annotations

import itertools
import operator
import time
from typing import NamedTuple

from rvce.core.log import suppressed
from rvce.core.model import spelling
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.scan import Source
from rvce.core.sync.state import TreeState

_FEW = 50  # among more files than this, only a pause tells an order from chance
_PAUSE = 10**9
_MOST_PAUSES = 8


class _Newest(Record, kind="newest"):
    modified: int  # the latest time of any file in the last sync


class Written(NamedTuple):
    at: int
    place: int  # among the sorted files
    changed: bool


class WriteOrder:
    """For one sync pair: which files have been written since its last sync, and in what order."""

    def __init__(self, state: TreeState, pair: str) -> None:
        self._stats, self._path = state.stats, state.sync / f"out-{pair}" / "newest"
        self._before = journal.first(self._path, _Newest)
        self._newest = 0

    def of(self, source: Source, change: Change) -> tuple[str, ...]:
        """What goes in `Offer.order`."""
        # Asking about every file of a large tree would hold up each save that `watch` sends.
        recent = self._stats.written_after(self._before.modified if self._before else 0)
        times = {
            path: self._stats.modified(source.key(path), manifest.tail_of(row))
            for path in {*change.puts, *recent, *source.elsewhere}
            if (row := source.rows.get(path)) and manifest.is_file(row)
        }
        now = time.time_ns()
        self._newest = max((at for at in times.values() if at <= now), default=0)
        since = self._before.modified if self._before else now
        rewritten = {path for path, at in times.items() if since < at <= now} - change.puts.keys()
        if not rewritten and (len(change.puts) < 2 or not self._before):
            return ()
        if not rewritten and _in_one_go(times, change):
            return ()
        files = sorted(path for path, row in source.rows.items() if manifest.is_file(row))
        written = [
            Written(times[path], place, path in change.puts)
            for place, path in enumerate(files)
            if path in rewritten or path in change.puts
        ]
        found = groups(written, len(files))
        return spell(found) if rewritten or len(found) > 1 else ()

    def note_sent(self) -> None:
        if self._newest > (self._before.modified if self._before else 0):
            with suppressed("noting the time of a sync", OSError):
                journal.rewrite(self._path, _Newest(self._newest), flush=False)


def _in_one_go(times: dict[bytes, int], change: Change) -> bool:
    """Whether no pause parts the changed files, which is quick to see."""
    moments = sorted(times[path] for path in change.puts.keys() & times.keys())
    return max(map(operator.sub, moments[1:], moments), default=0) <= _PAUSE


def groups(written: list[Written], files: int) -> list[list[Written]]:
    """Oldest first. None if all the `files` were written in one go, as by a copy or `touch`."""
    written = sorted(written)
    gaps = [(b.at - a.at, at) for at, (a, b) in enumerate(itertools.pairwise(written), 1)]
    if len(written) > _FEW:
        cuts = [at for gap, at in sorted(gaps)[-_MOST_PAUSES:] if gap > _PAUSE]
    else:
        turns = {at for _, at in gaps if written[at - 1].changed != written[at].changed}
        cuts = [at for gap, at in gaps if gap > (0 if at in turns else _PAUSE)]
    found: list[list[Written]] = []
    for start, end in itertools.pairwise([0, *sorted(cuts), len(written)]):
        if found and not any(it.changed for it in (*found[-1], *written[start:end])):
            found[-1] += written[start:end]
        else:
            found.append(written[start:end])
    return [] if len(found) == 1 and len(written) == files else found


def spell(found: list[list[Written]]) -> tuple[str, ...]:
    """A first group of changed files alone is left empty: their arrival gives them their time."""
    return tuple(
        spelling.spell(it.place for it in group) * bool(at or not all(it.changed for it in group))
        for at, group in enumerate(found)
    )
