"""How a caller hears of progress. A notice that code acts on is text of a type of its own."""

from __future__ import annotations

import sys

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


class Reconnecting(str):
    """The link has failed, and the session is about to try again."""

    cause: str


class OutputSkipped(str):
    """Some of a job's output was left out, because it came faster than the link carries."""


def say(text: str) -> None:
    print(f"rvce: {printable(text, keep=chr(10))}", file=sys.stderr, flush=True)
