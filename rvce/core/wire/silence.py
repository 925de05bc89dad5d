"""When silence calls for a ping, and when it means a dead link. Pure: times are passed in.

Only a watchful end judges that, which an agent never is, so this is not in the agent's base.
"""

from __future__ import annotations

from rvce.core.wire.flow import Flow

_LEAST_PATIENCE, _MOST_PATIENCE = 10.0, 90.0
_PROMPT = 2.0  # most requests are answered by now, which spares them a ping and its two packets
# SSH hands over whole packets only, so a live link can be silent for as long as one takes.
_SSH_PACKET = 32 << 10
_SLOWEST_RATE = 1000.0


class Silence:
    """What has been heard on a link. `flow` tells what was sent on it, and so what is owed."""

    def __init__(self, flow: Flow, now: float) -> None:
        self._flow = flow
        self.heard_at = now
        self._asked_at: int | None = None  # where a request began, until anything comes back
        self._arrived, self._counted_from = 0, now  # bytes, and since when
        self._arrival_rate = 0.0
        self._longest = 0.0  # the longest silence that the link has come back from

    def on_request(self, now: float) -> None:
        self._asked_at, self.heard_at = self._flow.sent, now

    def on_receive(self, size: int, now: float, promised: bool = False) -> None:
        """These bytes were `promised` if the other end had said that more was to come."""
        asked = self.heard_at if promised else self._flow.waiting_since
        if asked is not None:
            late = now - max(asked, self.heard_at) - (self._flow.round_trip or 0)
            self._longest = max(self._longest, late)
        self.heard_at, self._asked_at = now, None
        self._arrived += size
        if (seconds := now - self._counted_from) >= 2:
            self._arrival_rate = max(self._arrival_rate, self._arrived / seconds)
            self._arrived, self._counted_from = 0, now

    def ping_at(self, quiet: float) -> float:
        """When silence should be questioned, if `quiet` seconds of it are usual."""
        return self.heard_at + (quiet if self._asked_at is None else min(quiet, _PROMPT))

    def dead_at(self) -> float | None:
        """When the link counts as dead unless something arrives; None if nothing is owed."""
        flow, packet = self._flow, _SSH_PACKET
        if flow.waiting_since is None:
            return None
        if self._asked_at is not None:
            packet = min(flow.sent - self._asked_at, packet)
        rate = max(_SLOWEST_RATE, (flow.rate or 0) / 2, self._arrival_rate / 2)
        # TCP doubles its wait with each loss in a row, so one silence foretells longer ones.
        learned = min(8 * self._longest, _MOST_PATIENCE)
        patience = max(_LEAST_PATIENCE, 4 * (flow.round_trip or 0), learned) + packet / rate
        return max(flow.waiting_since, self.heard_at) + patience
