"""`rvce exec`: a command as a step of a running job, or unqueued in the workspace.

It starts once however often the link is cut. Its input and its output are resumable streams.
"""

from __future__ import annotations

import secrets
from dataclasses import replace

from rvce.client.remote.following import Follower, asks_for_places
from rvce.client.remote.input import InputSender
from rvce.client.remote.session import Session
from rvce.core.messages.control import Execute
from rvce.core.model.spec import Command
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Channel


class Execution:
    """One command. While `run` waits, other threads may write to its `input`."""

    def __init__(self, session: Session, command: Command, id: str | None, actor: str = "") -> None:
        self._session = session
        request = Execute(command, secrets.token_hex(12), id, session.settings.dir, actor)
        self._request = replace(request, places=asks_for_places(session, id))
        self._follower = Follower(id or "")
        self._interrupted = False
        self.input = InputSender()

    def run(self) -> JobStatus:
        """Run the command and return how it ended. Its output goes to the session's observer."""
        return self._session.converse(self._attach)

    def interrupt(self) -> None:
        """From another thread: make `run` raise LinkError."""
        self._interrupted = True
        self._session.interrupt()

    def cancel(self) -> JobStatus:
        """After `run` was interrupted: stop the command, and wait until it has stopped."""
        self._request = replace(self._request, cancel=True)
        if not self._interrupted:
            return self.run()
        with self._session.beside(self._session.observer) as self._session:
            return self.run()

    def _attach(self, channel: Channel) -> JobStatus:
        self._session.expect(channel, filter(None, [self._request.id]))
        channel.send(replace(self._request, cursor=self._follower.cursor))
        return self.input.attend(channel, self._session, self._follower)
