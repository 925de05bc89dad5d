"""A step's input from `rvce exec` or `rvce run`, and its terminal if it asked for one.

Input goes through files in the step's folder, so it can come from another host and outlasts a cut:
`input` grows, `input-ended` appears after its last byte, and `size` holds rows and columns.
`input-read` says how many whole MiB have been passed on, so that the sender can hold back.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import termios
from pathlib import Path

from rvce.core.storage import durable

OF_THE_JOB = "run"  # in place of an `rvce exec`'s token
_END_OF_FILE = b"\x04"


class Console:
    def __init__(self, folder: Path, size: tuple[int, int] | None) -> None:
        self._folder = folder
        self._offset, self._noted = 0, -1
        self._size = b""
        self._pending = b""
        self._ended = False
        #: The runner's end and the step's. They belong to whoever starts the step.
        self.terminal = os.openpty() if size else None
        if self.terminal and size:
            self.stdin, self._feed = os.dup(self.terminal[1]), os.dup(self.terminal[0])
            self._resize(b"%d %d" % size)
        else:
            self.stdin, self._feed = os.pipe()
        self._open = [self.stdin, self._feed]
        os.set_blocking(self._feed, False)

    @staticmethod
    def take_terminal() -> None:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def feed(self) -> int | None:
        """Pass on what has come. Returns the descriptor to wait for, if the step is behind."""
        if self.terminal:
            with contextlib.suppress(OSError, ValueError, struct.error):
                self._resize((self._folder / "size").read_bytes())
        while self._feed in self._open and (data := self._pending or self._more()):
            try:
                self._pending = data[os.write(self._feed, data) :]
            except BlockingIOError:
                self._pending = data
                return self._feed
            except OSError:
                break
        if self._ended and not self.terminal:
            self._close(self._feed)
        return None

    def close(self) -> None:
        self._close(self.stdin)
        self._close(self._feed)
        (self._folder / "input").unlink(missing_ok=True)  # it may hold a typed password

    def _more(self) -> bytes:
        if self._ended:
            return b""
        last = (self._folder / "input-ended").exists()
        data = b""
        with contextlib.suppress(FileNotFoundError), open(self._folder / "input", "rb") as file:
            file.seek(self._offset)
            data = file.read(1 << 16)
        self._offset += len(data)
        if (read := self._offset >> 20) != self._noted:
            with contextlib.suppress(OSError):
                durable.write_file(self._folder / "input-read", b"%d" % read, flush=False)
                self._noted = read
        self._ended = last and not data
        return _END_OF_FILE if self._ended and self.terminal else data

    def _resize(self, size: bytes) -> None:
        if size != self._size:
            rows, columns = map(int, size.split())
            fcntl.ioctl(self._feed, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
            self._size = size

    def _close(self, descriptor: int) -> None:
        if descriptor in self._open:
            self._open.remove(descriptor)
            os.close(descriptor)
