"""A keeper's connection and its agents.

One agent is kept ready. It is lent again only after a clean goodbye; otherwise a new one is started
in the background, though only on a connection that is already there: logging in waits for a
command, whose terminal it may need.
"""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable

from rvce.core.errors import LinkError, RvceError
from rvce.core.log import suppressed
from rvce.link import transports
from rvce.link.agent import bootstrap
from rvce.link.agent.bundle import Bundle
from rvce.link.keeper.messages import Borrow
from rvce.link.ssh import config
from rvce.link.transport import Connection, Pipe, RemoteSettings, User

_log = logging.getLogger(__name__)


class Agent:
    """A running agent, whose output goes to its borrower. If it speaks with none, it is ended."""

    def __init__(self, pipe: Pipe, login: Login, version: str) -> None:
        self.pipe, self.login, self.version = pipe, login, version
        self.borrower: socket.socket | None = None
        self.variables = login.variables()
        self.ended = False
        login.agents.add(self)
        threading.Thread(target=self._pass_output, daemon=True).start()

    def pass_input(self, borrower: socket.socket) -> None:
        """Until the borrower has no more to say."""
        try:
            while data := borrower.recv(1 << 20):
                self.pipe.write(data)
        except OSError:
            with contextlib.suppress(OSError):  # what the agent last said is still to be read
                borrower.shutdown(socket.SHUT_RD)
            self.ended = True

    def end(self) -> None:
        self.ended = True
        self.pipe.close()
        if borrower := self.borrower:
            with contextlib.suppress(OSError):
                borrower.shutdown(socket.SHUT_RDWR)
        self.login.agents.discard(self)
        self.login.close_if_done()

    def _pass_output(self) -> None:
        with suppressed("passing on an agent's output", OSError, RvceError):
            while (data := self.pipe.read()) and (borrower := self.borrower):
                borrower.sendall(data)
        self.end()


class Login:
    """One login. Once retired it gets no new agents, and closes after its last."""

    def __init__(self, connection: Connection, host: config.Host | None = None) -> None:
        self.connection, self._host = connection, host
        self.agents: set[Agent] = set()
        self.retired = False
        self._closing = threading.Lock()
        self._closed = False

    def variables(self) -> dict[str, str]:
        """What an agent that started now would be given."""
        return self._host.sent_variables() if self._host else {}

    def retire(self) -> None:
        self.retired = True
        self.close_if_done()

    def close_if_done(self) -> None:
        if self.retired and not self.agents:
            self._close()

    def drop(self) -> None:
        """Returns once the connection is closed, even if an agent's own thread closes it."""
        self.retired = True
        for agent in list(self.agents):
            agent.end()
        self._close()

    def _close(self) -> None:
        with self._closing:
            if not self._closed:
                self._closed = True
                _log.debug("closing a connection")
                self.connection.close()


class _CurrentUser:
    """The user of a connection that outlives commands: whichever one is waiting for an agent."""

    user: User | None = None

    def tell(self, text: str) -> None:
        if user := self.user:
            user.tell(text)

    def ask(self, prompt: str, *, secret: bool) -> str | None:
        return user.ask(prompt, secret=secret) if (user := self.user) else None


class Pool:
    """The logins and the spare agent of one keeper."""

    def __init__(self) -> None:
        self._starting = threading.Lock()  # held to log in or start an agent
        self._spares: list[Agent] = []
        self._logins: list[Login] = []
        self._current = _CurrentUser()
        self.bundle = Bundle("", {})  # the last borrower's
        self._ssh_config = config.user_config()
        self._host: config.Host | None = None

    @property
    def is_connected(self) -> bool:
        return self._login is not None

    def lend(
        self,
        request: Borrow,
        bundle: Bundle,
        user: User,
        progressed: Callable[[], None],
        borrower: socket.socket,
    ) -> Agent:
        with self._starting:
            self._catch_up(request)
            self.bundle, self._current.user = bundle, user
            try:
                agent = self._take_spare() or self._start(request.settings, progressed)
            finally:
                self._current.user = None
        agent.borrower = borrower
        if agent.ended:
            agent.end()
        return agent

    def take_back(self, agent: Agent) -> None:
        agent.borrower = None
        if self._spares or agent.login.retired:
            agent.end()
        else:
            self._spares.append(agent)

    def replace(self, agent: Agent, settings: RemoteSettings) -> None:
        agent.end()
        threading.Thread(target=self._ready_spare, args=[settings], daemon=True).start()

    def close(self) -> None:
        for login in self._logins:
            login.drop()

    @property
    def _login(self) -> Login | None:
        return next((login for login in self._logins if not login.retired), None)

    def _catch_up(self, request: Borrow) -> None:
        """Follow what has changed since the last command: its variables, or the alias."""
        if os.environ != request.environment:
            for name in os.environ.keys() - request.environment.keys():
                del os.environ[name]
            os.environ.update(request.environment)
        if (text := config.user_config()) != self._ssh_config:
            if self._host and self._login and self._host != config.resolve(request.settings.host):
                self._login.retire()
            self._ssh_config = text

    def _take_spare(self) -> Agent | None:
        while self._spares:
            agent = self._spares.pop()
            fits = agent.version == self.bundle.name and agent.variables == agent.login.variables()
            if fits and not (agent.ended or agent.login.retired):
                _log.debug("an agent is ready on the kept connection")
                return agent
            agent.end()
        return None

    def _start(self, settings: RemoteSettings, progressed: Callable[[], None]) -> Agent:
        if login := self._login:
            # It may have died, or have all the sessions that it may.
            with suppressed("using the kept connection", LinkError):
                return self._start_on(login, settings, progressed)
        self._host = config.resolve(settings.host) if transports.is_ssh(settings) else None
        self.bundle.pack_ahead()
        connection = transports.connect(settings, self._current, self._host, has_console=False)
        login = Login(connection, self._host)
        self._logins = [login, *(old for old in self._logins if old.agents)]
        return self._start_on(login, settings, progressed)

    def _start_on(
        self, login: Login, settings: RemoteSettings, progressed: Callable[[], None]
    ) -> Agent:
        try:
            pipe = bootstrap.start_agent(login.connection, settings, self.bundle, progressed)
        except LinkError:
            login.retire()
            raise
        return Agent(pipe, login, self.bundle.name)

    def _ready_spare(self, settings: RemoteSettings) -> None:
        with self._starting, suppressed("starting a spare agent", RvceError, OSError):
            if login := self._login:
                agent = self._take_spare() or self._start_on(login, settings, lambda: None)
                self._spares.append(agent)
