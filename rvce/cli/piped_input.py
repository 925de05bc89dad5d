"""Reading this command's input for a step. Only an input that truly ended is said to have."""

from __future__ import annotations

import errno
import os
import select
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Self

from rvce.client.remote.input import InputSender
from rvce.core.errors import FileError
from rvce.link import prompts

# Ctrl-C also kills whatever writes to the pipe, whose end may be read before the signal is heard.
_SIGNAL_LAG = 0.1
_END_OF_FILE = b"\x04"


class PipedInput:
    """A context in which a thread reads. If that fails, it sets `error` and calls `on_error`."""

    def __init__(self, input: InputSender, on_error: Callable[[], None], to_terminal: bool) -> None:
        self._input, self._on_error, self._to_terminal = input, on_error, to_terminal
        self._stopped = False
        self.error: FileError | None = None

    def __enter__(self) -> Self:
        self._handler = signal.getsignal(signal.SIGINT)
        if self._handler is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._on_interrupt)
        threading.Thread(target=self._pass_on, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        signal.signal(signal.SIGINT, self._handler)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        self._stopped = True
        raise KeyboardInterrupt

    def _pass_on(self) -> None:
        last = b"\n"
        try:
            mode = os.fstat(0).st_mode
            while data := _read():
                self._input.write(data)
                last = data[-1:]
        except OSError as error:
            if not self._stopped:
                self.error = FileError(f"cannot read this command's input: {error.strerror}")
                self._on_error()
            return
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            time.sleep(_SIGNAL_LAG)
        if not self._stopped:
            if self._to_terminal and last != b"\n":  # there, the first only ends the line
                self._input.write(_END_OF_FILE)
            self._input.end()


def _read() -> bytes:
    while True:
        try:
            if sys.platform != "win32" and os.isatty(0):
                select.select([0], [], [])
                if prompts.ASKING.locked():  # the line is a login's answer
                    with prompts.ASKING:
                        continue
                if not select.select([0], [], [], 0)[0]:  # and the login has taken it
                    continue
            return os.read(0, 1 << 16)
        except BlockingIOError:  # another program left it so
            select.select([0], [], [])
        except OSError as error:
            if error.errno != errno.EBADF:  # which is how `nohup` gives no input
                raise
            return b""
