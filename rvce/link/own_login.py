"""Connections that belong to one command, for when none is kept."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from rvce.core.errors import LinkError
from rvce.core.log import suppressed
from rvce.link import transports
from rvce.link.agent import bundle
from rvce.link.transport import Connection, Pipe, RemoteSettings, User


class OwnConnection:
    """A stream whose connection ends with it."""

    def __init__(self, connection: Connection, pipe: Pipe) -> None:
        self._connection, self._pipe = connection, pipe
        self._repeatable_by = transports.repeatable_by(connection)

    def read(self) -> bytes:
        return self._pipe.read()

    def write(self, data: bytes) -> None:
        self._pipe.write(data)

    def close(self) -> None:
        self._pipe.close()
        self._connection.close()

    release = abandon = close


class OwnLogin:
    """The login that a command's sessions share. A connection is closed after its last agent."""

    def __init__(self) -> None:
        self._starting = threading.Lock()  # held to log in, so that only one thread is asked
        self._counting = threading.Lock()
        self._current: Connection | None = None
        self._in_use: dict[object, Connection] = {}  # by a ticket for each agent
        self._holds = 0

    def open_agent(
        self, settings: RemoteSettings, user: User, progressed: Callable[[], None]
    ) -> OwnConnection:
        with self._starting, self.held():
            if connection := self._current:
                # It may have died, or have all the sessions that it may.
                with suppressed("sharing the connection", LinkError):
                    return self._start_on(connection, settings, progressed)
            connection = self._current = transports.connect(settings, user)
            return self._start_on(connection, settings, progressed)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Meanwhile the connection stays open between one agent and the next."""
        with self._counting:
            self._holds += 1
        try:
            yield
        finally:
            with self._counting:
                self._holds -= 1
            if connection := self._current:
                self._close_if_unused(connection)

    def let_go(self, connection: Connection, ticket: object, *, retire: bool) -> None:
        """An agent has done with its connection. One that is retired gets no further agent."""
        with self._counting:
            self._in_use.pop(ticket, None)
            if retire and self._current is connection:
                self._current = None
        self._close_if_unused(connection)

    def _start_on(
        self, connection: Connection, settings: RemoteSettings, progressed: Callable[[], None]
    ) -> OwnConnection:
        from rvce.link.agent import bootstrap

        ticket = object()
        with self._counting:
            self._in_use[ticket] = connection
        try:
            pipe = bootstrap.start_agent(connection, settings, bundle.current(), progressed)
        except BaseException:
            self.let_go(connection, ticket, retire=True)
            raise
        return _Share(connection, pipe, self, ticket)

    def _close_if_unused(self, connection: Connection) -> None:
        with self._counting:
            is_current = connection is self._current
            is_used = any(its is connection for its in self._in_use.values())
            if is_used or (is_current and self._holds):
                return
            if is_current:
                self._current = None
        connection.close()


class _Share(OwnConnection):
    """One agent's stream on a login that others may be using."""

    def __init__(self, connection: Connection, pipe: Pipe, login: OwnLogin, ticket: object) -> None:
        super().__init__(connection, pipe)
        self._login, self._ticket = login, ticket

    def close(self) -> None:
        self._pipe.close()
        self._login.let_go(self._connection, self._ticket, retire=False)

    release = close

    def abandon(self) -> None:
        super().close()
        self._login.let_go(self._connection, self._ticket, retire=True)
