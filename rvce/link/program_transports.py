"""Transports that are a program on this machine: `local` and `command`."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from rvce.core.errors import UsageError
from rvce.core.storage import durable
from rvce.core.text import printable
from rvce.link import sockets
from rvce.link.transport import Ending, Pipe, RemoteSettings

_STDERR_KEPT = 16 << 10
_SHOWN = 2000
_COLOUR = re.compile(rb"\x1b\[[\d;]*m|\r")
_NOT_RUN = (126, 127)
# What describes the command that started rvce, and would not be set after a login.
_NOT_FROM_A_LOGIN = ("PYTHON", "VIRTUAL_ENV", "__PYVENV", "MAKEFLAGS", "MAKELEVEL", "MFLAGS")


class ProgramPipe:
    """A child's input and output. They are a socket, since shutting that frees its users."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        self.socket, theirs = sockets.pair()
        with theirs:
            try:
                self._process = _spawn(argv, theirs, env, cwd)
            except OSError as error:
                self.socket.close()
                raise UsageError(f"cannot run {argv[0]}: {error.strerror}") from None
        self._stderr = b""
        self._collector = threading.Thread(target=self._collect_stderr, daemon=True)
        self._collector.start()

    def read(self) -> bytes:
        try:
            return self.socket.recv(1 << 18)
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def close(self) -> None:
        hang_up(self.socket)

    def kill(self) -> None:
        """With whatever it started, such as ssh's own proxy."""
        self.close()
        if sys.platform == "win32":
            self._process.kill()
        elif self.is_running:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    @property
    def is_open(self) -> bool:
        """Whether there is anything left for `kill` to end."""
        return self.is_running or self.socket.fileno() >= 0

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def stderr(self) -> bytes:
        """The end of it, so far."""
        return self._stderr

    def ending(self) -> Ending:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._collector.join(1)
        status = self._process.returncode
        return Ending(status if status is not None and status >= 0 else None, self._stderr)

    def _collect_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stderr:
            while data := os.read(stderr.fileno(), _STDERR_KEPT):
                self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
        self._process.wait()


class Local:
    """This machine, with about the environment that a login would have."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            raise UsageError("`host = local` needs a POSIX system. On Windows, run rvce in WSL.")

    def open_shell(self) -> Pipe:
        env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_FROM_A_LOGIN)}
        if active := os.environ.get("VIRTUAL_ENV"):
            env["PATH"] = ":".join(p for p in os.get_exec_path() if p != f"{active}/bin")
        if home := env.get("RVCE_HOME"):
            env["RVCE_HOME"] = os.path.abspath(os.path.expanduser(home))
        return ProgramPipe(["/bin/sh"], env, Path.home() if Path.home().is_dir() else None)

    def close(self) -> None:
        """An agent ends by itself once its input has."""


class Command:
    """The user's prefix, with `sh` added."""

    def __init__(self, settings: RemoteSettings) -> None:
        if not settings.command:
            raise UsageError("`transport = command` needs `command = PREFIX` in [remote]")
        self._argv = [*settings.command, "sh"]
        self._cwd = Path(settings._cwd) if os.path.isdir(settings._cwd) else None
        self._pipes: list[ProgramPipe] = []

    def open_shell(self) -> Pipe:
        pipe = _CommandPipe(self._argv, cwd=self._cwd)
        self._pipes = [*(old for old in self._pipes if old.is_open), pipe]
        return pipe

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.kill()


class _CommandPipe(ProgramPipe):
    def ending(self) -> Ending:
        """A prefix's own failure cannot be told from a lost link, so most are taken for one."""
        ending = super().ending()
        return ending if ending.status in (0, *_NOT_RUN) else Ending(None, ending.stderr)


def shown(output: bytes) -> str:
    """The end of another program's output, fit for a message."""
    return printable(_COLOUR.sub(b"", output)[-_SHOWN:].strip(), keep="\n")


def last_words(output: bytes) -> str:
    """In one line. A proxy's complaint is often followed by a vaguer one."""
    return "; ".join(shown(output).splitlines()[-3:])


def hang_up(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


def _spawn(
    argv: Sequence[str], end: socket.socket, env: Mapping[str, str] | None, cwd: Path | None
) -> subprocess.Popen[bytes]:
    if sys.platform == "win32":
        return _spawn_on_pipes(argv, end.dup(), env, cwd)
    # A session of its own, so that Ctrl-C reaches rvce alone.
    return subprocess.Popen(
        argv,
        stdin=end.fileno(),
        stdout=end.fileno(),
        stderr=subprocess.PIPE,
        env=env,
        cwd=cwd,
        start_new_session=True,
    )


def _spawn_on_pipes(
    argv: Sequence[str], end: socket.socket, env: Mapping[str, str] | None, cwd: Path | None
) -> subprocess.Popen[bytes]:
    """Windows cannot give a child a socket, so two threads stand between."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd)

    def feed() -> None:
        assert process.stdin
        with contextlib.suppress(OSError), process.stdin:
            while data := end.recv(1 << 18):
                durable.write_all(process.stdin.fileno(), data)

    def drain() -> None:
        assert process.stdout
        with contextlib.suppress(OSError), process.stdout:
            while data := os.read(process.stdout.fileno(), 1 << 18):
                end.sendall(data)
        hang_up(end)

    for work in (feed, drain):
        threading.Thread(target=work, daemon=True).start()
    return process
