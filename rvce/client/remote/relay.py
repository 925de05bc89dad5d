"""The near end's way to a relay: a channel of its own, within the data frames of an agent's."""

from __future__ import annotations

import threading

from rvce.core.errors import LinkError, RvceError
from rvce.core.wire import frames
from rvce.core.wire.channel import Channel, Done

_QUIET = 10.0


class RelayStream:
    """What follows `Attached`, until each end has said `Done`."""

    def __init__(self, agent: Channel) -> None:
        self._agent = agent
        self._writing = threading.Lock()
        self._finished = False
        self._failure: RvceError | None = LinkError("the link closed")

    def read(self) -> bytes:
        try:
            frame = self._agent.receive_frame(_QUIET)
            if frame.command == frames.DATA:
                return frame.payload
            frame.parse(Done)
            self._failure = None
        except RvceError as error:
            self._failure = error
        return b""

    def write(self, data: bytes) -> None:
        with self._writing:
            if not self._finished:
                self._agent.send_data(data)
                self._agent.wait_for_room(0)  # which lets a few bytes leave at once

    def finish(self) -> None:
        """Once it has ended: free the agent if the relay has gone, or raise what else failed."""
        if self._failure:
            raise self._failure
        with self._writing:
            self._finished = True
            self._agent.send(Done())

    def close(self) -> None:
        """The agent's channel is its session's to end."""

    release = abandon = close
