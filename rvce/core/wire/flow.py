"""How much to keep in flight. Pure: times are passed in.

The sender marks a frame now and then, and the other end acknowledges it. Those round trips give
the link's delay and rate, and so a window of a little over one bandwidth-delay product. A lost
packet holds up all that follows it while TCP goes on sending, so stalls widen the window.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

_FIRST_WINDOW, _LEAST_WINDOW, _MOST_WINDOW = 64 << 10, 8 << 10, 8 << 20
_SLACK = 0.25  # seconds of data to queue beyond the link's own delay


class _Probe(NamedTuple):
    position: int
    sent_at: float
    since_position: int  # what had been acknowledged when it left,
    since: float  # and when


class Flow:
    def __init__(self, now: float) -> None:
        self.sent = self.acknowledged = self._probed = 0
        self.round_trip: float | None = None
        self.rate: float | None = None  # bytes a second, once enough has been sent to tell
        self.window = float(_FIRST_WINDOW)
        self._probes: deque[_Probe] = deque()
        self._last_ack = (0, now)
        self._sent_at = now
        self._stall = 0.0  # how late acknowledgements have been of late

    @property
    def room(self) -> int:
        room = int(self.window) - (self.sent - self.acknowledged)
        # The window can shrink below what has left unmarked, so that only a further frame opens it.
        return room if self._probes else max(room, 1)

    @property
    def waiting_since(self) -> float | None:
        """When the oldest unanswered probe left."""
        return self._probes[0].sent_at if self._probes else None

    def on_send(self, size: int, now: float, probe: bool = False) -> bool:
        """Count a frame, and say whether it should ask for an acknowledgement."""
        if not self._probes and now - self._sent_at > (self.round_trip or 0):
            self._last_ack = (self.sent, now)  # a pause says nothing about the rate
        self._sent_at = now
        self.sent += size
        if probe or self.sent - self._probed >= self.window / 4:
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
