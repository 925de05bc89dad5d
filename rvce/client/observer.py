"""How a caller hears of progress. A notice that code acts on is text of a type of its own."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import TextIO

from rvce.core.model.status import JobStatus
from rvce.core.text import printable


class Observer:
    """Override the calls that you want. Each is made on the thread that called rvce."""

    #: Whether live output may skip ahead when the job prints faster than the link carries.
    may_skip_output = False

    def on_notice(self, text: str) -> None:
        """Something worth knowing, such as a reconnection."""

    def on_warning(self, text: str) -> None:
        """Something that may not be what the user meant."""

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        """`done` of `total` bytes of content have moved; `direction` is "send" or "fetch"."""

    def on_output(self, stream: str, data: bytes) -> None:
        """The job printed `data` on "stdout" or "stderr"."""

    def on_status(self, status: JobStatus) -> None:
        """The job's state, stage or metrics changed."""


class Display(Observer):
    """An observer that may be a person's terminal, and so hears more. It is not public."""

    shows_local_paths = False

    def on_places(self, far: tuple[str, ...], folder: Path) -> None:
        """In the output to come, each of the `far` paths means `folder`."""

    def on_running(self, running: bool) -> None:
        """Whether the job has started. Before output, it says whether that is past the build's."""

    def on_output_end(self) -> None:
        """All of the job's output has come."""


def wants_places(observer: Observer) -> bool:
    return isinstance(observer, Display) and observer.shows_local_paths


class Reconnecting(str):
    """The link has failed, and the session is about to try again."""

    cause: str


class OutputSkipped(str):
    """Some of a job's output was left out, because it came faster than the link carries."""


STREAM = "the file that rvce's output goes to"  # in place of a name, in an error
_unfinished: set[TextIO] = set()  # the streams on which a job's output has left a line open


def note_output(stream: TextIO, data: bytes) -> None:
    """A job's output has been written there."""
    if data and (stream is sys.stderr or _is_same_file(stream, sys.stderr)):
        if data.endswith(b"\n"):
            _unfinished.clear()
        else:
            _unfinished.add(stream)


def start_line() -> None:
    """See that what is next written to stderr starts a line."""
    if _unfinished:
        _unfinished.clear()
        print(file=sys.stderr, flush=True)


def say(text: str) -> None:
    start_line()
    print(f"rvce: {printable(text, keep=chr(10))}", file=sys.stderr, flush=True)


@functools.lru_cache(maxsize=1)
def _is_same_file(one: TextIO, other: TextIO) -> bool:
    with contextlib.suppress(OSError, ValueError):  # a notebook's have no descriptors
        if one.isatty() and other.isatty():
            return True
        return sys.platform != "win32" and os.path.sameopenfile(one.fileno(), other.fileno())
    return False
