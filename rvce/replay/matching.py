"""Pairs each send with its receive, and gathers the calls that make up each collective.

Messages with the same ends, communicator and tag never overtake, so the nth sent is the nth whose
receive was posted. Every member of a communicator calls its collectives in the same order.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, zip_longest
from typing import NamedTuple

from rvce.core.model.trace import Role
from rvce.replay.lanes import Lane

_OLDEST = 0xFFFF  # an age that stands for any greater one too
_MATCHED_PROBES = {"MPI_Mprobe", "MPI_Improbe"}


class Message(NamedTuple):
    """A matched message. All but `size` and `tag` are lanes, or calls in them."""

    sender: Lane
    send: int
    receiver: Lane
    posted: int
    receive: int
    size: int
    tag: int
    completed: int | None  # where a send that did not block was waited for, if that was recorded
    probe: int | None  # the first that found it


Collective = list[tuple[Lane, int]]


class Nonblocking(NamedTuple):
    """A collective that does not block: the calls that started it, and those that completed it."""

    started: Collective
    finished: Collective


@dataclass
class Traffic:
    messages: list[Message] = field(default_factory=list)
    collectives: list[Collective] = field(default_factory=list)
    nonblocking: list[Nonblocking] = field(default_factory=list)
    spawns: list[tuple[Lane, int, Lane]] = field(default_factory=list)
    unreceived: int = 0
    unsent: int = 0  # received, though no send was recorded


def match(lanes: list[Lane]) -> Traffic:
    traffic = Traffic()
    for launch in by_launch(lanes):
        calls = _Sorted(launch)
        _pair_messages(launch, calls, traffic)
        _gather_collectives(calls, traffic)
        traffic.spawns += calls.spawns
    return traffic


def by_launch(lanes: list[Lane]) -> list[dict[int, Lane]]:
    """For each launch, its lanes by rank or tid."""
    launches: dict[int, dict[int, Lane]] = defaultdict(dict)
    for lane in lanes:
        launches[lane.launch][lane.record.id] = lane
    return list(launches.values())


_Route = tuple[int, int, int, int]  # source, target, context and tag
_ByContext = dict[int, dict[Lane, list[int]]]


class _Sorted:
    """A launch's events, by the route or communicator on which they must match."""

    def __init__(self, lanes: dict[int, Lane]) -> None:
        self.sends: dict[_Route, list[tuple[int, int]]] = defaultdict(list)  # event and size
        self.receives: dict[_Route, list[tuple[int, int]]] = defaultdict(list)  # posting and call
        self.probes: dict[_Route, list[int]] = defaultdict(list)
        self.joins: _ByContext = defaultdict(lambda: defaultdict(list))
        self.starts: _ByContext = defaultdict(lambda: defaultdict(list))
        self.completions: dict[Lane, dict[int, int]] = defaultdict(dict)  # a request's event: call
        self.spawns: list[tuple[Lane, int, Lane]] = []
        for lane in lanes.values():
            self._add(lane, lanes)

    def _add(self, lane: Lane, lanes: dict[int, Lane]) -> None:
        own = lane.record.id
        plain, sent, received = map(int, (Role.PLAIN, Role.SENT, Role.RECEIVED))  # for speed
        columns = (lane.events[name] for name in ("role", "peer", "tag", "context", "bytes", "age"))
        for event, call, role, peer, tag, context, size, age in zip(
            count(), lane.call_of_event, *columns
        ):
            if role == plain:
                continue
            if role == sent:
                self.sends[own, peer, context, tag].append((event, size))
            elif role == received and peer in lanes:
                self.receives[peer, own, context, tag].append((max(0, event - age), call))
            elif role == Role.JOINED:
                self.joins[context][lane].append(event)
            elif role == Role.PROBED:
                self.probes[peer, own, context, tag].append(event)
            elif role == Role.STARTED:
                self.starts[context][lane].append(event)
            elif role == Role.COMPLETED and age < _OLDEST:
                self.completions[lane][event - age] = call
            elif role == Role.SPAWNED and peer in lanes:
                self.spawns.append((lane, call, lanes[peer]))


def _pair_messages(lanes: dict[int, Lane], found: _Sorted, traffic: Traffic) -> None:
    for route, out in found.sends.items():
        source, target, _, tag = route
        arrived = sorted(found.receives.pop(route, ()))
        traffic.unreceived += max(0, len(out) - len(arrived))
        traffic.unsent += max(0, len(arrived) - len(out))
        if not arrived:
            continue
        sender, receiver = lanes[source], lanes[target]
        completions, probes = found.completions[sender], _probes(receiver, arrived, found, route)
        traffic.messages += [
            Message(
                sender,
                sender.call_of_event[sent],
                receiver,
                receiver.call_of_event[posted],
                receive,
                size,
                tag,
                completions.get(sent),
                probes.get(posted),
            )
            for (sent, size), (posted, receive) in zip(out, arrived, strict=False)
        ]
    traffic.unsent += sum(map(len, found.receives.values()))


def _probes(
    lane: Lane, arrived: list[tuple[int, int]], found: _Sorted, route: _Route
) -> dict[int, int]:
    """By the posting of each receive, the probe that had found its message.

    A probe finds the message of the next receive to be posted. A matched probe posts its own.
    """
    probes = {}
    if any(total.name in _MATCHED_PROBES for total in lane.record.calls):
        calls = ((posted, lane.call_of_event[posted]) for posted, _ in arrived)
        probes = {at: call for at, call in calls if lane.total(call).name in _MATCHED_PROBES}
    for event in reversed(found.probes.get(route, ())):
        if (place := bisect_left(arrived, (event, 0))) < len(arrived):
            probes[arrived[place][0]] = lane.call_of_event[event]
    return probes


def _gather_collectives(found: _Sorted, traffic: Traffic) -> None:
    traffic.collectives += map(_calls, _in_step(found.joins))
    for members in _in_step(found.starts):
        ends = ((lane, found.completions[lane].get(event)) for lane, event in members)
        finished = [(lane, call) for lane, call in ends if call is not None]
        traffic.nonblocking.append(Nonblocking(_calls(members), finished))


def _in_step(events: _ByContext) -> Iterator[list[tuple[Lane, int]]]:
    """On each communicator, every member's first event, then every member's second, and so on."""
    for members in events.values():
        for nth in zip_longest(*members.values()):
            yield [(lane, at) for lane, at in zip(members, nth, strict=True) if at is not None]


def _calls(events: list[tuple[Lane, int]]) -> Collective:
    return [(lane, lane.call_of_event[event]) for lane, event in events]
