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

from rvce.core.trace import Kind
from rvce.replay.lanes import Lane
from rvce.replay.matching import Traffic

_LONGEST = 20_000  # the waits that blame is drawn from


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
    """A lane is not blamed for the time in which it was itself waiting for another."""
    sums = {lane: list(accumulate(lane.waited, initial=0)) for lane in lanes}

    def waited_by(lane: Lane, moment: int) -> int:
        call = bisect_right(lane.began, moment) - 1
        return (
            sums[lane][call] + min(lane.waited[call], moment - lane.began[call]) if call >= 0 else 0
        )

    blame: Counter[Lane] = Counter()
    for lane in lanes:
        calls = range(len(lane.call))
        for call in heapq.nlargest(_LONGEST // len(lanes) + 20, calls, key=lane.waited.__getitem__):
            if (cause := lane.waited_for[call]) and cause is not lane:
                began, until = lane.began[call], lane.began[call] + lane.waited[call]
                began = min(until, max(began, cause.ready))  # starting late is not being slow
                blame[cause] += until - began - (waited_by(cause, until) - waited_by(cause, began))
    return +blame
