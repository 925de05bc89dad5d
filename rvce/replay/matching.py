"""Pairs each send with its receive, and gathers the calls that make up each collective.

Messages with the same ends, communicator and tag never overtake, so the nth sent is the nth whose
receive was posted. Every member of a communicator calls its collectives in the same order.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count, zip_longest
from typing import NamedTuple

from rvce.core.model.trace import Role
from rvce.replay.lanes import Lane


class Message(NamedTuple):
    """A matched message. `send`, `posted` and `receive` are calls in their lanes."""

    sender: Lane
    send: int
    receiver: Lane
    posted: int
    receive: int
    size: int
    tag: int


Collective = list[tuple[Lane, int]]


@dataclass
class Traffic:
    messages: list[Message] = field(default_factory=list)
    collectives: list[Collective] = field(default_factory=list)
    spawns: list[tuple[Lane, int, Lane]] = field(default_factory=list)
    unreceived: int = 0
    unsent: int = 0  # received, though no send was recorded


def match(lanes: list[Lane]) -> Traffic:
    traffic = Traffic()
    for launch in by_launch(lanes):
        _match_launch(launch, traffic)
    return traffic


def by_launch(lanes: list[Lane]) -> list[dict[int, Lane]]:
    """For each launch, its lanes by rank or tid."""
    launches: dict[int, dict[int, Lane]] = defaultdict(dict)
    for lane in lanes:
        launches[lane.launch][lane.record.id] = lane
    return list(launches.values())


def _match_launch(lanes: dict[int, Lane], traffic: Traffic) -> None:
    sends: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    receives: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    joins: dict[int, dict[Lane, Collective]] = defaultdict(lambda: defaultdict(list))
    sent, received, joined, spawned = map(
        int, (Role.SENT, Role.RECEIVED, Role.JOINED, Role.SPAWNED)
    )
    for own, lane in lanes.items():
        columns = (lane.events[name] for name in ("role", "peer", "tag", "context", "bytes", "age"))
        for event, call, role, peer, tag, context, size, age in zip(
            count(), lane.call_of_event, *columns
        ):
            if role == sent:
                sends[own, peer, context, tag].append((call, size))
            elif role == received and peer in lanes:
                receives[peer, own, context, tag].append((max(0, event - age), call))
            elif role == joined:
                joins[context][lane].append((lane, call))
            elif role == spawned and peer in lanes:
                traffic.spawns.append((lane, call, lanes[peer]))
    for route, out in sends.items():
        source, target, _, tag = route
        arrived = sorted(receives.pop(route, ()))
        traffic.unreceived += max(0, len(out) - len(arrived))
        traffic.unsent += max(0, len(arrived) - len(out))
        if arrived:
            sender, receiver = lanes[source], lanes[target]
            traffic.messages += [
                Message(sender, send, receiver, receiver.call_of_event[posted], receive, size, tag)
                for (send, size), (posted, receive) in zip(out, arrived, strict=False)
            ]
    traffic.unsent += sum(map(len, receives.values()))
    for members in joins.values():
        traffic.collectives += [list(filter(None, nth)) for nth in zip_longest(*members.values())]
