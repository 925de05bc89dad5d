"""Figures by day or week, from the index of jobs. No I/O.

A job counts in the period in which it ended, and again for each rerun; an array is one job. The CPU
time that its attempts held is spread over the periods in which it ran.
"""

from __future__ import annotations

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from rvce.core.errors import UsageError
from rvce.core.messages.reports import MakeReport, Period, Report
from rvce.core.model.status import State
from rvce.core.secrets import mask_text
from rvce_server.store.index import Row

_DAY = 86400
_LENGTHS = {"day": _DAY, "week": 7 * _DAY}
_FIRST_MONDAY = 4 * _DAY
_COMMONEST = 3
_KINDS = re.compile(r"the build failed|exit code \d+|killed by SIG\w+|no room|cannot start")


def make(rows: Iterable[Row], ask: MakeReport, cpus: int | None, now: float) -> Report:
    """From the first period that has anything in it, up to now."""
    if not (length := _LENGTHS.get(ask.by)):
        raise UsageError(f"a report is by day or by week, not by {ask.by}")

    def start_of(at: float) -> float:
        return at - (at + ask.utc_offset - _FIRST_MONDAY) % length

    since = round(start_of(max(now - ask.within, _FIRST_MONDAY + length)))
    ended: dict[int, list[Row]] = {}
    held: dict[int, float] = {}
    for row in rows:
        if row.ended and row.ended >= since and _matches(row, ask):
            last = int((row.ended - since) // length)
            ended.setdefault(last, []).append(row)
            if row.started and row.ended > row.started:
                rate = row.allocated / (row.ended - row.started)
                for place in range(max(0, int((row.started - since) // length)), last + 1):
                    opens = since + place * length
                    span = min(row.ended, opens + length) - max(row.started, opens)
                    held[place] = held.get(place, 0) + rate * span

    def period(first: int, last: int) -> Period:
        opens, places = since + first * length, range(first, last + 1)
        elapsed = max(1, min(now, since + (last + 1) * length) - opens)
        date = datetime.date(1970, 1, 1) + datetime.timedelta(seconds=opens + ask.utc_offset)
        within = [row for place in places for row in ended.get(place, ())]
        used = sum(held.get(place, 0) for place in places)
        return _figures(date.isoformat(), within, used, cpus and cpus * elapsed)

    current = max([int((now - since) // length), *ended])
    first = min([current, *ended, *held])
    periods = tuple(period(place, place) for place in range(first, current + 1))
    return Report(ask.by, period(first, current), periods)


def _matches(row: Row, ask: MakeReport) -> bool:
    same = ((ask.project, row.project), (ask.user, row.user), (ask.queue, row.queue))
    named = ask.name is None or fnmatchcase(row.name, ask.name)
    return named and all(wanted in (None, found) for wanted, found in same)


def _figures(start: str, rows: list[Row], held: float, capacity: float | None) -> Period:
    states = Counter(row.state for row in rows)
    failed = [row for row in rows if row.state in (State.FAILED, State.TIMEOUT)]
    reasons = Counter(map(_kind, failed)).most_common(_COMMONEST)
    spans = [(row, row.started, row.ended) for row in rows if row.started and row.ended]
    return Period(
        *(start, len(rows), states[State.SUCCESS], len(failed), states[State.CANCELLED]),
        mean_wait=_mean(
            [start - row.submitted if row.waited is None else row.waited for row, start, _ in spans]
        ),
        mean_run=_mean([end - start if row.ran is None else row.ran for row, start, end in spans]),
        cpu_hours=round(held / 3600, 4),
        machine_use=round(held / capacity, 4) if capacity else None,
        failures=tuple(reasons),
        attempts=sum(row.attempts or 1 for row, _, _ in spans),
    )


def _kind(row: Row) -> str:
    """A failure, without the steps, hosts and figures that would make each a kind of its own."""
    reason = row.reason
    if row.state is State.TIMEOUT:
        return "out of time"
    if row.kind == "memory" or "over the memory limit" in reason:  # release 1.0 noted no kind
        return "out of memory"
    if row.kind in ("lost", "refused") or reason.startswith("lost"):
        return row.kind or "lost"
    found = _KINDS.search(reason)
    return found[0] if found else mask_text(reason) or str(row.state)


def _mean(spans: list[float]) -> float | None:
    return round(sum(spans) / len(spans), 3) if spans else None
