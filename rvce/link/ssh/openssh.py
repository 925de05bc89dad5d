"""The `openssh` transport: the system's ssh, sharing one login among all its shells.

It uses the user's own ControlMaster where there is one, and else starts a private one. ssh has no
terminal here, so its prompts come back through askpass.py.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import select
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from rvce.core.text import printable
from rvce.link import sockets
from rvce.link.program_transports import ProgramPipe, hang_up, last_words, shown
from rvce.link.prompts import no_terminal
from rvce.link.ssh import dial
from rvce.link.ssh.config import Host
from rvce.link.transport import Ending, LinkError, LoginError, Pipe, User

_log = logging.getLogger(__name__)
_SSH_FAILED = 255
_REFUSAL = re.compile(
    rb"Permission denied \(|Host key verification failed|Too many authentication failures"
    rb"|Unable to negotiate|open failed: administratively prohibited|REVOKED HOST KEY"
)
_OPTIONS = ("RemoteCommand=none", "ClearAllForwardings=yes", "Compression=no", "ForwardX11=no")
_FURTHER = ("ControlPath=none", "BatchMode=yes", "PreferredAuthentications=publickey")
_BY_KEY = re.compile(rb'Authenticated to .* using "publickey"')
_ON_A_TOKEN = re.compile(rb"(?m)^sk-|cardno:")
# Runs a program that is killed, with all that it started, once its input is closed.
_TIED_TO_INPUT = ("/bin/sh", "-c", 'exec 3<&0; (read _ <&3; kill -9 0) >&- 2>&- & exec "$@"', "sh")
_LOGIN_STEPS = 3  # a whole login is given this many times the patience for one step
_SHARES = sys.platform != "win32"  # where ssh has no ControlMaster and prompts on the console
_dropped_masters: set[str] = set()  # users' own, which are not rvce's to end when they go silent


class OpenSSH:
    """A connection. A `further` one is for a bond: it shares no master, and offers only keys."""

    def __init__(self, host: Host, user: User, further: bool) -> None:
        self._host, self._user, self._further = host, user, further
        self._was_asked = False
        self._pipes: list[ProgramPipe] = []
        self._unanswered: LoginError | None = None
        self._busy_at: float | None = time.monotonic()  # None while the user is being asked
        self._env: dict[str, str] = {}  # over the process's own, which `SendEnv` reads
        self._asks: socket.socket | None = None
        self._control: Path | None = None
        self._stem = sockets.private_folder() / os.urandom(6).hex()
        if _SHARES:
            self._listen_for_prompts()
            self._control = None if further or self._user_has_master() else self._stem
        self._first: ProgramPipe | None = None
        self._master: ProgramPipe | None = None
        try:
            if self._control:
                self._start_master(self._control)
            elif not further:  # whose one shell is its login
                self._first = self._start_and_greet()
        except BaseException:
            self.close()
            raise

    def open_shell(self) -> Pipe:
        first, self._first = self._first, None
        # Without its master, ssh would quietly log in again.
        through_master = ["-oControlMaster=no", "-oProxyCommand=false"] if self._control else []
        return first or self._start(["ssh", *through_master], "sh")

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.kill()
        if self._control:
            self._control.unlink(missing_ok=True)
        elif not self._further and (path := self._host.get("controlpath")):
            _dropped_masters.add(path)
        if self._asks:
            hang_up(self._asks)
            self._stem.with_suffix(".ask").unlink(missing_ok=True)

    def _start_master(self, control: Path) -> None:
        # Not ControlPersist, which would hide a jump host's refusal and outlive a killed rvce.
        ssh = ["ssh", "-NM", "-oControlPersist=no", "-oLogLevel=VERBOSE"]
        self._master = self._start([*_TIED_TO_INPUT, *ssh])
        self._await_login(self._master, control.exists)

    @functools.cached_property
    def _repeatable_by(self) -> str:
        """Only ssh's log tells of a push, and nothing tells of a touch on an agent's token."""
        said = self._master.stderr if self._master else b""
        if self._was_asked or not _BY_KEY.search(said) or b"partial success" in said:
            return ""
        # ssh passes no option on to a jump, so it neither logs how that went nor keeps it quiet.
        if any(map(self._host.get, ("proxyjump", "proxycommand", "pkcs11provider"))):
            return ""
        return "" if self._agent_has_token() else "openssh"

    def _agent_has_token(self) -> bool:
        if not (address := self._host.agent_socket):
            return False
        env = os.environ | {"SSH_AUTH_SOCK": address}
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            listed = subprocess.run(["ssh-add", "-L"], env=env, capture_output=True, timeout=2)
            return bool(_ON_A_TOKEN.search(listed.stdout))
        return True

    def _start_and_greet(self) -> ProgramPipe:
        pipe = self._start(["ssh"], "sh")
        with contextlib.suppress(OSError):
            pipe.write(b"echo\n")
        self._await_login(pipe, lambda: _has_output(pipe.socket))
        return pipe

    def _start(self, program: list[str], *command: str) -> ProgramPipe:
        options = [*_OPTIONS, f"ConnectTimeout={dial.patience(self._host):.0f}"]
        if not self._host.get("stricthostkeychecking"):  # `no` would let a changed key through
            options.append("StrictHostKeyChecking=accept-new")
        if self._further:
            options += _FURTHER
        if self._control:
            options.append(f'ControlPath="{self._control}"')
        argv = [*program, "-T", *(f"-o{option}" for option in options)]
        _log.debug("running %s", shlex.join(argv[argv.index("ssh") :]))
        pipe = _SshPipe([*argv, *self._host.address.arguments, *command], os.environ | self._env)
        self._pipes = [*(old for old in self._pipes if old.is_open), pipe]
        return pipe

    def _await_login(self, pipe: ProgramPipe, logged_in: Callable[[], bool]) -> None:
        patience = _LOGIN_STEPS * dial.patience(self._host)
        while not logged_in():
            if not pipe.is_running:
                status, stderr = pipe.ending()
                if status is not None and not self._control:
                    return  # the far shell ended, which is the bootstrap's to explain
                raise self._unanswered or failure(f"ssh {self._host.address.alias}", stderr)
            if (since := self._busy_at) and time.monotonic() - since > patience:
                raise LinkError(f"no answer for {patience:.0f} s while logging in")
            time.sleep(0.01)

    def _user_has_master(self) -> bool:
        path = self._host.get("controlpath")
        if not path or path in _dropped_masters:
            return False
        starts_one = self._host.get("controlmaster") and self._host.get("controlpersist")
        return bool(starts_one) or self._master_is_running()

    def _master_is_running(self) -> bool:
        argv = ["ssh", "-O", "check", *self._host.address.arguments]
        with contextlib.suppress(subprocess.TimeoutExpired):
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
            return done.returncode == 0
        return False

    def _listen_for_prompts(self) -> None:
        path = str(self._stem.with_suffix(".ask"))
        self._asks = sockets.listen(Path(path))
        self._env |= {
            "SSH_ASKPASS": str(Path(__file__).with_name("askpass.sh")),
            "SSH_ASKPASS_REQUIRE": "force",
            "DISPLAY": os.environ.get("DISPLAY") or "none",  # what forces it before OpenSSH 8.4
            "RVCE_ASKPASS_PYTHON": sys.executable,
            "RVCE_ASKPASS_SOCKET": path,
        }
        threading.Thread(target=self._serve_prompts, args=[self._asks], daemon=True).start()

    def _serve_prompts(self, listener: socket.socket) -> None:
        while True:
            try:
                asker, _ = listener.accept()
            except OSError:
                return
            with asker, asker.makefile("rb") as reader, contextlib.suppress(OSError):
                style, _, prompt = reader.read().replace(b"\r", b"").partition(b"\n")
                asker.sendall(self._answer(style, printable(prompt, keep="\n")))

    def _answer(self, style: bytes, prompt: str) -> bytes:
        self._was_asked = True
        if style == b"none":  # such as "touch your token"
            self._user.tell(prompt)
            return b""
        self._busy_at = None
        answer = self._user.ask(prompt, secret=style != b"confirm" and "yes/no" not in prompt)
        self._busy_at = time.monotonic()
        if answer is not None:
            return os.fsencode(answer) + b"\n"
        if "passphrase" not in prompt:  # ssh would go on to send empty passwords
            self._unanswered = no_terminal(self._host.address.alias, prompt)
            self._pipes[-1].kill()
        return b""


class _SshPipe(ProgramPipe):
    def ending(self) -> Ending:
        status, stderr = super().ending()
        return Ending(None if status == _SSH_FAILED else status, stderr)


def failure(program: str, stderr: bytes) -> LinkError | LoginError:
    """ssh has one exit status for every failure, so only its words tell a refusal."""
    if _REFUSAL.search(stderr):
        return LoginError(f"{program} could not log in:\n{shown(stderr)}")
    return LinkError(last_words(stderr) or "the link closed")


def _has_output(end: socket.socket) -> bool:
    with contextlib.suppress(OSError):
        return bool(select.select([end], [], [], 0)[0] and end.recv(1, socket.MSG_PEEK))
    return False
