"""Lending this terminal to a step: keys go to it as typed, Ctrl-C among them.

The terminal is put back however the command ends, short of KILL. Meanwhile rvce's own lines still
end properly, and a login that must ask again after a cut gets its answer, which the step does not.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Self

from rvce.cli.keystrokes import Escape, ScreenModes
from rvce.client.remote.input import InputSender
from rvce.core.log import suppressed
from rvce.link import prompts

_LOOK_EVERY = 0.05  # at the window's size, and for a login's prompt

if sys.platform == "win32":
    import msvcrt

    _FATAL = (signal.SIGTERM,)
    # The arrows, Home, End and Delete.
    _SPECIAL = dict(zip("HPMKGOS", ("A", "B", "C", "D", "H", "F", "3~"), strict=True))

    class _Device:
        """A Windows console, which gives single keys with no change of mode."""

        def take(self) -> None:
            pass

        share = restore = take

        @contextlib.contextmanager
        def verbatim(self) -> Iterator[None]:
            yield

        def wait(self) -> bool:
            if not msvcrt.kbhit():
                time.sleep(_LOOK_EVERY / 5)
            return msvcrt.kbhit()

        def read(self) -> bytes:
            key = msvcrt.getwch()
            if key in "\x00\xe0" and msvcrt.kbhit():
                name = _SPECIAL.get(msvcrt.getwch())
                key = f"\x1b[{name}" if name else ""
            elif "\ud800" <= key < "\udc00":
                key = (key + msvcrt.getwch()).encode("utf-16", "surrogatepass").decode("utf-16")
            return key.replace("\b", "\x7f").encode(errors="replace")

else:
    import termios
    import tty

    _FATAL = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

    class _Device:
        """The terminal on descriptor 0."""

        def __init__(self) -> None:
            self._before = termios.tcgetattr(0)
            self._is_taken = False
            self._changing = threading.RLock()

        def take(self) -> None:
            with self._changing, suppressed("taking the terminal", termios.error):
                self._is_taken = True
                tty.setraw(0, termios.TCSANOW)
                self._set(tty.OFLAG, self._before[tty.OFLAG])

        def share(self) -> None:
            """Give whole lines, for a prompt. Whether they are echoed is for it to say."""
            with self._changing, suppressed("sharing the terminal", termios.error):
                self._set(tty.IFLAG, self._before[tty.IFLAG])
                self._set(tty.LFLAG, self._before[tty.LFLAG] & ~termios.ECHO)

        def restore(self) -> None:
            with self._changing, suppressed("restoring the terminal", termios.error):
                self._is_taken = False
                termios.tcsetattr(0, termios.TCSANOW, self._before)

        @contextlib.contextmanager
        def verbatim(self) -> Iterator[None]:
            self._set_output(self._before[tty.OFLAG] & ~termios.OPOST)
            try:
                yield
            finally:
                self._set_output(self._before[tty.OFLAG])

        def wait(self) -> bool:
            return bool(select.select([0], [], [], _LOOK_EVERY)[0])

        def read(self) -> bytes:
            if keys := os.read(0, 1 << 16):
                return keys
            raise EOFError

        def _set_output(self, flags: int) -> None:
            with self._changing, suppressed("setting the terminal's output", termios.error):
                if self._is_taken:
                    self._set(tty.OFLAG, flags)

        def _set(self, field: int, flags: int) -> None:
            mode = termios.tcgetattr(0)
            mode[field] = flags
            termios.tcsetattr(0, termios.TCSANOW, mode)


def terminal_size() -> tuple[int, int]:
    """Rows and columns."""
    for descriptor in (1, 2, 0):
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return rows or 24, columns or 80
    return 24, 80


def terminal_variables() -> dict[str, str]:
    return {"TERM": os.environ.get("TERM", "xterm")}


class Keyboard:
    """A context, for the main thread. With `on_escape`, Enter `~.` ends it and calls that."""

    def __init__(self, input: InputSender, on_escape: Callable[[], None] | None = None) -> None:
        self._input, self._on_escape = input, on_escape
        self._device, self._modes, self._escape = _Device(), ScreenModes(), Escape()
        self._thread = threading.Thread(target=self._pass_on, daemon=True)
        self._size: tuple[int, int] | None = None
        self._stopped = self._used = False

    def __enter__(self) -> Self:
        handlers = {n: self._die for n in _FATAL if signal.getsignal(n) == signal.SIG_DFL}
        if sys.platform == "win32":
            handlers[signal.SIGINT] = lambda *_: self._input.write(b"\x03", wait=False)
        self._handlers = {number: signal.signal(number, new) for number, new in handlers.items()}
        self._device.take()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stopped = True
            self._thread.join(1)  # so that it takes no key that is meant for the shell
        finally:
            self._restore()
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def verbatim(self, output: bytes) -> contextlib.AbstractContextManager[None]:
        """A context in which to write what the step's terminal has already prepared."""
        self._modes.note(output)
        return self._device.verbatim()

    def was_used(self) -> bool:
        """Whether a key has been typed since the last call."""
        used, self._used = self._used, False
        return used

    def _restore(self) -> None:
        self._device.restore()
        screen = next(filter(os.isatty, (1, 2)), None)
        if screen and (undoing := self._modes.undoing()):
            with suppressed("restoring the screen", OSError):
                os.write(screen, undoing)

    def _die(self, number: int, frame: FrameType | None) -> None:
        self._restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def _pass_on(self) -> None:
        with suppressed("reading the keyboard", OSError, EOFError):
            while not (self._stopped or self._escape.found):
                has_keys = self._device.wait()
                if (size := terminal_size()) != self._size:
                    self._size = size
                    self._input.resize(*size)
                if prompts.ASKING.locked():
                    self._give_way()
                elif has_keys and not self._stopped:
                    keys, self._used = self._device.read(), True
                    keys = self._escape.filter(keys) if self._on_escape else keys
                    self._input.write(keys, wait=False)
        if self._escape.found and self._on_escape:
            self._device.restore()  # now, so that Ctrl-C works if the link is slow to let go
            self._on_escape()

    def _give_way(self) -> None:
        self._device.share()
        while prompts.ASKING.locked() and not self._stopped:
            time.sleep(_LOOK_EVERY)
        if not self._stopped:
            self._device.take()
