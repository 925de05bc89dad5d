"""Showing the workspace's path as the folder's own, so that an editor can open what a job names.

Output that ends in what may be the start of the path is held back for a moment. If no more comes
it is shown, since it may be a prompt, and is drawn again if it does turn out to be the path.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from rvce.core.log import suppressed

_HOLD = 0.5  # seconds
_CONTEXT = 64
_RUNS = b"/.rvce/runs/"
# A path starts after a colour code, an option such as `-I`, or what cannot be part of a name.
_BEFORE = re.compile(rb"(?:[^\w.~+-]|\x1b\[[\d;]*[A-Za-z])(?:-[A-Za-z]+)?\Z")
# It ends where the name does. A full stop may follow, or gcc's quotation mark.
_AFTER = rb"(?![\w~+@-]|\.\w|(?!\xe2\x80)[\x80-\xff]|/\.rvce\b)"
_UNDECIDED = re.compile(rb"(?:%s[\d_]*(?:-c?h?a?i?n?)?)?[.\xe2]?" % re.escape(_RUNS))
_LONGEST_SUFFIX = 40


class LocalPaths:
    """Rewrites one stream, given in any pieces. No I/O."""

    def __init__(self, far: tuple[str, ...], local: str) -> None:
        roots = {path.rstrip("/").encode(errors="surrogateescape") for path in far} - {b""}
        self._roots, self._local = sorted(roots, key=len, reverse=True), os.fsencode(local)
        either = b"|".join(map(re.escape, self._roots)) or b"(?!)"
        snapshot = re.escape(_RUNS) + rb"\d+(?:_\d+|-chain)?"
        self._path = re.compile(rb"(?:%s)(?:%s)?%s" % (either, snapshot, _AFTER))
        self._reach = max(map(len, roots), default=0) + _LONGEST_SUFFIX
        self._before = b"\n"  # the end of what is settled
        self._open = b""  # what follows that, and may yet become the path
        self._shown = b""  # what is on the screen in its place

    @property
    def holds_back(self) -> bool:
        return bool(self._open and not self._shown)

    def feed(self, data: bytes) -> bytes:
        """What to write now."""
        text, start = self._before + self._open + data, len(self._before)
        cut = self._undecided_from(text, start)
        ready = self._rewritten(text[:cut], start)
        self._before, self._open = text[:cut][-_CONTEXT:], text[cut:]
        shown, self._shown = self._shown, b""
        return _redrawn(shown, ready + self.release()) if shown else ready

    def release(self) -> bytes:
        """What is held back, as it stands. More output may still change it."""
        if not self.holds_back:
            return b""
        self._shown = self._rewritten(self._before + self._open, len(self._before))
        return self._shown

    def settle(self) -> bytes:
        """What is held back, for good, since something else is to be written."""
        rest = self.release()
        self._before, self._open, self._shown = b"\n", b"", b""
        return rest

    def _rewritten(self, text: bytes, start: int) -> bytes:
        def local(found: re.Match[bytes]) -> bytes:
            return self._local if _may_start(text, start + found.start()) else found[0]

        return self._path.sub(local, text[start:])

    def _undecided_from(self, text: bytes, start: int) -> int:
        at = max(start, len(text) - self._reach) - 1
        while (at := text.find(b"/", at + 1)) >= 0:
            if any(_may_grow(root, text[at:]) for root in self._roots) and _may_start(text, at):
                return at
        return len(text)


def _may_start(text: bytes, at: int) -> bool:
    return bool(_BEFORE.search(text, max(0, at - _CONTEXT), at))


def _may_grow(root: bytes, tail: bytes) -> bool:
    if (root + _RUNS).startswith(tail):
        return True
    return tail.startswith(root) and bool(_UNDECIDED.fullmatch(tail, len(root)))


def _redrawn(shown: bytes, wanted: bytes) -> bytes:
    if wanted.startswith(shown):
        return wanted[len(shown) :]
    return b"\b \b" * len(shown.decode(errors="replace")) + wanted


class PathWriter:
    """Writes a terminal's streams through `LocalPaths`, and releases what that holds in time."""

    def __init__(
        self, far: tuple[str, ...], folder: Path, write: Callable[[TextIO, bytes], None]
    ) -> None:
        self._paths, self._write = LocalPaths(far, str(folder.absolute())), write
        self._stream: TextIO | None = None
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def write(self, stream: TextIO, data: bytes, is_echo: bool = False) -> None:
        """The echo of a key is not held back, nor joined to those before it."""
        with self._lock:
            if is_echo or stream is not self._stream:
                self.settle()
            self._stream = stream
            self._put(self._paths.feed(data) + (self._paths.release() if is_echo else b""))
            if self._paths.holds_back:
                self._timer = threading.Timer(_HOLD, self._release)
                self._timer.daemon = True
                self._timer.start()

    def settle(self) -> None:
        with self._lock:
            self._put(self._paths.settle())

    def _release(self) -> None:
        with self._lock, suppressed("showing the end of the output", OSError):
            if self._timer is threading.current_thread():
                self._put(self._paths.release())

    def _put(self, data: bytes) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if data and self._stream:
            self._write(self._stream, data)
