"""How much to keep in flight, and how long silence may last. Pure: times are passed in.

The sender marks a frame now and then, and the other end acknowledges it. Those round trips give
the link's delay and rate, and so a window of a little over one bandwidth-delay product. A lost
packet holds up all that follows it while TCP goes on sending, so stalls widen the window.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

_FIRST_WINDOW, _LEAST_WINDOW, _MOST_WINDOW = 64 << 10, 8 << 10, 8 << 20
_SLACK = 0.25  # seconds of data to queue beyond the link's own delay
_LEAST_PATIENCE, _MOST_PATIENCE = 10.0, 90.0
_PROMPT = 2.0  # most requests are answered by now, which spares them a ping and its two packets
# SSH hands over whole packets only, so a live link can be silent for as long as one takes.
_SSH_PACKET = 32 << 10
_SLOWEST_RATE = 1000.0


class _Probe(NamedTuple):
    position: int
    sent_at: float
    since_position: int  # what had been acknowledged when it left,
    since: float  # and when


class Flow:
    def __init__(self, now: float) -> None:
        self.sent = self.received = 0
        self.round_trip: float | None = None
        self.rate: float | None = None  # bytes a second, once enough has been sent to tell
        self.heard_at = now
        self.window = float(_FIRST_WINDOW)
        self.acknowledged = self._probed = 0
        self._probes: deque[_Probe] = deque()
        self._last_ack = (0, now)
        self._asked_at: int | None = None  # where a request began, until anything comes back
        self._sent_at = now
        self._arrivals = (0, now)
        self._arrival_rate = 0.0
        self._stall = 0.0  # how late acknowledgements have been of late
        self._silence = 0.0  # the longest that the link has come back from

    @property
    def room(self) -> int:
        return int(self.window) - (self.sent - self.acknowledged)

    @property
    def waiting_since(self) -> float | None:
        """When the oldest unanswered probe left."""
        return self._probes[0].sent_at if self._probes else None

    def on_request(self, now: float) -> None:
        self._asked_at, self.heard_at = self.sent, now

    def ping_at(self, quiet: float) -> float:
        """When silence should be questioned, if `quiet` seconds of it are usual."""
        return self.heard_at + (quiet if self._asked_at is None else min(quiet, _PROMPT))

    def on_send(self, size: int, now: float, probe: bool = False) -> bool:
        """Count a frame, and say whether it should ask for an acknowledgement."""
        if not self._probes and now - self._sent_at > (self.round_trip or 0):
            self._last_ack = (self.sent, now)  # a pause says nothing about the rate
        self._sent_at = now
        self.sent += size
        full = self.room <= 0 and not self._probes
        if probe or full or self.sent - self._probed >= self.window / 4:
            self._probed = self.sent
            self._probes.append(_Probe(self.sent, now, *self._last_ack))
            return True
        return False

    def on_ack(self, now: float) -> None:
        """Acknowledgements come in order, one for each probe."""
        if not self._probes:
            return
        probe = self._probes.popleft()
        delay = now - probe.sent_at
        self.round_trip = trip = min(delay, self.round_trip or delay)
        if self.rate:
            due = max(self._last_ack[1], probe.sent_at + trip)
            late = now - due - (probe.position - self.acknowledged) / self.rate
            self._stall = min(max(late, 0.95 * self._stall), 2 * trip + 1)
        self.acknowledged = probe.position
        self._last_ack = (probe.position, now)
        delivered = probe.position - probe.since_position
        if delivered < _LEAST_WINDOW // 2:
            return
        rate = delivered / max(now - probe.since, 1e-4)
        window = rate * (1.5 * trip + _SLACK + 3 * self._stall)
        window = min(max(window, _LEAST_WINDOW), _MOST_WINDOW)
        # A low figure means a slow link only if data was queueing; else the sender was idle.
        if delay > 2 * (trip + _SLACK):
            self.rate, self.window = rate, window
        else:
            self.rate, self.window = max(rate, self.rate or 0), max(window, self.window)

    def on_receive(self, size: int, now: float, promised: bool = False) -> None:
        """These bytes were `promised` if the other end had said that more was to come."""
        if promised or self._probes:
            owed = self.heard_at if promised else max(self._probes[0].sent_at, self.heard_at)
            self._silence = max(self._silence, now - owed - (self.round_trip or 0))
        self.received += size
        self.heard_at, self._asked_at = now, None
        before, since = self._arrivals
        if now - since >= 2:
            self._arrival_rate = max(self._arrival_rate, (self.received - before) / (now - since))
            self._arrivals = (self.received, now)

    def dead_at(self) -> float | None:
        """When the link counts as dead unless something arrives; None if nothing is owed."""
        asked = self.waiting_since
        if asked is None:
            return None
        packet = _SSH_PACKET
        if self._asked_at is not None:
            packet = min(self.sent - self._asked_at, packet)
        rate = max(_SLOWEST_RATE, (self.rate or 0) / 2, self._arrival_rate / 2)
        # TCP doubles its wait with each loss in a row, so one silence foretells longer ones.
        learned = min(8 * self._silence, _MOST_PATIENCE)
        patience = max(_LEAST_PATIENCE, 4 * (self.round_trip or 0), learned) + packet / rate
        return max(asked, self.heard_at) + patience
