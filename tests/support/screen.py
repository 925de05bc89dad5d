"""A command on a real terminal of its own, to type to and to read."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

from tests.support import wait_until


class Screen:
    """`rvce` in the `work` of a box or rig. `streams` replace the terminal, as `stdout=` does."""

    def __init__(self, place, *arguments, size=(30, 100), **streams):
        self._ours, self._theirs = os.openpty()
        self.resize(*size)
        self._mode = termios.tcgetattr(self._theirs)
        self.output, self._passed = b"", 0
        self.process = subprocess.Popen(
            ["rvce", *map(str, arguments)],
            cwd=place.work,
            env=place.env | {"TERM": "xterm-256color"},
            start_new_session=True,
            preexec_fn=self._take_terminal,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs) | streams,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        os.close(self._ours)
        os.close(self._theirs)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, text):
        """Wait for it to show, after what was last expected."""
        deadline = time.monotonic() + 60
        while (at := self.output.find(text.encode(), self._passed)) < 0:
            assert time.monotonic() < deadline, f"no {text!r} in {self.output!r}"
            self._read(0.1)
        self._passed = at + len(text.encode())

    def await_lines(self, wanted=True):
        """Wait until the terminal gives whole lines, as it does for a prompt, or no longer does."""
        wait_until(lambda: bool(termios.tcgetattr(self._theirs)[3] & termios.ICANON) == wanted)

    def end(self, code=0):
        """Wait for the exit, and check its code and that the terminal is as it was."""
        deadline = time.monotonic() + 60
        while self.process.poll() is None:
            assert time.monotonic() < deadline, self.output
            self._read(0.02)
        while self._read(0):
            pass
        assert self.process.returncode == code, self.output
        assert termios.tcgetattr(self._theirs) == self._mode
        return self.output.decode(errors="replace")

    def _read(self, timeout):
        if ready := select.select([self._ours], [], [], timeout)[0]:
            self.output += os.read(self._ours, 1 << 16)
        return ready

    def _take_terminal(self):
        fcntl.ioctl(self._theirs, termios.TIOCSCTTY, 0)
