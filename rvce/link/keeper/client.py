"""A command's side of the kept connection. It is on every command's clock, so it imports little."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from rvce.core import VERSION
from rvce.core.errors import error_of_kind
from rvce.core.storage import records
from rvce.core.storage.records import Record
from rvce.core.wire import resumable
from rvce.core.wire.channel import Stream
from rvce.core.wire.local import RecordSocket
from rvce.link import sockets
from rvce.link.agent import bundle
from rvce.link.keeper import messages
from rvce.link.transport import RemoteSettings, User

if sys.platform == "win32":
    from rvce.link.keeper import windows as meeting
else:
    from rvce.link.keeper import unix as meeting

_BUFFER = 1 << 20
_log = logging.getLogger("rvce.keeper")


def borrow(settings: RemoteSettings, user: User, progressed: Callable[[], None]) -> Stream:
    """Raises OSError if no keeper can be run on this machine."""
    path = _socket_path(settings)
    request = messages.Borrow(settings, bundle.current().name, dict(os.environ))
    for _ in range(3):  # a keeper may be on its way out
        with contextlib.ExitStack() as on_failure:
            relay = on_failure.enter_context(contextlib.closing(_LogRelay(_log_of(path))))
            control = RecordSocket(on_failure.enter_context(meeting.reach(path) or _start(path)))
            data, theirs = sockets.pair()
            on_failure.enter_context(data)
            with theirs, contextlib.suppress(OSError):
                data.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
                meeting.hand_over(path, control.socket, theirs)
            control.send(request)
            if ready := _await_agent(control, user, progressed):
                on_failure.pop_all()
                return _Loan(control, data, relay, ready.repeatable_by)
    raise ChildProcessError("its process keeps ending")


def disconnect(host: str | None) -> list[str]:
    """End this host's keepers, or every host's. Returns the hosts that were connected."""
    hosts = []
    for path in sorted(sockets.private_folder().glob(f"{_prefix(host)}*")):
        if end := meeting.reach(path):
            with end, contextlib.suppress(OSError):
                end.settimeout(20)
                meeting.hand_over(path, end, None)
                end.sendall(b"Stop {}\n")  # as a keeper of release 1.0 must be told
                RecordSocket(end).send(messages.Stop())
                said = b""
                with contextlib.suppress(ConnectionResetError):  # as Windows tells of an exit
                    while more := end.recv(1 << 12):
                        said += more
                if b"{" in said:
                    hosts.append(records.loads(messages.Notice, said[said.index(b"{") :]).text)
    return sorted(set(hosts))


def _await_agent(
    control: RecordSocket, user: User, progressed: Callable[[], None]
) -> messages.Ready | None:
    expected = (messages.Notice, messages.Question, messages.Progress, messages.Refused)
    while True:
        match control.next(messages.Ready, messages.WhichAgent, *expected):
            case messages.WhichAgent():
                control.send(messages.Sources(dict(bundle.current().sources)))
            case messages.Notice(text):
                user.tell(text)
            case messages.Question(prompt, secret):
                control.send(messages.Answer(user.ask(prompt, secret=secret)))
            case messages.Progress():
                progressed()
            case messages.Refused(kind, message):
                raise error_of_kind(kind, message)
            case ready:
                return ready if isinstance(ready, messages.Ready) else None


class _Loan:
    """The stream to a borrowed agent."""

    def __init__(
        self, control: RecordSocket, data: socket.socket, relay: _LogRelay, repeatable_by: str
    ) -> None:
        self._control, self._data, self._relay = control, data, relay
        self._repeatable_by = repeatable_by

    def read(self) -> bytes:
        return self._data.recv(_BUFFER)

    def write(self, data: bytes) -> None:
        self._data.sendall(data)

    def release(self) -> None:
        self._end(messages.Release())

    def close(self) -> None:
        self._end(None)

    def abandon(self) -> None:
        self._end(messages.Abandon())

    def _end(self, last_word: Record | None) -> None:
        if last_word:
            self._control.send(last_word)
        with contextlib.suppress(OSError):
            self._data.shutdown(socket.SHUT_RDWR)
        # Waiting for the keeper to hang up means that the next loan finds its books in order.
        with self._data, self._control.socket as end, contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_WR)
            end.settimeout(2)
            end.recv(1)
        self._relay.close()


def _socket_path(settings: RemoteSettings) -> Path:
    """Named by all that decides where a connection leads and which code keeps it."""
    # A command prefix may name a program, or a project, relative to this folder.
    command = settings.transport == "command" and (settings.command, settings._cwd or os.getcwd())
    # A keeper packs its borrower's agent, and with an older recipe would pack it wrongly.
    code = (VERSION, messages.__file__, bundle.recipe())
    key = (settings.transport, command, settings.python, code)
    return sockets.private_folder() / f"{_prefix(settings.host)}{_digest(key)[:8]}"


def _prefix(host: str | None) -> str:
    home = _digest(os.path.expanduser("~"))[:8]
    return f"{home}-{_digest(host)[:12] if host else ''}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _start(path: Path) -> socket.socket:
    with _log_of(path).open("ab") as log:
        return meeting.start(path, [sys.executable, "-P", "-m", "rvce.link.keeper"], log)


def _log_of(socket_path: Path) -> Path:
    """The keeper's debug log. It is its stderr too, so that it tells why a keeper died."""
    return socket_path.with_name(f"log-{socket_path.name}")


class _LogRelay:
    """Until it is closed, logs what is added to the file. Idle unless the debug log is on."""

    def __init__(self, path: Path) -> None:
        self._closed = threading.Event()
        self._thread = None
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("its earlier lines are in %s", path)
            self._thread = threading.Thread(
                target=self._copy, args=[path, resumable.stored(path)], daemon=True
            )
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _copy(self, path: Path, offset: int) -> None:
        last = False
        while not last:
            last = self._closed.wait(0.05)
            with contextlib.suppress(OSError), path.open("rb") as file:
                offset = file.seek(offset if offset <= resumable.stored(path) else 0)
                for line in file.read().split(b"\n")[:-1]:
                    offset += len(line) + 1
                    _log.debug("%s", line.decode(errors="replace"))
