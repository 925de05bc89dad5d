"""The relay: a process on the job's node, or on the login host, that holds the far sockets.

It serves one near end, through whichever agent called last, so its connections outlast a cut. It
connects only to its own host. It ends with its job, when the near end leaves, or when that has
been away too long.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.tunnel.endpoint import Endpoint
from rvce.core.tunnel.state import Connection, Tunnel
from rvce.core.wire.channel import Channel
from rvce_server.ports import access

_LOOK_EVERY = 0.1
_CALL_BACK_EVERY = 0.5
_MOST_CALLERS = 16  # at once, so that strangers cannot use up the account's threads
_LAST_WORDS = 2.0  # less than the grace that a step is given
_FIRST_ANSWER = 3.0  # a connection that waited for the job may come just before its program
_FIRST_CALL = 120.0  # NFS may hide the address for a minute
_FOR_THE_JOB = ("HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "XCPU")  # sent to all its steps


def main() -> None:
    path, keep_for, agent_host, node = Path(sys.argv[1]), float(sys.argv[2]), *sys.argv[3:]
    for name in _FOR_THE_JOB:
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    relay = _Relay(keep_for)
    signal.signal(signal.SIGTERM, lambda *_: relay.stop())
    listener, address = access.listen(path, agent_host, node)
    threading.Thread(
        target=relay.call_back, args=[access.call_back_file(path)], daemon=True
    ).start()
    try:
        relay.serve(listener, address.secret)
    finally:
        if access.read(path) == address:
            path.unlink()
            access.call_back_file(path).unlink(missing_ok=True)


class _Relay:
    def __init__(self, keep_for: float) -> None:
        self._endpoint = Endpoint(Tunnel(os.urandom(8).hex()), self._open)
        self._keep_for = keep_for
        self._callers = threading.Semaphore(_MOST_CALLERS)
        self._channels: set[Channel] = set()
        self._leave_at = time.monotonic() + _FIRST_CALL
        self._stopped = False
        self._answered: set[int] = set()

    def stop(self) -> None:
        self._stopped = True

    def serve(self, listener: socket.socket, secret: bytes) -> None:
        listener.setblocking(False)
        while not self._stopped and (self._channels or time.monotonic() < self._leave_at):
            if select.select([listener], [], [], _LOOK_EVERY)[0]:
                with suppressed("taking a call", OSError):
                    self._answer(listener.accept()[0], secret)
        if self._channels:
            self._endpoint.await_delivery(_LAST_WORDS)
        self._endpoint.close(_LOOK_EVERY)

    def call_back(self, path: Path) -> None:
        """Call each agent that asks for it, once."""
        called = None
        while True:
            time.sleep(_CALL_BACK_EVERY)
            if (agent := access.read(path)) and agent != called:
                called = agent
                with suppressed("calling an agent", OSError):
                    end = access.call(agent)
                    threading.Thread(target=self._attend, args=[end], daemon=True).start()

    def _answer(self, caller: socket.socket, secret: bytes) -> None:
        if self._callers.acquire(blocking=False):
            threading.Thread(target=self._admit, args=[caller, secret], daemon=True).start()
        else:
            caller.close()

    def _admit(self, caller: socket.socket, secret: bytes) -> None:
        with caller, suppressed("admitting a caller", OSError):
            try:
                access.admit(caller, secret)
            finally:
                self._callers.release()
            self._attend(caller)

    def _attend(self, agent: socket.socket) -> None:
        with agent, suppressed("serving an agent", RvceError):
            # Watchful, since an agent may never learn that its link has died.
            channel = Channel(_Socket(agent), watchful=True)
            self._channels.add(channel)
            try:
                self._endpoint.carry(channel)
                self.stop()
            finally:
                self._leave_at = time.monotonic() + self._keep_for
                self._channels.discard(channel)
                channel.close()

    def _open(self, connection: Connection) -> None:
        try:
            threading.Thread(target=self._connect, args=[connection], daemon=True).start()
        except RuntimeError as error:
            self._endpoint.refuse(connection, str(error))

    def _connect(self, connection: Connection) -> None:
        port = connection.port
        deadline = time.monotonic() + _FIRST_ANSWER * (port not in self._answered)
        while True:
            try:
                self._endpoint.connect(connection, _dial(port))
                return self._answered.add(port)
            except OSError as error:
                refused = isinstance(error, ConnectionRefusedError)
                if not refused or time.monotonic() >= deadline:
                    why = "nothing is listening there" if refused else error.strerror or str(error)
                    return self._endpoint.refuse(connection, why)
            time.sleep(_LOOK_EVERY)


def _dial(port: int) -> socket.socket:
    """On either loopback, or else under this host's name, as after `--ip=$(hostname)`."""
    failures = []
    for host in ("127.0.0.1", "::1", socket.gethostname()):
        try:
            # Only an address of this host can be the source too.
            end = socket.create_connection((host, port), 30, source_address=(host, 0))
        except OSError as error:
            failures.append(error)
        else:
            if end.getsockname()[1] != port:
                return end
            end.close()  # it was given the free port that it called, and reached itself
            failures.append(ConnectionRefusedError())
    raise failures[0]


class _Socket:
    """A channel's stream."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end

    def read(self) -> bytes:
        return self._end.recv(1 << 18)

    def write(self, data: bytes) -> None:
        self._end.sendall(data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)

    release = abandon = close
