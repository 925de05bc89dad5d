"""Finds the rank that the others wait for, or why none can be named.

Moments are picked evenly from all of a launch's waiting. Each is followed from the waiting rank to
the one that it waited for, and on if that one had been kept waiting too, until it reaches a rank
that was computing. A moment that reaches anything else is unexplained, and counts against naming.
"""

from __future__ import annotations

import enum
import statistics
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, compress
from operator import add, itemgetter, sub
from typing import NamedTuple

from rvce.replay.lanes import Lane
from rvce.replay.matching import by_launch

_MOMENTS, _FEWEST_MOMENTS = 3000, 200
_GOLDEN = 0.6180339887  # steps of this never fall into step with a program's own rhythm
_WORTH_BLAME = 0.05  # of all time, spent waiting
_BRIEF_PAUSE = 0.05  # of the waiting; less cannot sway the verdict much


class Unexplained(enum.Enum):
    """Why some waiting leads to no rank."""

    NO_PARTNER = enum.auto()
    NEVER_RETURNED = enum.auto()
    NO_DETAIL = enum.auto()
    COMMUNICATING = enum.auto()
    POLLING = enum.auto()
    THREADS = enum.auto()
    PAUSED = enum.auto()


@dataclass(frozen=True)
class Blame:
    """Who caused the waiting of one launch. Shares are of all of that waiting."""

    lanes: list[Lane]
    waiting: int  # ticks
    work: dict[Lane, int]  # ticks outside calls and polling loops
    shares: dict[Lane, float] = field(default_factory=dict)
    unexplained: dict[Unexplained, float] = field(default_factory=dict)
    slowest: Lane | None = None  # only where the evidence singles one out
    alike: list[Lane] = field(default_factory=list)  # those between which it cannot choose


