"""A sync, in either direction, is rounds. Each runs from the sender's first message to its `End`,
and gets one answer: `Held`, `Need` or `Committed`.

Files are named by reference number (see `manifest.Change`). Content and delta bases can only be
files of the manifest.
"""

from __future__ import annotations

from dataclasses import dataclass

from rvce.core.storage.records import Message

TRANSFORMED, INFLATED = "blocks", "members"  # in a codec's place; see `sync.transforms`


class Offer(Message, code=0x0110):
    """From manifest `base` to `target`. The listing follows as data, from byte `start` on."""

    base: bytes = b""
    target: bytes = b""
    length: int = 0
    start: int = 0
    quick: bool = False  # look only at the paths that changed
    hollow: tuple[bytes, ...] = ()  # folders that were asked for, and hold no file
    unknown: tuple[int, ...] = ()  # large files whose old chunks the sender would like to know
    elsewhere: tuple[str, ...] = ()  # other workspaces there, which were sent some of the content
    # Files in the order of their writing, if some were written without changing. Each group is
    # given as ranges among the sorted files of `target`.
    order: tuple[str, ...] = ()
    unsteady: tuple[bytes, ...] = ()  # files that would not hold still, and so stay as they were
    umask: bool = False  # the sender's files have no modes, so the receiver's umask has its say


@dataclass(frozen=True)
class Span:
    """`size` bytes that run through some files, from byte `start` of the first.

    Each of `refs` is given as its distance from the one before, which compresses well.
    """

    refs: tuple[int, ...]
    size: int
    start: int = 0


class Pack(Message, code=0x0111):
    """Data follows: `new`, compressed against the old versions in `old`. It may stop early."""

    codec: str
    new: Span
    old: Span | None = None


class Copy(Message, code=0x0112):
    """`size` bytes at `start` of a file are those at `source` in its old version, or else zeros."""

    ref: int
    start: int
    size: int
    source: int | None = None


class Like(Message, code=0x0118):
    """The old version of a new file is this one: as this sync brings it, or else as it is held."""

    ref: int
    path: bytes


class End(Message, code=0x0113):
    pass


class Held(Message, code=0x0114):
    """The offer cannot be read yet. The receiver has this manifest, and so much listing."""

    manifest: bytes = b""
    listing: int = 0


class Chunks(Message, code=0x0115):
    """Comes before a `Need`: the digest and length of each chunk of a file's old version."""

    ref: int
    size: int
    blob: bytes = b""


class Need(Message, code=0x0116):
    runs: tuple[tuple[int, int], ...] = ()  # the first reference, and how many follow on
    staged: tuple[tuple[int, int], ...] = ()  # a reference, and the bytes of it already here
    codecs: tuple[str, ...] = ()


class Committed(Message, code=0x0117):
    files: int = 0
    size: int = 0
    removed: int = 0
    warnings: tuple[str, ...] = ()
    aside: bool = False  # the files went to a job's own folder, and the tree is as it was
    unsteady: tuple[bytes, ...] = ()  # as in the offer
