"""The near end of following: output and status go to the observer, and the cursor keeps up.

The cursor moves only once the observer has been given a piece, so it is where to resume.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rvce.client.observer import Display, OutputSkipped, wants_places
from rvce.client.records.last_known import OUTPUT_KEPT, LastKnown
from rvce.client.remote.session import Session
from rvce.core.messages.following import Finished, Output, Places, Update
from rvce.core.model.status import Cursor, JobStatus
from rvce.core.storage.records import Message
from rvce.core.text import size_text
from rvce.core.wire import resumable
from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Frame

QUIET = 60  # seconds of silence before a ping
_ALIVE_FOR = 30  # a connection that stayed up this long was progress, even for a silent job
_KEEP_EVERY = 2.0


def asks_for_places(session: Session, id: str | None) -> bool:
    """Only the folder's own jobs ran on its files. With no id, the workspace itself is meant."""
    if not (wants_places(session.observer) and session.records):
        return False
    return not id or bool(session.record_of(id))


@dataclass(eq=False, repr=False)
class Follower:
    """Receives one job's output and status. The same one serves each reconnection."""

    id: str
    cursor: Cursor = field(default_factory=Cursor)
    status: JobStatus | None = None
    last_known: LastKnown | None = None
    _output_tail: bytes = b""
    _unkept_since: float | None = None

    def __post_init__(self) -> None:
        if self.last_known and self.cursor != Cursor() and (seen := self.last_known.output()):
            self._output_tail = seen[0]

    def receive(
        self, channel: Channel, session: Session, on_advance: Callable[[], None] | None = None
    ) -> JobStatus:
        """Receive until the job ends, and return its last status. The observer gets the others."""
        try:
            while not (ending := self.take(self.next_frame(channel, session), session, on_advance)):
                pass
            return ending
        finally:
            self.keep_output()

    def next_frame(self, channel: Channel, session: Session) -> Frame:
        heard = channel.bytes_down
        while not channel.poll(_ALIVE_FOR, QUIET):
            if channel.bytes_down > heard:
                session.progressed()
            self.keep_output()
        return channel.receive_frame()

    def take(
        self, frame: Frame, session: Session, on_advance: Callable[[], None] | None = None
    ) -> JobStatus | None:
        """Act on one message. If it is the last, return how the job ended."""
        message: Message = frame.parse(Output, Update, Finished, Places)
        if isinstance(session.observer, Display):
            self._prepare(session.observer, message, session)
        if isinstance(message, Places):
            return None  # it comes on every connection, and so is no progress
        session.progressed()
        if isinstance(message, Finished):
            if self.last_known:
                self.last_known.hear_ending(message)
            return replace(message.job, id=message.job.id or self.id)
        if isinstance(message, Update):
            self._update(message, session)
        elif isinstance(message, Output):
            self._output(message, session)
            if on_advance:
                on_advance()
        return None

    def _prepare(self, display: Display, message: Message, session: Session) -> None:
        if isinstance(message, Output):
            display.on_running(not (message.log or self.cursor.log).startswith("build"))
        elif isinstance(message, Update) and message.job.state.started:
            display.on_running(True)
        elif isinstance(message, Places) and session.records:
            display.on_places(message.paths, session.records.folder)
        elif isinstance(message, Finished):
            display.on_output_end()

    def _update(self, update: Update, session: Session) -> None:
        status = replace(update.job, id=self.id)
        if status == self.status:
            return
        self.status = status
        if self.last_known:
            self.last_known.hear(status)
        if not status.state.final:
            session.observer.on_status(status)
        elif not session.observer.may_skip_output:
            left = size_text(update.left)
            session.observer.on_notice(f"{status.summary()}; {left} of its output is still to come")

    def _output(self, output: Output, session: Session) -> None:
        if output.skipped:
            notice = OutputSkipped(
                f"skipped {size_text(output.skipped)} of output, which came faster than the link "
                f"carries; `rvce logs {self.id}` has it all"
            )
            session.observer.on_notice(notice)
        if output.blob:
            session.observer.on_output("stderr" if output.stderr else "stdout", output.blob)
            self._output_tail = (self._output_tail + output.blob)[-OUTPUT_KEPT:]
            self._unkept_since = self._unkept_since or time.monotonic()
            if time.monotonic() > self._unkept_since + _KEEP_EVERY:
                self.keep_output()
        self.cursor = resumable.advance(self.cursor, len(output.blob), output.log, output.end)

    def keep_output(self) -> None:
        if self.last_known and self._unkept_since:
            self.last_known.keep_output(self._output_tail)
        self._unkept_since = None
