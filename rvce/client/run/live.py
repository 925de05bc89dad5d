"""The near half of following a job whose results come among its output."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import cast

from rvce.client.remote.following import Follower
from rvce.client.remote.session import Session
from rvce.client.run.extending import Tail
from rvce.client.run.fetching import Fetching
from rvce.core.messages.following import Output
from rvce.core.messages.results import Extend
from rvce.core.messages.run import FetchNotes
from rvce.core.messages.sync import Offer
from rvce.core.model.status import JobStatus
from rvce.core.storage.records import Message
from rvce.core.sync.packs import Progress
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Frame


class _EndedError(Exception):
    def __init__(self, job: JobStatus) -> None:
        self.job = job


class _MovedError(Exception):
    """The results have another place from now on."""


class LiveResults:
    """Stands between one connection and the receiver, which so sees only the frames of its sync."""

    def __init__(
        self,
        channel: Channel,
        session: Session,
        follower: Follower,
        fetching: Fetching,
        state: TreeState,
    ) -> None:
        self._channel, self._session, self._follower = channel, session, follower
        assert fetching.live
        self._fetching, self._state, self._extender = fetching, state, fetching.live.extender
        self._on_advance: Callable[[], None] | None = None
        self._tail: Tail | None = None
        self.refuse = channel.refuse

    def receive(self, progress: Progress, on_advance: Callable[[], None] | None) -> JobStatus:
        """Until the job ends. Returns how it did."""
        self._on_advance, fetching = on_advance, self._fetching
        fetching.hear(FetchNotes(), self._follower.id)
        try:
            while True:
                with contextlib.suppress(_MovedError):
                    offer = self.receive_frame().parse(Offer)
                    lane = cast(Channel, self)
                    self.send(fetching.sync(lane, offer, progress))
        except _EndedError as ended:
            return ended.job
        finally:
            self._follower.keep_output()

    def send(self, message: Message, *, more: bool = False) -> None:
        self._channel.send(message, more=more)

    def receive_frame(self) -> Frame:
        while True:
            frame = self._follower.next_frame(self._channel, self._session)
            if frame.command >> 8 == Output.CODE >> 8:
                if job := self._follower.take(frame, self._session, self._on_advance):
                    raise _EndedError(job)
            elif self._tail:
                if self._tail.take(frame):
                    if self._extender.extend(self._tail, self._fetching.landing):
                        self._session.progressed()
                    self._tail = None
            elif frame.command == Extend.CODE:
                self._tail = Tail(frame.parse(Extend), self._state)
            elif frame.command == FetchNotes.CODE:
                self._fetching.hear(frame.parse(FetchNotes), self._follower.id)
                raise _MovedError
            else:
                return frame
