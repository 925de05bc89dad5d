"""Talking to one remote for the length of a command, across as many connections as it takes."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from rvce.client.folder import anchored
from rvce.client.observer import Observer, Reconnecting
from rvce.client.records import hosts
from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.last_known import LastKnown
from rvce.core.errors import AskAgainError, FileError, LinkError, PartMissingError, RvceError
from rvce.core.messages.identity import Expect
from rvce.core.messages.parts import InstallPart
from rvce.core.model.ids import Id, job_of
from rvce.core.model.origin import MARK_LENGTH
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage.records import Message
from rvce.core.text import duration_text
from rvce.core.wire.channel import Channel, Done
from rvce.core.wire.frames import M
from rvce.link import connect, log_files, transports
from rvce.link.agent import bundle
from rvce.link.own_login import OwnLogin
from rvce.link.transport import User

if TYPE_CHECKING:
    from rvce.link.bonding.watch import Bonding

T = TypeVar("T")

_log = logging.getLogger(__name__)
_LONGEST_PAUSE = 60.0
_WORTH_BONDING = 256 << 10
_MOST_AGENTS = 5  # for one request


class InStepError(PartMissingError):
    """A part is missing, but the agent has read all that was sent, and so need not be replaced."""


class Session:
    """A link to one remote that connects on first use. For one thread, except for `interrupt`.

    A job's number means the job that `tokens` has for it, or else the one that `folder` recorded.
    """

    def __init__(
        self,
        settings: RemoteSettings,
        observer: Observer | None = None,
        folder: Path | None = None,
        tokens: dict[str, str] | None = None,
    ) -> None:
        self.settings = settings
        self.records = JobRecords(folder) if folder else None
        self.tokens = dict(tokens or {})
        self.observer = observer or Observer()
        self.user: User | None = None  # who answers a login's questions, if not the console
        self.reconnects = 0
        self.has_failed = False
        log_files.to_file()
        self.stalls = 0  # connections in a row that achieved nothing
        self._login = OwnLogin()
        self._channel: Channel | None = None
        self._closed_bytes = (0, 0)
        self._progressed = False
        self._unsent: dict[str, list[InstallPart]] = {}  # of parts whose sending was cut
        self._interrupted = threading.Event()
        self._heard: set[str] = set()
        self._repeatable_by = ""
        self._bonding: Bonding | None = None
        self._vain_bonds = 0  # that came to nothing. Starting one may be what cuts the link

    def call(self, request: Message, reply: type[M], about: Sequence[str] = ()) -> M:
        """One request, `about` these jobs, and its reply. The request must be safe to repeat."""

        def exchange(channel: Channel) -> M:
            self.expect(channel, about)
            channel.send(request)
            return channel.receive(reply)

        return self.converse(exchange)

    def expect(self, channel: Channel, ids: Iterable[str]) -> None:
        """Say which jobs the next request means."""
        numbers = {str(id.job) for id in map(Id.read, ids) if id and id.owner is None}
        if tokens := {number: token for number in numbers if (token := self.token_of(number))}:
            channel.send(Expect(tokens), more=True)

    def token_of(self, number: str) -> str | None:
        """The token, or its start, of the job that a number means in this session."""
        if token := self.tokens.get(number):
            return token
        return record.token if (record := self.record_of(number)) else None

    def record_of(self, id: str) -> JobRecord | None:
        """The folder's record of the job that an id means in this session."""
        mark = self.tokens.get(job_of(id), "")
        return self.records.find(self.settings, id, mark) if self.records else None

    def last_known(self, id: str, mark: str = "") -> LastKnown | None:
        """Where what is heard of this job is kept, if it is one of the folder's."""
        parsed = Id.read(id)
        if not self.records or not parsed or parsed.owner is not None:
            return None
        mark = mark or (self.token_of(str(parsed.job)) or "")[:MARK_LENGTH]
        return LastKnown.of(self.records.folder, self.settings, id, mark) if mark else None

    @property
    def connected(self) -> bool:
        """Whether the far end has said anything, on this connection."""
        return bool(self._channel and self._channel.bytes_down)

    def converse(self, conversation: Callable[[Channel], T]) -> T:
        """Run `conversation`, and again on a new connection each time that the link fails.

        It goes on for as long as the conversation calls `progressed`, and `retry-for` beyond.
        """
        stalled_at = None
        self.stalls = 0
        while True:
            self._progressed = False
            try:
                with self._login.held():  # a new agent, as for a missing part, needs no new login
                    return self._attempt(conversation)
            except LinkError as error:
                self.has_failed = True
                if self._interrupted.is_set():
                    raise
                if self._progressed or stalled_at is None:
                    stalled_at = time.monotonic()
                self.stalls = 0 if self._progressed else self.stalls + 1
                self._pause(error, self.settings.retry_for - (time.monotonic() - stalled_at))
                self.reconnects += 1

    def beside(self, observer: Observer | None = None) -> Session:
        """A further session with the same remote, for another thread. It needs no further login."""
        folder = self.records.folder if self.records else None
        other = Session(self.settings, observer, folder, self.tokens)
        other._login = self._login
        return other

    def progressed(self) -> None:
        """This connection has achieved something, so `retry-for` starts afresh if it is cut."""
        self._progressed = True

    def transferring(self, upward: bool, done: int, total: int) -> None:
        """A transfer has come so far. If it is long, further connections may join in."""
        may_bond = self._repeatable_by and self.settings.connections != 1 and self._vain_bonds < 2
        if not self._bonding and self._channel and may_bond and total - done > _WORTH_BONDING:
            from rvce.link.bonding.watch import Bonding

            self._bonding = Bonding(self._channel, self.settings, self._repeatable_by)
        if self._bonding:
            self._bonding.note(upward, done, total)

    def interrupt(self) -> None:
        """From another thread: make the conversation, and every later one, raise LinkError."""
        self._interrupted.set()
        if channel := self._channel:
            channel.close()

    @property
    def link_bytes(self) -> tuple[int, int]:
        """The bytes up and down, without the transport's own overhead."""
        up, down = self._closed_bytes
        if self._channel:
            return up + self._channel.bytes_up, down + self._channel.bytes_down
        return up, down

    def close(self) -> None:
        self._hang_up(Channel.say_goodbye)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attempt(self, conversation: Callable[[Channel], T]) -> T:
        installed, agents = set(), 1
        while True:
            try:
                return conversation(self._connected())
            except PartMissingError as missing:
                if not isinstance(missing, InStepError):
                    self._hang_up(Channel.close)
                if (part := str(missing)) in installed:
                    raise FileError(
                        f"on {self.settings.host} the agent's `{part}` part could not be stored in "
                        "~/.rvce/agent (or under $RVCE_HOME). Make room there, and try again."
                    ) from None
                installed.add(part)
                self._attempt(lambda channel: self._install(channel, part))
            except AskAgainError as error:
                self._hang_up(Channel.close)
                if (agents := agents + 1) > _MOST_AGENTS:
                    raise RvceError(str(error)) from None
            except BaseException:
                # The agent may be in mid-conversation, so nobody else can use it.
                self._hang_up(Channel.close)
                raise

    def _install(self, channel: Channel, part: str) -> None:
        """Ahead of the request, or after a cut piece by piece, so that what arrives is known."""
        if not self.reconnects:
            for piece in bundle.part_messages(part):
                channel.send(replace(piece, quiet=True), more=True)
            return
        pieces = self._unsent[part] = self._unsent.get(part) or bundle.part_messages(part)
        while pieces:
            channel.send(pieces[0])
            channel.receive(Done)
            del pieces[0]
            self.progressed()

    def _connected(self) -> Channel:
        if self._channel is None and not self._interrupted.is_set():
            notice = self.observer.on_notice
            settings = anchored(self.settings)
            stream = connect.open_agent(settings, notice, self.progressed, self._login, self.user)
            if self.records:
                hosts.note(settings)
            self._repeatable_by = transports.repeatable_by(stream)
            self._channel = Channel(stream, watchful=True, bandwidth=self.settings.bandwidth)
            self._channel.on_notice = self._hear
        if self._channel is None or self._interrupted.is_set():
            raise LinkError("interrupted")
        self._channel.begin()
        return self._channel

    def _hear(self, notice: str) -> None:
        if notice not in self._heard:
            self._heard.add(notice)
            self.observer.on_notice(notice)

    def _hang_up(self, how: Callable[[Channel], None]) -> None:
        if self._channel:
            how(self._channel)
            if self._bonding:
                self._vain_bonds += self._bonding.came_to_nothing
                self._bonding.close()
                self._bonding = None
            trip = self._channel.round_trip
            timed = f"{trip * 1000:.0f} ms" if trip else "not timed"
            _log.debug("so far %d B up and %d B down; round trip: %s", *self.link_bytes, timed)
            self._closed_bytes, self._channel = self.link_bytes, None

    def _pause(self, error: LinkError, time_left: float) -> None:
        cause = f"{self.settings.host}: {error}"
        if time_left <= 0:
            patience = duration_text(self.settings.retry_for)
            raise LinkError(f"{cause}; gave up after {patience} without progress.") from None
        import random

        # The first try is immediate; later ones back off, with jitter, for sites that count them.
        pause = min(2.0 ** min(self.stalls - 2, 10), _LONGEST_PAUSE) if self.stalls > 1 else 0
        pause = min(pause * random.uniform(0.6, 1.2), time_left)
        when = f" in {duration_text(pause)}" if pause else ""
        notice = Reconnecting(f"{cause}; reconnecting{when}")
        notice.cause = cause
        _log.debug("%s (%d tries without progress)", notice, self.stalls)
        self.observer.on_notice(notice)
        self._interrupted.wait(pause)


def cause_of(error: RvceError) -> str:
    """An error's text, less what a session added about giving up."""
    return str(error).partition("; gave up")[0]
