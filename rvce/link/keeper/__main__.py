"""The keeper's process: lends agents and relays their bytes, until it has been idle long enough.

It outlives a lost connection, so that reconnecting costs no start-up.
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import threading
import time

from rvce.core.errors import LinkError
from rvce.core.storage import durable
from rvce.core.wire.local import RecordSocket
from rvce.link import log_files, transports
from rvce.link.agent.bundle import Bundle
from rvce.link.keeper import messages
from rvce.link.keeper.pool import Agent, Pool

if sys.platform == "win32":
    from rvce.link.keeper import windows as meeting
else:
    from rvce.link.keeper import unix as meeting

_BETWEEN_TRIES = 90.0  # how long to wait, with no connection, for a command to try again
_FIRST_CALL = 60.0
_LONGEST_LOG = 1 << 20
_log = logging.getLogger(__package__)


class _Borrower:
    """The user, by way of a command's control socket."""

    def __init__(self, control: RecordSocket) -> None:
        self._control = control

    def tell(self, text: str) -> None:
        self._control.send(messages.Notice(text))

    def ask(self, prompt: str, *, secret: bool) -> str | None:
        self._control.send(messages.Question(prompt, secret))
        answer: messages.Answer | None = self._control.next(messages.Answer)
        return answer.text if answer else None

    def bundle(self, name: str) -> Bundle:
        self._control.send(messages.WhichAgent())
        sources: messages.Sources | None = self._control.next(messages.Sources)
        if sources is None:
            raise LinkError("the command has gone")
        return Bundle(name, sources.files)

    def progressed(self) -> None:
        self._control.send(messages.Progress())


class Keeper:
    """Serves each command that connects to its socket, on a thread of its own."""

    def __init__(self, listener: meeting.Listener) -> None:
        self._listener = listener
        self._pool = Pool()
        self._changed = threading.Condition()
        self._commands = 0
        self._host = ""
        self._leave_at = time.time() + _FIRST_CALL
        self._stoppers: list[RecordSocket] = []  # held open, so that they see this process end

    def run(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()
        try:
            with self._changed:
                while not self._stoppers and (self._commands or time.time() < self._leave_at):
                    # By the wall clock, and so in steps: a suspended laptop's time counts too.
                    self._changed.wait(60 if self._commands else min(60, self._time_left))
        finally:
            self._listener.withdraw()
            self._pool.close()

    @property
    def _time_left(self) -> float:
        return self._leave_at - time.time()

    def _accept(self) -> None:
        while True:
            end, _ = self._listener.socket.accept()
            with self._changed:
                self._commands += 1
            threading.Thread(target=self._serve, args=[RecordSocket(end)], daemon=True).start()

    def _serve(self, control: RecordSocket) -> None:
        try:
            data = self._listener.admit(control.socket)
            request = control.next(messages.Borrow, messages.Stop)
            if isinstance(request, messages.Stop):
                if self._pool.is_connected:
                    control.send(messages.Notice(self._host))
                self._stoppers.append(control)
            if data:
                with data:
                    if request:
                        self._leave_at = self._lend(request, control, data) + time.time()
        except OSError as error:
            _log.debug("a caller was dropped: %s", error)
        finally:
            with self._changed:
                self._commands -= 1
                self._changed.notify()
            if control not in self._stoppers:
                control.socket.close()

    def _lend(self, request: messages.Borrow, control: RecordSocket, data: socket.socket) -> float:
        """Returns how long to stay afterwards."""
        self._host, stay = request.settings.host, request.settings.keep_link
        if request.settings.transport != "command":
            os.chdir("/")  # or the project's disk could not be unmounted
        if os.fstat(2).st_size > _LONGEST_LOG:
            os.ftruncate(2, 0)
        borrower = _Borrower(control)
        try:
            known = self._pool.bundle
            bundle = known if known.name == request.agent else borrower.bundle(request.agent)
            agent = self._pool.lend(request, bundle, borrower, borrower.progressed, data)
        except Exception as error:
            failure = durable.explained(error, "rvce's kept connection")
            _log.debug("no agent: %s", failure)
            control.send(messages.Refused(failure.kind, str(failure)))
            if self._pool.is_connected:
                return stay
            return min(stay, _BETWEEN_TRIES) if isinstance(failure, LinkError) else 0
        control.send(messages.Ready(transports.repeatable_by(agent.login.connection)))
        self._relay(agent, request, control, data)
        return stay

    def _relay(
        self, agent: Agent, request: messages.Borrow, control: RecordSocket, data: socket.socket
    ) -> None:
        upward = threading.Thread(target=agent.pass_input, args=[data], daemon=True)
        upward.start()
        last_word = control.next(messages.Release, messages.Abandon)
        _log.debug("the command's last word: %s", last_word)
        if isinstance(last_word, messages.Abandon):
            return agent.login.drop()
        if last_word:
            upward.join(5)
        if last_word and not upward.is_alive() and not agent.ended:
            return self._pool.take_back(agent)
        return self._pool.replace(agent, request.settings)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    log_files.start(to_stderr=True, path=None)
    Keeper(meeting.Listener(sys.argv[1])).run()
    os._exit(0)  # no thread is worth waiting for
