"""Aligns the nodes' clocks, so that no message arrives before it left.

Clocks that already obey that are left alone. Otherwise each node is shifted so that it leaves
barriers with the rest or, without any, to the middle of what its messages allow. It is then tilted
if it drifts, and any arrival that is still early is held back.
"""

from __future__ import annotations

import statistics
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rvce.replay.lanes import Lane
from rvce.replay.matching import Message, Traffic

# Nobody leaves one of these before everybody has entered it.
_SYNCHRONISING = {"MPI_Barrier", "MPI_Allreduce", "MPI_Allgather", "MPI_Alltoall"}


@dataclass(frozen=True)
class Correction:
    offset: float = 0
    drift: float = 0

    def apply(self, ticks: float) -> int:
        return round(ticks + self.offset + self.drift * ticks)


class _Order(NamedTuple):
    """Something at `left` on one node came before something at `arrived` on another.

    With `together` the two are only expected to be close, as when ranks leave a barrier.
    """

    left: int
    arrived: int
    source: str
    target: str
    together: bool = False

    @property
    def holds(self) -> bool:
        return self.together or self.left <= self.arrived


def align(lanes: list[Lane], traffic: Traffic) -> dict[str, Correction]:
    """Correct the lanes' times, and give the correction of each node that needed one."""
    corrections: dict[str, Correction] = {}
    if len({lane.record.node for lane in lanes}) > 1:
        corrections = _corrections(list(_orders(traffic)), lanes[0].record.node)
    for lane in lanes:
        if correction := corrections.get(lane.record.node):
            lane.began = list(map(correction.apply, lane.began))
            lane.ended = list(map(correction.apply, lane.ended))
            lane.start, lane.end = correction.apply(lane.start), correction.apply(lane.end)
    if any(m.receiver.ended[m.receive] < m.sender.began[m.send] for m in traffic.messages):
        _hold_back(lanes, traffic.messages)
    return corrections


def _orders(traffic: Traffic) -> Iterator[_Order]:
    for sender, send, receiver, _, receive, *_ in traffic.messages:
        source, target = sender.record.node, receiver.record.node
        if source != target:
            yield _Order(sender.began[send], receiver.ended[receive], source, target)
    for (first, own), *others in traffic.collectives:
        for lane, call in others if first.total(own).name in _SYNCHRONISING else ():
            source, target = first.record.node, lane.record.node
            if source != target:
                yield _Order(first.began[own], lane.ended[call], source, target)
                yield _Order(lane.began[call], first.ended[own], target, source)
                yield _Order(first.ended[own], lane.ended[call], source, target, together=True)


def _corrections(orders: list[_Order], reference: str) -> dict[str, Correction]:
    if all(order.holds for order in orders):
        return {}
    shift = _offsets(orders, reference)
    shifted = sorted(_Order(a + shift[s], b + shift[t], s, t, near) for a, b, s, t, near in orders)
    few = len(shifted) // 10 + 1
    early, late = shifted[:few], shifted[-few:]
    first, last = early[few // 2].left, late[few // 2].left
    if first == last or all(order.holds for order in shifted):
        return {node: Correction(offset) for node, offset in shift.items() if offset}
    at_first, at_last = _offsets(early, reference), _offsets(late, reference)
    corrections = {}
    for node, offset in shift.items():
        drift = 0.0
        if node in at_first and node in at_last:
            drift = max(-0.01, min(0.01, (at_last[node] - at_first[node]) / (last - first)))
        corrections[node] = Correction(
            offset + at_first.get(node, 0) + drift * (offset - first), drift
        )
    return corrections


def _offsets(orders: list[_Order], reference: str) -> dict[str, int]:
    ahead: dict[tuple[str, str], int] = {}  # the target's offset less the source's is at least this
    guesses = defaultdict(list)
    for left, arrived, source, target, together in orders:
        if not together:
            ahead[source, target] = max(left - arrived, ahead.get((source, target), left - arrived))
        elif source == reference:
            guesses[target].append(left - arrived)
    nodes = {node for order in orders for node in (order.source, order.target)}
    least = _raise({reference: 0}, ahead, len(nodes))
    most = _raise({reference: 0}, {(b, a): by for (a, b), by in ahead.items()}, len(nodes))
    offsets = {}
    for node in nodes:
        if node in guesses:
            offsets[node] = statistics.median_low(guesses[node])
        elif node in least and node in most:
            offsets[node] = (least[node] - most[node]) // 2
        else:
            offsets[node] = max(0, least.get(node, 0)) - max(0, most.get(node, 0))
    if least[reference] == 0:  # otherwise the clocks drift, and no offsets suit every message
        offsets = _raise(offsets, ahead, len(nodes))
    return {node: offset - offsets.get(reference, 0) for node, offset in offsets.items()}


def _raise(
    offsets: dict[str, int], ahead: dict[tuple[str, str], int], rounds: int
) -> dict[str, int]:
    """Bellman and Ford's relaxation. With drift it would never settle, hence `rounds`."""
    for _ in range(rounds):
        before = dict(offsets)
        for (source, target), by in ahead.items():
            if source in before:
                least = before[source] + by
                offsets[target] = max(least, offsets.get(target, least))
        if offsets == before:
            break
    return offsets


def _hold_back(lanes: list[Lane], messages: list[Message]) -> None:
    """Walk the lanes in causal order, ending no receive before its send began."""
    needs: dict[tuple[Lane, int], list[tuple[Lane, int]]] = defaultdict(list)
    for message in messages:
        needs[message.receiver, message.receive].append((message.sender, message.send))
    reached = dict.fromkeys(lanes, -1)
    blocked: dict[tuple[Lane, int], list[Iterator[tuple[Lane, int]]]] = defaultdict(list)

    def walk(lane: Lane) -> Iterator[tuple[Lane, int]]:
        floor = lane.start
        for call in range(len(lane.call)):
            floor = lane.began[call] = max(floor, lane.began[call])
            reached[lane] = call
            ready.extend(blocked.pop((lane, call), ()))
            for sender, send in needs.get((lane, call), ()):
                if reached[sender] < send:
                    yield sender, send
                floor = max(floor, sender.began[send])
            floor = lane.ended[call] = max(floor, lane.ended[call])

    ready: deque[Iterator[tuple[Lane, int]]] = deque(map(walk, lanes))
    while ready or blocked:
        if not ready:  # threads that share a lane can make a cycle
            ready.extend(blocked.popitem()[1])
        walker = ready.popleft()
        if need := next(walker, None):
            blocked[need].append(walker)
