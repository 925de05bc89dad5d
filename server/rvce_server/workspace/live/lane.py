"""Two threads on one channel: the job's output goes ahead, and results fill what room is left."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, cast

from rvce.core.errors import LinkError
from rvce.core.messages.following import Finished
from rvce.core.storage.records import Message
from rvce.core.wire import frames
from rvce.core.wire.channel import Channel

_QUEUED = 0.2  # seconds of results that may wait to leave, ahead of any output
_BEHIND_FOR = 0.5  # seconds after a wait for room, in which the link counts as what holds them up


class Lanes:
    """Runs `follow` on a thread. Its `Finished` is held back until the block has ended."""

    def __init__(self, channel: Channel, follow: Callable[[Channel], object]) -> None:
        self._channel, self._output = channel, _OutputLane(channel)
        self.bulk = cast(Channel, _BulkLane(channel, self._output))
        self._thread = threading.Thread(target=self._guard, args=[follow], daemon=True)
        self._over = threading.Event()
        self._error: Exception | None = None

    def __enter__(self) -> Lanes:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._output.closed = True
        self._thread.join()
        if self._output.ending and not failure:
            self._channel.send(self._output.ending, more=True)

    def has_ended(self, timeout: float = 0) -> bool:
        """Whether the job has, and all its output has been sent."""
        if self._over.wait(max(0, timeout)) and self._error:
            raise self._error
        return self._over.is_set() and not self._error

    def _guard(self, follow: Callable[[Channel], object]) -> None:
        try:
            follow(cast(Channel, self._output))
        except Exception as error:
            self._error = error
        self._over.set()


class _Lane:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)


class _OutputLane(_Lane):
    closed = False
    ending: Finished | None = None
    waits_until = 0.0

    def send(self, message: Message, *, more: bool = False) -> None:
        if isinstance(message, Finished):
            self.ending = message
        else:
            self._channel.send(message, more=more)

    def poll(self) -> bool:
        if self.closed:
            raise LinkError("the results could not be sent")
        return self._channel.poll()

    def wait_for_room(self, timeout: float) -> bool:
        self.waits_until = max(self.waits_until, time.monotonic() + 1.5 * timeout)
        if has_room := self._channel.wait_for_room(timeout):
            self.waits_until = 0
        return has_room


class _BulkLane(_Lane):
    def __init__(self, channel: Channel, output: _OutputLane) -> None:
        super().__init__(channel)
        self._output = output
        self._behind_until = 0.0

    def send_data(self, data: bytes) -> None:
        channel, start = self._channel, 0
        if self._output.closed:  # there is no more output to make way for
            return channel.send_data(data)
        while start < len(data):
            most = max(8192, int(channel.rate(ask=False) * _QUEUED))
            if channel.backlog > most or time.monotonic() < self._output.waits_until:
                channel.wait_for_room(0.01)  # which raises if the link has ended
                time.sleep(0.005)
                self._behind_until = time.monotonic() + _BEHIND_FOR
            else:
                # So short a queue often runs dry, which would pass for having nothing to send.
                options = frames.MORE * (time.monotonic() < self._behind_until)
                channel.send_data(data[start : start + most // 2], options)
                start += most // 2
        return None
