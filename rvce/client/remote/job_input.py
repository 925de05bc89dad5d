"""The input of `rvce run --tty` and `--stdin`, which goes by a session beside the run's."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable

from rvce.client.remote.following import Follower
from rvce.client.remote.input import InputSender
from rvce.client.remote.jobs import raise_refusals
from rvce.client.remote.session import Session
from rvce.core.errors import LinkError, RvceError
from rvce.core.log import suppressed
from rvce.core.messages.control import AbandonInput, Effects, Feed
from rvce.core.storage import durable
from rvce.core.wire.channel import Channel

_PARTING = 0.3  # seconds


class JobInput:
    """Sends a job's `input` from `start` until `close`. If it cannot, it calls `on_error`."""

    def __init__(self, beside: Session, id: str, on_error: Callable[[], None]) -> None:
        self._session, self._id, self._on_error = beside.beside(), id, on_error
        self._token = secrets.token_hex(12)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self.input = InputSender()
        self.error: RvceError | None = None

    def start(self) -> None:
        self._thread.start()

    def close(self, job_has_ended: bool) -> None:
        self._closed.set()
        if job_has_ended and self.input.has_begun:
            self._thread.join(_PARTING)  # a conversation that ends well leaves its agent for reuse
        if self._thread.is_alive():
            self._session.interrupt()

    def _send(self) -> None:
        try:
            with self._session:
                while not self._closed.is_set():
                    # It is for the run's own session to give up on the link.
                    with suppressed("sending a job's input", LinkError):
                        self._session.converse(self._attach)
                        return
                    self._closed.wait(1)
        except (RvceError, OSError) as error:
            if not self._closed.is_set():
                self.error = durable.explained(error)
                self._on_error()

    def _attach(self, channel: Channel) -> None:
        self._session.expect(channel, [self._id])
        channel.send(Feed(self._id, self._token, again=self.input.has_begun))
        try:
            self.input.attend(channel, self._session, Follower(self._id))
        finally:
            if channel.bytes_down:  # or an idle keyboard would make each reconnection slower
                self._session.progressed()


def abandon(session: Session, id: str) -> bool:
    """Say that no more input will come. True if the job lacked some, and so has been cancelled."""
    effects = session.call(AbandonInput(id, secrets.token_hex(8)), Effects, [id]).effects
    raise_refusals(effects)
    return bool(effects)