def find_blame(lanes: list[Lane]) -> list[Blame]:
    """For each launch that has waiting worth the blame, the worst first."""
    launches = [list(launch.values()) for launch in by_launch(lanes) if len(launch) > 1]
    moments = max(_FEWEST_MOMENTS, _MOMENTS // max(1, len(launches)))
    found = filter(None, (_of_launch(launch, moments) for launch in launches))
    return sorted(found, key=lambda blame: -blame.waiting)


def _of_launch(lanes: list[Lane], moments: int) -> Blame | None:
    """Time between polls may be waiting or work, so the two readings must not disagree."""
    blame = _Inquiry(lanes, loops_wait=True).blame(moments)
    if blame and any(lane.threaded for lane in lanes):
        return Blame(lanes, blame.waiting, blame.work, unexplained={Unexplained.THREADS: 1})
    paused = sum(lane.paused(lane.ready, lane.done) for lane in lanes)
    if blame and paused > _BRIEF_PAUSE * blame.waiting:
        return Blame(lanes, blame.waiting, blame.work, unexplained={Unexplained.PAUSED: 1})
    if any(lane.loops for lane in lanes):
        other = _Inquiry(lanes, loops_wait=False).blame(moments)
        if other and other.slowest and not (blame and blame.slowest is other.slowest):
            return Blame(lanes, other.waiting, other.work, unexplained={Unexplained.POLLING: 1})
    return blame


class _Waits:
    """One lane's stretches of waiting, in order."""

    def __init__(self, lane: Lane, loops_wait: bool) -> None:
        waited = list(lane.waited)
        for first, after, until in lane.loops if loops_wait else ():
            waited[first : after + 1] = [until - lane.began[first]] + [0] * (after - first)
        self.began = list(compress(lane.began, waited))
        self.ended = list(map(add, self.began, filter(None, waited)))
        self.partner = list(compress(lane.waited_for, waited))
        self.sums = list(accumulate(map(sub, self.ended, self.began), initial=0))
        self.total = self.sums[-1]
        self._ready = lane.ready
        self._late = [(until, lane.began[last]) for _, last, until in lane.loops if loops_wait]
        self.overslept = sum(max(0, polled - until) for until, polled in self._late)

    def at(self, moment: int) -> int | None:
        index = bisect_right(self.began, moment) - 1
        return index if index >= 0 and moment < self.ended[index] else None

    def oversleeps(self, moment: int) -> bool:
        """Whether what it was polling for had come, and it had yet to poll again."""
        index = bisect_right(self._late, moment, key=itemgetter(0)) - 1
        return index >= 0 and moment < self._late[index][1]

    def busy_before(self, moment: int) -> int:
        """For how long it had not been waiting."""
        index = bisect_right(self.began, moment - 1) - 1
        return max(0, moment - (self.ended[index] if index >= 0 else self._ready))


class _Moment(NamedTuple):
    at: int
    cause: Lane | Unexplained | None  # None if it was for a rank that had not started


class _Inquiry:
    """One reading of a launch's waits."""

    def __init__(self, lanes: list[Lane], loops_wait: bool) -> None:
        self._lanes = lanes
        self._waits = {lane: _Waits(lane, loops_wait) for lane in lanes}
        self._most_waited = max(waits.total for waits in self._waits.values())

    def blame(self, count: int) -> Blame | None:
        lanes = self._lanes
        seen = sum(waits.total for waits in self._waits.values())
        moments = list(self._moments(seen, count))
        ticks: Counter[Lane | Unexplained] = Counter()
        for cause, times in Counter(moment.cause for moment in moments).items():
            if cause:
                ticks[cause] = seen * times // count
        ticks[Unexplained.NO_DETAIL] += sum(lane.ticks_past_detail() for lane in lanes)
        waiting = ticks.total()
        worth = _WORTH_BLAME * sum(lane.end - lane.ready for lane in lanes)
        if waiting <= worth:
            return None
        work = {lane: lane.split().compute - self._pauses(lane) for lane in lanes}
        if len(lanes) < lanes[0].record.size:  # any wait may have been for a rank with no lane
            return Blame(lanes, waiting, work, unexplained={Unexplained.NO_DETAIL: 1})
        shares = {it: n / waiting for it, n in ticks.most_common() if isinstance(it, Lane)}
        rest = {it: n / waiting for it, n in ticks.most_common() if isinstance(it, Unexplained)}
        first, second, *_ = [*shares.values(), 0, 0]
        if first <= 0.5 or first < 2 * second or first * waiting < worth:
            return Blame(lanes, waiting, work, shares, rest)
        worst = next(iter(shares))
        busy = self._busy([moment.at for moment in moments if moment.cause is worst])
        others = [lane for lane in lanes if lane is not worst]
        if alike := [lane for lane in others if self._is_alike(lane, busy[lane])]:
            alike = [lane for lane in lanes if lane is worst or lane in alike]
            return Blame(lanes, waiting, work, shares, rest, alike=alike)
        # The end of a pipeline is last without being slow. A serial part may be brief, but then
        # most of its work is waited for by all.
        slower = work[worst] > 1.1 * statistics.median_high(work[lane] for lane in others)
        serial = first * waiting > len(others) * work[worst] / 2
        if not (slower or serial):
            return Blame(lanes, waiting, work, shares, rest)
        return Blame(lanes, waiting, work, shares, rest, slowest=worst)

    def _pauses(self, lane: Lane) -> int:
        """Its time between polls, if that is read as waiting."""
        waits = self._waits[lane]
        return waits.total + waits.overslept - sum(lane.waited)

    def _moments(self, seen: int, count: int) -> Iterator[_Moment]:
        starts = list(accumulate((self._waits[lane].total for lane in self._lanes), initial=0))
        for number in range(count if seen else 0):
            place = min(seen - 1, int((number + number * _GOLDEN % 1) * seen / count))
            which = bisect_right(starts, place) - 1
            lane, place = self._lanes[which], place - starts[which]
            waits = self._waits[lane]
            index = bisect_right(waits.sums, place) - 1
            at = waits.began[index] + place - waits.sums[index]
            cause = self._follow(lane, at, excusing=True) or self._follow(lane, at, excusing=False)
            yield _Moment(at, cause)

    def _follow(self, lane: Lane, at: int, *, excusing: bool) -> Lane | Unexplained | None:
        """What kept `lane` waiting at that moment.

        With `excusing`, a partner's last stretch of work is excused as far as the waiting rank had
        done as much, and the delay is looked for before it. Among ranks that only take turns, that
        goes round in a circle and finds nothing.
        """
        passed = set()
        while (index := (waits := self._waits[lane]).at(at)) is not None:
            if lane in passed:
                return None if excusing else Unexplained.COMMUNICATING
            passed.add(lane)
            partner = waits.partner[index]
            if partner is None:
                return _why_no_partner(lane, at, self._lanes)
            if excusing:
                own = waits.busy_before(waits.began[index])
                at -= min(own, self._waits[partner].busy_before(waits.ended[index]))
            lane = partner
        if at < lane.ready or (excusing and lane in passed):
            return None
        if at > lane.detail_end:
            return Unexplained.NO_DETAIL
        if lane.in_a_call(at):
            return Unexplained.COMMUNICATING
        return Unexplained.POLLING if waits.oversleeps(at) else lane

    def _busy(self, moments: list[int]) -> dict[Lane, float]:
        """For each lane, the share of these moments at which it was computing."""
        moments = moments[:: len(moments) // _FEWEST_MOMENTS + 1]
        return {
            lane: sum(self._computes(lane, at) for at in moments) / len(moments)
            for lane in self._lanes
        }

    def _is_alike(self, lane: Lane, busy: float) -> bool:
        """Whether it seldom waits, and was computing too while the worst was waited for.

        Without the worst the others would wait for it, and the worst may be waiting for it in some
        way that is not traced.
        """
        return busy >= 0.6 and self._waits[lane].total < self._most_waited / 2

    def _computes(self, lane: Lane, at: int) -> bool:
        outside = not lane.in_a_call(at) and self._waits[lane].at(at) is None
        return outside and lane.ready <= at < lane.done


def _why_no_partner(lane: Lane, at: int, launch: list[Lane]) -> Unexplained:
    if lane.shows_stuck_call and at >= lane.began[-1]:
        return Unexplained.NEVER_RETURNED
    cut = any(other.record.cut_at and other.detail_end <= at for other in launch)
    return Unexplained.NO_DETAIL if cut else Unexplained.NO_PARTNER
