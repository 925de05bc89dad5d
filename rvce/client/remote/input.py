"""Sending a step's input, once each byte, however often the link is cut.

It is kept until the far end has stored it, and is read no further ahead than the step allows.
"""

from __future__ import annotations

import threading
import time

from rvce.client.remote.following import Follower
from rvce.client.remote.session import Session
from rvce.client.remote.spool import Spool
from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.messages.control import INPUT_AHEAD, Input, InputWanted
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Channel, Done

_PIECE = 32 << 10
_AHEAD = 1 << 20  # how far reading may run ahead of the link
_LAST_PIECE = 0.1  # seconds for it to be stored, which for a few keys is never confirmed


class InputSender:
    """One step's input. While `attend` waits, other threads may `write`, `end` and `resize`."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._spool = Spool()
        self._ended = False
        self._size: tuple[int, int] | None = None
        self._channel: Channel | None = None  # while input may be sent on it
        self._base: int | None = None  # how much an earlier command had sent
        self._limit = 0
        self.is_delivered = False  # the far end has all of it, and its end

    @property
    def has_begun(self) -> bool:
        return self._base is not None

    def write(self, data: bytes, wait: bool = True) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not wait or self._spool.unsent < _AHEAD)
            self._spool.append(data)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def resize(self, rows: int, columns: int) -> None:
        with self._changed:
            self._size = (rows, columns)
            self._changed.notify_all()

    def drain(self, timeout: float) -> bool:
        """Give what was written a moment to leave. False if it has not."""
        with self._changed:
            has_left = self._changed.wait_for(lambda: not self._spool.unsent, timeout)
        time.sleep(_LAST_PIECE)
        return has_left

    def attend(self, channel: Channel, session: Session, follower: Follower) -> JobStatus:
        """After the request: send input, and give the rest to `follower`, until the ending."""
        wanted = channel.receive(InputWanted)
        with self._changed:
            self._base = wanted.offset if self._base is None else self._base
            self._channel, self._spool.sent = channel, wanted.offset - self._base
            self._hear(wanted, session)
        sender = threading.Thread(target=self._send, args=[channel], daemon=True)
        sender.start()
        try:
            ending = None
            while not ending:
                frame = follower.next_frame(channel, session)
                if frame.command == InputWanted.CODE:
                    self._hear(frame.parse(InputWanted), session)
                else:
                    ending = follower.take(frame, session)
        finally:
            with self._changed:
                self._channel = None
                self._changed.notify_all()
        sender.join()
        channel.send(Done(), more=True)
        return ending

    def _hear(self, wanted: InputWanted, session: Session) -> None:
        with self._changed:
            base = self._base or 0
            if wanted.offset - base > self._spool.start:
                session.progressed()
            self._spool.drop(min(wanted.offset - base, self._spool.sent))
            self._limit = wanted.read + INPUT_AHEAD - base
            self.is_delivered = wanted.whole
            self._changed.notify_all()

    def _send(self, channel: Channel) -> None:
        told: Input | None = Input()
        with suppressed("sending input", RvceError):
            while told and (told := self._next(channel, told)):
                channel.send(told)
                channel.wait_for_room()

    def _next(self, channel: Channel, told: Input) -> Input | None:
        spool = self._spool

        def is_last() -> bool:
            return self._ended and not spool.unsent

        def has_news() -> bool:
            may_send = spool.unsent and spool.sent < self._limit
            return bool(may_send) or (told.last, told.size) != (is_last(), self._size)

        with self._changed:
            self._changed.wait_for(lambda: self._channel is not channel or has_news())
            # The far end lets go of the input when the step ends.
            if self._channel is not channel or spool.sent < spool.start:
                return None
            offset, data = spool.take(_PIECE)
            self._changed.notify_all()
            return Input((self._base or 0) + offset, data, is_last(), self._size)
