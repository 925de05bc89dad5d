"""When one more connection is worth a login. Pure: times and counters are passed in.

TCP slows down at every lost packet. On a clean link it loses one only after it has filled the
queue in front of the bottleneck, and then more connections would gain nothing. Loss with no queue
means that the link has room to spare.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from rvce.link.bonding.tcp import Counters

MOST = 8  # what `connections = auto` means
_LONG = 8.0  # seconds still to go, for which a login pays
_LONG_UNSEEN = 60.0  # the same, where loss cannot be seen and a second connection is a trial
_RECENT, _TRIAL, _FORGOTTEN = 3.0, 15.0, 30.0
_GAIN = 1.1
_FAST = 10e6  # bytes a second, past which bonding would be the slower part


class Loss:
    """What the kernel's counters say of the connection that carries a transfer."""

    def __init__(self, upward: bool, start: dict[bytes, Counters], minds_queues: bool) -> None:
        self._upward, self._start, self._minds_queues = upward, start, minds_queues
        self._key: bytes | None = None
        self._lost = 0
        self._quiet_from = 0.0
        self._losses: deque[float] = deque()
        self._trips: deque[float] = deque(maxlen=16)
        self.limits_rate = self.has_queue = False

    def observe(self, now: float, found: dict[bytes, Counters], moved: int) -> None:
        """`moved` is how much the transfer has carried, by which its connection is known."""
        if self._key is None and moved > 30_000:
            alike = [
                key
                for key in found.keys() & self._start.keys()
                if moved / 2 < self._bytes(found[key]) - self._bytes(self._start[key]) < 3 * moved
            ]
            self._key = max(alike, key=lambda key: found[key].least_round_trip, default=None)
        if self._key not in found:
            return
        counters = found[self._key]
        trip = (counters.round_trip if self._upward else counters.receivers_round_trip) / 1e6
        self._trips.append(trip)
        least = counters.least_round_trip / 1e6
        if min(self._trips) > 4 * least:  # the path has changed, and the kernel is slow to forget
            least = min(self._trips)
        before = self._lost or self._losses_of(self._start[self._key])
        self._lost = self._losses_of(counters)
        self.has_queue = self._minds_queues and trip > 1.06 * least + 0.025
        if self.has_queue:  # what it dropped goes on showing for some round trips
            self._quiet_from = now + 4 * trip + 0.5
            self._losses.clear()
        elif self._lost > before and now > self._quiet_from:
            self._losses.append(now)
        while self._losses and self._losses[0] < now - _FORGOTTEN:
            self._losses.popleft()
        self.limits_rate = bool(self._losses) and self._losses[-1] - self._losses[0] > 2 * least

    def _bytes(self, counters: Counters) -> int:
        return counters.sent if self._upward else counters.received

    def _losses_of(self, counters: Counters) -> int:
        return counters.sent_again if self._upward else counters.out_of_order


class Sample(NamedTuple):
    time: float
    moved: int  # bytes on the link
    done: int  # bytes of content
    lulls: int


class Growth:
    """One transfer's course. `loss` is None where the system does not tell of it."""

    def __init__(self, first: Sample, most: int, cap: float | None, loss: Loss | None) -> None:
        self._first = self._joined = first
        self._most, self._loss = most, loss
        self._enough = min(_FAST, 0.8 * (cap or _FAST))
        self._recent = deque([first])
        self._rates: list[float] = []  # with one connection, two, and so on, but not the latest

    def observe(self, sample: Sample) -> None:
        self._recent.append(sample)
        while sample.time - self._recent[1].time >= _RECENT:
            self._recent.popleft()

    def joined(self) -> None:
        self._rates.append(_rate(self._joined, self._recent[-1]))
        self._joined = self._recent[-1]

    def wants_more(self, total: int) -> bool:
        """Whether to add a connection, in a transfer of `total` bytes of content."""
        since, now = self._recent[0], self._recent[-1]
        count, loss = len(self._rates) + 1, self._loss
        rate, done = _rate(since, now), now.done - self._first.done
        if count >= self._most or now.time - since.time < _RECENT or rate >= self._enough:
            return False
        to_move = (total - now.done) * (now.moved - self._first.moved) / max(done, 1)
        if not (rate and done) or to_move / rate < (_LONG if loss else _LONG_UNSEEN):
            return False
        if count == 1:  # a sender that has had nothing to send is not held back by the link
            return now.lulls == since.lulls and (not loss or loss.limits_rate)
        if not loss:
            return rate > _GAIN * self._rates[-1]
        # A connection starts fast, until its first loss, so the rate with one is no yardstick.
        # Rates under loss swing widely, and the newest has not yet got up to speed, so a gain
        # shows only against the rate with two fewer.
        gains = count <= 3 or rate > _GAIN * self._rates[count - 3]
        return gains and not loss.has_queue

    @property
    def trial_failed(self) -> bool:
        now = self._recent[-1]
        if self._loss or len(self._rates) != 1 or now.time - self._joined.time < _TRIAL:
            return False
        return _rate(self._joined, now) < _GAIN * self._rates[0]


def _rate(since: Sample, now: Sample) -> float:
    return (now.moved - since.moved) / max(now.time - since.time, 1e-3)
