"""Splits each call into waiting and communicating, and finds who was waited for.

A receive waits until its send begins, a send that blocks waits until its receive is posted, and a
collective waits for the last member to arrive. A call that can only wait, and has no known
partner, waits throughout.
"""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections import Counter
from itertools import accumulate
from operator import itemgetter

from rvce.core.model.trace import Kind
from rvce.replay.lanes import Lane
from rvce.replay.matching import Traffic

# Blame is drawn from the longest waits, and followed back only so far, to bound the work.
_LONGEST, _DEEPEST, _WIDEST = 10_000, 6, 12


def find_waits(lanes: list[Lane], traffic: Traffic) -> Counter[Lane]:
    """Fill in the lanes' waits, and give the ticks of others' waiting that each lane caused."""
    for lane in lanes:
        lane.waited_for = [None] * len(lane.call)
        waiting = [total.kind is Kind.WAITING for total in lane.record.calls]
        spans = zip(lane.call, lane.began, lane.ended, strict=True)
        lane.waited = [ended - began if waiting[call] else 0 for call, began, ended in spans]
        if lane.record.inside and not lane.record.cut_at:
            lane.waited[-1] = lane.ended[-1] - lane.began[-1]

    def wait(lane: Lane, call: int, partner: Lane, until: int) -> None:
        ticks = until - lane.began[call]
        if lane.waited_for[call] is None or ticks > lane.waited[call]:
            lane.waited_for[call], lane.waited[call] = partner, ticks if ticks > 0 else 0

    for sender, send, receiver, posted, receive, _, _ in traffic.messages:
        wait(receiver, receive, sender, sender.began[send])
        if sender.began[send] < receiver.began[posted] < sender.ended[send]:
            wait(sender, send, receiver, receiver.began[posted])
    for members in traffic.collectives:
        arrivals = sorted(((lane.began[call], lane) for lane, call in members), key=itemgetter(0))
        times = [at for at, _ in arrivals]
        for lane, call in members:
            until, last = arrivals[bisect_right(times, lane.ended[call]) - 1]
            wait(lane, call, last, until)
    return _blame(lanes)


def _blame(lanes: list[Lane]) -> Counter[Lane]:
    """The time in which a lane was itself waiting is passed on to the lane that it waited for."""
    sums = {lane: list(accumulate(lane.waited, initial=0)) for lane in lanes}
    blame: Counter[Lane] = Counter()

    def follow(lane: Lane, call: int, since: int, until: int, depth: int) -> None:
        cause, began = lane.waited_for[call], lane.began[call]
        if cause is None or cause is lane:
            return
        # Starting late is not being slow.
        since, until = max(since, began, cause.ready), min(until, began + lane.waited[call])
        if since < until:
            first, waited_before = _waited_by(cause, sums[cause], since)
            last, waited_after = _waited_by(cause, sums[cause], until)
            blame[cause] += until - since - (waited_after - waited_before)
            if waited_after > waited_before and depth < _DEEPEST and last - first < _WIDEST:
                for inner in range(max(0, first), last + 1):
                    follow(cause, inner, since, until, depth + 1)

    for lane in lanes:
        calls = range(len(lane.call))
        for call in heapq.nlargest(_LONGEST // len(lanes) + 20, calls, key=lane.waited.__getitem__):
            follow(lane, call, lane.start, lane.end, 0)
    return +blame


def _waited_by(lane: Lane, sums: list[int], moment: int) -> tuple[int, int]:
    """The last call to begin by then, and all the lane's waiting until then."""
    call = bisect_right(lane.began, moment) - 1
    return call, sums[call] + min(lane.waited[call], moment - lane.began[call]) if call >= 0 else 0
