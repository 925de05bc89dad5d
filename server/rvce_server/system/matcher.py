"""Running a user's regular expression, in a process of its own and for a bounded time.

One expression can take hours on one line. Python's engine holds every thread up meanwhile, and in
older releases no signal interrupts it, so only ending its process does.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|\(B)")
_NAMES_ESCAPE = re.compile(r"\\(?:x1[bB]|033|u001[bB])|\x1b")


class TooSlowError(Exception):
    """The work used up its time."""


class Matcher:
    """Calls `work` in a child process. Its arguments and results are plain values."""

    def __init__(self, work: Callable[..., object]) -> None:
        self._work = work
        self._child: tuple[int, socket.socket] | None = None

    def call(self, seconds: float, *arguments: Any) -> Any:
        """Raises TooSlowError after `seconds` of CPU time, and OSError if the child is lost."""
        began, (_, line) = time.monotonic(), self._child or self._start()
        try:
            line.sendall(marshal.dumps((seconds, arguments)))
            with line.makefile("rb") as answers:
                return marshal.load(answers)
        except (EOFError, OSError):
            self.close()
            if time.monotonic() - began < seconds * 0.9:
                raise ChildProcessError("the process that matches patterns was killed") from None
            raise TooSlowError from None

    def interrupt(self) -> None:
        """From another thread: make the call that is under way raise."""
        if child := self._child:
            with contextlib.suppress(OSError):
                child[1].shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child[1].close()
            with contextlib.suppress(OSError):  # a supervisor may have reaped it
                if not os.waitpid(child[0], os.WNOHANG)[0]:
                    os.kill(child[0], signal.SIGKILL)
                    os.waitpid(child[0], 0)

    def _start(self) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            if not (pid := os.fork()):
                try:
                    self._serve(theirs.fileno())
                finally:
                    os._exit(0)
        self._child = pid, ours
        return self._child

    def _serve(self, line: int) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        os.dup2(line, 0)
        os.closerange(1, max(map(int, os.listdir("/dev/fd"))) + 1)
        with open(0, "rb") as questions, open(0, "wb") as answers:
            while True:
                seconds, arguments = marshal.load(questions)
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
                answers.write(marshal.dumps(self._work(*arguments)))  # type: ignore[arg-type]
                answers.flush()


def plain(output: bytes, regex: str = "") -> bytes:
    """Without a terminal's colour and cursor codes, unless `regex` looks for those."""
    return (
        _ESCAPES.sub(b"", output)
        if b"\x1b" in output and not _NAMES_ESCAPE.search(regex)
        else output
    )
