"""Asking the person at this process's terminal, or their askpass program, as ssh would."""

from __future__ import annotations

import contextlib
import getpass
import os
import subprocess
import sys
import threading
from collections.abc import Callable

from rvce.core.errors import LoginError
from rvce.core.text import printable

ASKING = threading.Lock()  # held while a prompt waits, so that nothing is printed across it


class Console:
    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice

    def tell(self, text: str) -> None:
        self._notice(text)

    def ask(self, prompt: str, *, secret: bool) -> str | None:
        prompt = printable(prompt, keep="\n")
        program, need = os.environ.get("SSH_ASKPASS"), os.environ.get("SSH_ASKPASS_REQUIRE")
        if program and need in ("force", "prefer"):
            return _ask_program(program, prompt)
        if _has_terminal():
            with ASKING, contextlib.suppress(EOFError, OSError):
                return _ask_terminal(prompt, secret)
        elif program and need != "never" and os.environ.get("DISPLAY"):
            return _ask_program(program, prompt)
        return None


def no_terminal(host: str, prompt: str) -> LoginError:
    return LoginError(
        f'the login to {host} asks "{prompt.strip()}", and there is no terminal to answer on. '
        "Run this on a terminal once (the connection is then kept), or use a key in ssh-agent."
    )


def _has_terminal() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty"):
        return True
    return bool(sys.stdin and sys.stdin.isatty())


def _ask_terminal(prompt: str, secret: bool) -> str:
    if secret:
        return getpass.getpass(prompt)
    with contextlib.suppress(OSError), open("/dev/tty", "r+b", buffering=0) as terminal:
        terminal.write(os.fsencode(prompt))
        return os.fsdecode(terminal.readline()).rstrip("\r\n")
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().rstrip("\r\n")


def _ask_program(program: str, prompt: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        answer = subprocess.check_output([program, prompt], stdin=subprocess.DEVNULL)
        return os.fsdecode(answer).rstrip("\r\n")
    return None
