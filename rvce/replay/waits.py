"""Splits each call into waiting and communicating, and finds whom it waited for.

A receive or probe waits until its send begins, a send that blocks waits for its receiver, and a
collective waits for the last member to arrive. A request may also wait for its partner to return
to the library, since most move data only from inside a call. Vain polls wait for what ended them.
A call that can only wait, and has no known partner, waits throughout.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import compress
from operator import itemgetter

from rvce.core.model.trace import Kind, Role
from rvce.replay.lanes import Lane, PollingLoop
from rvce.replay.matching import Collective, Traffic, by_launch

_NEVER = -(1 << 62)


def find_waits(lanes: list[Lane], traffic: Traffic) -> None:
    """Fill in each lane's `waited`, `waited_for` and `loops`."""
    released = {lane: [_NEVER] * len(lane.call) for lane in lanes}
    for lane in lanes:
        lane.waited_for = [None] * len(lane.call)
        waiting = [total.kind is Kind.WAITING for total in lane.record.calls]
        spans = zip(lane.call, lane.began, lane.ended, strict=True)
        lane.waited = [ended - began if waiting[call] else 0 for call, began, ended in spans]
    for lane, call, partner, until in _releases(traffic):
        if until > released[lane][call]:
            released[lane][call], lane.waited_for[call] = until, partner
            ticks = min(until, lane.ended[call]) - lane.began[call]
            lane.waited[call] = ticks if ticks > 0 else 0
    for launch in by_launch(lanes):
        cuts = [lane.detail_end for lane in launch.values() if lane.record.cut_at]
        for lane in launch.values():
            if cuts:
                _forget_partners(lane, min(cuts))
            _join_polls(lane, released[lane])
            if lane.shows_stuck_call and lane.stuck_in != "MPI_Abort":
                lane.waited[-1] = lane.ended[-1] - lane.began[-1]


def _releases(traffic: Traffic) -> Iterator[tuple[Lane, int, Lane, int]]:
    """A lane's call, a partner that it needed, and when that partner did its part."""
    for sender, send, receiver, posted, receive, _, _, completed, probe in traffic.messages:
        left = sender.began[send]
        yield receiver, receive, sender, left
        if probe is not None:
            yield receiver, probe, sender, left
        if completed is None:
            completed = send
        else:
            yield sender, completed, receiver, left
            if sender.began[completed] < receiver.ended[receive]:
                yield receiver, receive, sender, sender.began[completed]
        for moment in (receiver.began[posted], receiver.began[receive]):
            if left < moment < sender.ended[completed]:
                yield sender, completed, receiver, moment
    for members in traffic.collectives:
        yield from _last_arrivals(members, members)
    for started, finished in traffic.nonblocking:
        yield from _last_arrivals(started + finished, finished)


def _last_arrivals(arrive: Collective, wait: Collective) -> Iterator[tuple[Lane, int, Lane, int]]:
    arrivals = sorted(((lane.began[call], lane) for lane, call in arrive), key=itemgetter(0))
    times = [at for at, _ in arrivals]
    for lane, call in wait:
        place = bisect_right(times, lane.ended[call]) - 1
        while place and arrivals[place][1] is lane:
            place -= 1
        until, last = arrivals[place]
        yield lane, call, last, until


def _forget_partners(lane: Lane, cut: int) -> None:
    """Once a lane's detail has ended, any call may have been waiting for that lane."""
    for call in range(bisect_right(lane.ended, cut), len(lane.call)):
        lane.waited_for[call] = None
        if lane.total(call).kind is not Kind.TRANSFER:
            lane.waited[call] = lane.ended[call] - lane.began[call]


def _join_polls(lane: Lane, released: list[int]) -> None:
    """Give each run of vain polls the partner of the call that ended it."""
    roles, polled = lane.events["role"], Role.POLLED.value
    if polled not in roles:
        return
    vain = list(compress(lane.call_of_event, (role == polled for role in roles)))
    polls, count, after = {lane.call[call] for call in vain}, len(lane.call) - lane.stuck, 0
    for first in vain:
        if first < after:
            continue
        after = first + 1
        while after < count and lane.call[after] in polls and not lane.waited_for[after]:
            after += 1
        partner = lane.waited_for[after] if after < count else None
        if partner is None or partner is lane:
            continue
        began, ended, until = lane.began[first:after], lane.ended[first:after], released[after]
        lane.waited_for[first:after] = [partner] * len(began)
        lane.waited[first:after] = [
            max(0, min(end, until) - start) for start, end in zip(began, ended, strict=True)
        ]
        if lane.call[after] in polls and until > began[0]:
            lane.loops.append(PollingLoop(first, after, min(until, lane.ended[after])))
