"""Area 0x0A: listing a far folder, and reading part of a far file."""

from __future__ import annotations

import hashlib

from rvce.core.storage.records import Frozen, Message

FILE, FOLDER, LINK, OTHER = "file", "folder", "link", "other"


class Place(Frozen):
    """A path in a job's own folder or, with no `job`, in the workspace that `dir` means."""

    path: str = ""
    job: str = ""
    dir: str = ""


class Totals:
    """Adds up the files under one name, at either end and in any order."""

    def __init__(self) -> None:
        self.files = self.size = 0
        self._sum: int | None = 0

    def add(self, path: bytes, size: int, digest: bytes | None) -> None:
        self.files += 1
        self.size += size
        if digest is None or self._sum is None:
            self._sum = None
        else:
            self._sum ^= int.from_bytes(hashlib.sha256(path + b"\0" + digest).digest()[:6], "big")

    @property
    def fingerprint(self) -> bytes:
        """Of their paths and content. Empty unless the digest of each is known."""
        return b"" if self._sum is None else self._sum.to_bytes(6, "big")


class Entry(Frozen):
    """One name in a folder. A folder has the `Totals` of all that is under it."""

    name: str
    type: str = FILE
    size: int = 0
    files: int = 1
    at_least: bool = False  # not all of it was counted
    fingerprint: bytes = b""
    target: str = ""  # a link's


class ListFolder(Message, code=0x0A00):
    """Asks for the names that sort after `after`. Answered by as many `Listing`s as that takes."""

    place: Place
    after: str = ""


class Listing(Message, code=0x0A01):
    """A page of a folder. A path that is no folder is listed as one entry with no name."""

    entries: tuple[Entry, ...] = ()
    snapshot: str = ""  # the job or task whose snapshot it is in
    of_tasks: bool = False  # the entries are the snapshots of an array's tasks
    more: bool = False


class Span(Frozen):
    """So many `lines`, or bytes (`size`), or all: from `start` on, or else the `last` of a file."""

    start: int = 0
    lines: int | None = None
    size: int | None = None
    last: bool = False


class Progress(Frozen):
    """What has come of a span: its length and SHA-256, and the `stamp` that it was read under."""

    size: int = 0
    digest: bytes = b""
    stamp: bytes = b""


class ReadFile(Message, code=0x0A02):
    """Asks for the rest of a span. Answered by `Opened`, data frames and `Closed`."""

    place: Place
    span: Span
    codecs: tuple[str, ...] = ()
    held: Progress | None = None


class Opened(Message, code=0x0A03):
    """Where the span lies. The `stamp` differs once the file has been touched or replaced."""

    start: int = 0
    end: int = 0
    stamp: bytes = b""
    codec: str = "none"
    is_later: bool = False  # it was written after the job ended


class Closed(Message, code=0x0A04):
    """The SHA-256 of the span as it is now. It comes early if what is held is out of date."""

    digest: bytes = b""
