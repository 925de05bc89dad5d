"""`rvce exec`: a command as a step of a running job, or unqueued in the workspace.

It starts once however often the link is cut. Its input and its output are resumable streams.
"""

from __future__ import annotations

import secrets
import tempfile
import threading
from dataclasses import replace

from rvce.client.remote.following import Follower
from rvce.client.remote.session import Session
from rvce.client.remote.spool import Spool
from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.messages.control import Execute, Input, InputWanted
from rvce.core.model.spec import Command
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Channel, Done

_PIECE = 32 << 10
_AHEAD = 1 << 20  # how far reading may run ahead of the link


class Execution:
    """One command. While `run` waits, other threads may `write`, `end_input` and `resize`."""

    def __init__(self, session: Session, command: Command, id: str | None, actor: str = "") -> None:
        self._session = session
        self._request = Execute(command, secrets.token_hex(12), id, session.settings.dir, actor)
        self._follower = Follower(id or "")
        self._changed = threading.Condition()
        self._input = Spool(tempfile.SpooledTemporaryFile(_AHEAD))  # noqa: SIM115
        self._ended = False
        self._size: tuple[int, int] | None = None
        self._channel: Channel | None = None  # while input may be sent on it

    def run(self) -> JobStatus:
        """Run the command and return how it ended. Its output goes to the session's observer."""
        return self._session.converse(self._attach)

    def cancel(self) -> JobStatus:
        """After `run` was interrupted: stop the command, and wait until it has stopped."""
        self._request = replace(self._request, cancel=True)
        return self.run()

    def write(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._input.unsent < _AHEAD)
            self._input.append(data)
            self._changed.notify_all()

    def end_input(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def resize(self, rows: int, columns: int) -> None:
        with self._changed:
            self._size = (rows, columns)
            self._changed.notify_all()

    def _attach(self, channel: Channel) -> JobStatus:
        self._session.expect(channel, filter(None, [self._request.id]))
        channel.send(replace(self._request, cursor=self._follower.cursor))
        offset = channel.receive(InputWanted).offset
        with self._changed:
            self._channel, self._input.sent = channel, offset
        sender = threading.Thread(target=self._send_input, args=[channel], daemon=True)
        sender.start()
        try:
            ending = self._follower.receive(channel, self._session)
        finally:
            with self._changed:
                self._channel = None
                self._changed.notify_all()
        sender.join()
        channel.send(Done(), more=True)
        return ending

    def _send_input(self, channel: Channel) -> None:
        told: Input | None = Input()
        with suppressed("sending a command's input", RvceError):
            while told and (told := self._next_input(channel, told)):
                channel.send(told)
                channel.wait_for_room()

    def _next_input(self, channel: Channel, told: Input) -> Input | None:
        def has_news() -> bool:
            return self._input.unsent > 0 or (told.last, told.size) != (self._ended, self._size)

        with self._changed:
            self._changed.wait_for(lambda: self._channel is not channel or has_news())
            if self._channel is not channel:
                return None
            offset, data = self._input.take(_PIECE)
            self._changed.notify_all()
            return Input(offset, data, self._ended and not self._input.unsent, self._size)
