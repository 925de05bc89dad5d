"""One end of a tunnel at work: a thread that serves its sockets, and a channel that may change.

A socket is set to reset when it is closed, until the other end's close has been passed on to it.
So a stream that was cut short never looks whole, even if this process is killed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.messages.ports import Data, Leave, Open, Reset, Resume, Taken
from rvce.core.storage.process import Process
from rvce.core.tunnel.state import Connection, Traffic, Tunnel
from rvce.core.wire.channel import Channel

_MOST_SOCKETS = 480  # on Windows, `select` takes 512. Further callers wait to be accepted
_LEAST_PIECE = 4096
_QUIET = 60.0
_EXPECTED: tuple[type[Traffic | Resume | Leave], ...] = (Data, Taken, Open, Reset, Resume, Leave)
_LINGER = struct.Struct("HH" if sys.platform == "win32" else "ii")


def network_of(process: Process) -> str:
    """Equal for two processes that have the same loopback."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink(f"/proc/{process.pid}/ns/net") if process.is_here else ""
    return f"{process.host} {process.boot} {namespace}"


class Endpoint:
    """Carries connections between their sockets and the other end. Any thread may call it.

    `on_news` is given each connection that the other end opens, or that it was refused.
    """

    def __init__(self, tunnel: Tunnel, on_news: Callable[[Connection], None]) -> None:
        self._tunnel, self._on_news = tunnel, on_news
        self._changed = threading.Condition()
        self._sockets: dict[socket.socket, Connection] = {}
        self._listeners: dict[socket.socket, int] = {}
        self._channel: Channel | None = None
        self._listening = self._serving = True
        self._accept_at = 0.0
        self._woken, self._waker = socket.socketpair()
        _prepare(self._waker)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def listen(self, listener: socket.socket, port: int) -> None:
        """Lead its callers to this port at the other end."""
        listener.setblocking(False)
        with self._changed:
            self._listeners[listener] = port
            self._wake()

    def connect(self, connection: Connection, end: socket.socket) -> None:
        """Give its socket to a connection that the other end opened."""
        _prepare(end)
        with self._changed:
            self._sockets[end] = connection
            self._wake()

    def refuse(self, connection: Connection, why: str) -> None:
        with self._changed:
            connection.failed, connection.refusal = True, why
            self._wake()

    def carry(self, channel: Channel) -> None:
        """Use this channel in place of any other. Returns if the other end leaves for good."""
        with self._changed:
            earlier, self._channel = self._channel, channel
            greeting = self._tunnel.greeting()
            self._wake()
        try:
            if earlier:
                earlier.close()
            channel.send(greeting)
            while True:
                message = channel.receive_frame(_QUIET).parse(*_EXPECTED)
                if isinstance(message, Leave):
                    return
                self._receive(channel, message)
        finally:
            with self._changed:
                if self._channel is channel:
                    self._channel = None
                self._wake()

    def forget_relay(self) -> None:
        """Reset the connections that it had. Later ones wait for the next."""
        with self._changed:
            self._tunnel.resume(Resume())
            self._wake()

    def await_caller(self) -> bool:
        """Wait for a connection. False if there can be none."""
        with self._changed:
            self._changed.wait_for(lambda: self._tunnel.connections or not self._listening)
            return bool(self._tunnel.connections)

    def await_delivery(self, timeout: float) -> None:
        """Wait until the other end's sockets have had all of what these have to say."""
        connections = self._tunnel.connections.values()
        with self._changed:
            self._changed.wait_for(lambda: all(it.delivered_all for it in connections), timeout)

    def stop_listening(self) -> bool:
        """Returns whether any connection is open."""
        with self._changed:
            self._listening = False
            self._wake()
            return bool(self._sockets)

    def close(self, timeout: float = 0) -> None:
        """Reset every connection, but give those that have wholly arrived so long to be read."""
        with self._changed:
            self.stop_listening()
            self._tunnel.end_all()
            self._changed.wait_for(lambda: not self._sockets, timeout)
            self._serving = False
            self._wake()
        self._thread.join()

    def _receive(self, channel: Channel, message: Traffic | Resume) -> None:
        about = None
        with self._changed:
            if self._channel is not channel:  # the new one's greeting has not counted this
                return
            if isinstance(message, Resume):
                self._tunnel.resume(message)
                threading.Thread(target=self._send, args=[channel], daemon=True).start()
            else:
                about = self._tunnel.receive(message)
            self._wake()
        if about and (isinstance(message, Open) or (about.over and about.refusal)):
            self._on_news(about)

    def _send(self, channel: Channel) -> None:
        """Only when the link has room, so that a keystroke never queues behind a download."""
        with suppressed("sending to the tunnel's other end", RvceError):
            while channel.wait_for_room():
                most = int(min(max(channel.rate(ask=False) / 8, _LEAST_PIECE), 4 * channel.portion))
                with self._changed:
                    while self._channel is channel and not (message := self._tunnel.next(most)):
                        self._changed.wait()
                    if self._channel is not channel:
                        return
                    self._wake()
                assert message
                channel.send(message)

    def _wake(self) -> None:
        self._changed.notify_all()
        with contextlib.suppress(OSError):  # full, so it has been woken already
            self._waker.send(b"!")

    def _serve(self) -> None:
        try:
            while self._serving:
                with self._changed:
                    self._write_all()
                    pause = self._accept_at - time.monotonic()
                    readers, writers = self._interests(accepting=pause <= 0)
                    self._changed.notify_all()
                ready = select.select(readers, writers, [], pause if pause > 0 else None)[0]
                with self._changed:
                    for end in ready:
                        self._read(end)
        finally:
            with self._changed:
                for end in (*self._sockets, *self._listeners, self._woken, self._waker):
                    end.close()
                self._sockets.clear()

    def _interests(self, accepting: bool) -> tuple[list[socket.socket], list[socket.socket]]:
        while self._listeners and not self._listening:
            self._listeners.popitem()[0].close()
        sockets = self._sockets.items()
        readers = [end for end, it in sockets if it.room > 0]
        if accepting and len(sockets) < _MOST_SOCKETS:
            readers += self._listeners
        return [self._woken, *readers], [end for end, it in sockets if it.incoming]

    def _read(self, end: socket.socket) -> None:
        if end is self._woken:
            end.recv(1 << 16)
        elif end in self._listeners:
            self._accept(end)
        elif (connection := self._sockets[end]).room > 0:
            with self._using(end):
                data = end.recv(connection.room)
                if not (connection.over and data):  # else dropped, lest its sender never read
                    connection.on_read(data)

    def _accept(self, listener: socket.socket) -> None:
        try:
            end = listener.accept()[0]
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._accept_at = time.monotonic() + 0.5
        else:
            self.connect(self._tunnel.open(self._listeners[listener]), end)

    def _write_all(self) -> None:
        for end, connection in list(self._sockets.items()):
            with self._using(end):
                if connection.incoming:
                    connection.on_written(end.send(connection.incoming))
                if connection.received_all and not (connection.incoming or connection.written_all):
                    end.shutdown(socket.SHUT_WR)
                    connection.on_written(1)
                    _reset_on_close(end, False)
            if connection.over and (connection.written_all or not connection.received_all):
                self._sockets.pop(end, None)
                end.close()

    @contextlib.contextmanager
    def _using(self, end: socket.socket) -> Iterator[None]:
        """A socket tells of its failure once. After that it would seem to have closed cleanly."""
        try:
            yield
        except BlockingIOError:
            pass
        except OSError:
            self._sockets.pop(end).failed = True
            end.close()


def _prepare(end: socket.socket) -> None:
    end.setblocking(False)
    _reset_on_close(end, True)
    with contextlib.suppress(OSError):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _reset_on_close(end: socket.socket, wanted: bool) -> None:
    with contextlib.suppress(OSError):  # macOS refuses once the peer has gone
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER.pack(wanted, 0))
