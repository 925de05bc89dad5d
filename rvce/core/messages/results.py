"""Results that come while a job runs, and area 0x0D: what a fetch would bring.

A live sync may be left open. Its content is followed by a `Pause` and no `End`, and the next
`Offer` has the same base, so the link never waits for an answer. A `FetchNotes` voids an open one.
"""

from __future__ import annotations

from dataclasses import field

from rvce.core.messages.run import RunRequest
from rvce.core.model.spec import PathRule
from rvce.core.storage.records import Frozen, Message


class Pause(Message, code=0x0130):
    """No more content comes for now, so what is whole can be put in place."""


class Extend(Message, code=0x0131):
    """A file has grown from `start` bytes to `row`. Its new bytes follow in packs, then an `End`.

    It may come between any two frames of a sync, has no answer, and changes no manifest.
    """

    path: bytes
    start: int
    row: bytes


class ListResults(Message, code=0x0D00):
    """Answered by `ResultList`s, of which the last is empty."""

    request: RunRequest
    rules: tuple[PathRule, ...]


class Result(Frozen):
    path: bytes
    size: int
    data: int  # its size without holes
    digest: bytes = b""  # if that is known without reading much
    left: bool = False


class ResultList(Message, code=0x0D01):
    files: tuple[Result, ...] = ()
    missing: tuple[str, ...] = ()


class ListOwnResults(Message, code=0x0D02):
    """Asks for the first `limit` of a job's results that are still as it left them."""

    id: str
    limit: int


class OwnResults(Message, code=0x0D03):
    """`files` has each one's size and its path in the job's folder, by its arriving name."""

    rules: tuple[PathRule, ...] = ()
    files: dict[str, tuple[int, str]] = field(default_factory=dict)
    count: int = 0
    size: int = 0
    notes: tuple[str, ...] = ()
    lost: bool = False  # some that it made have gone, or been overwritten
    fetched: bool = False
