"""A sync, in either direction, is rounds. Each runs from the sender's first message to its `End`,
and gets one answer: `Held`, `Need` or `Committed`.

Files are named by reference number (see `manifest.Change`), never by path, so that content and
delta bases can only be files of the manifest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Offer:
    """From manifest `base` to `target`. The listing follows as data, from byte `start` on."""

    CODE: ClassVar[int] = 0x0110
    base: bytes = b""
    target: bytes = b""
    length: int = 0
    start: int = 0
    quick: bool = False  # look only at the paths that changed
    hollow: tuple[bytes, ...] = ()  # folders that were asked for, and hold no file
    unknown: tuple[int, ...] = ()  # large files whose old chunks the sender would like to know


@dataclass(frozen=True)
class Span:
    """`size` bytes that run through some files, from byte `start` of the first.

    Each of `refs` is given as its distance from the one before, which compresses well.
    """

    refs: tuple[int, ...]
    size: int
    start: int = 0


@dataclass(frozen=True)
class Pack:
    """Data follows: `new`, compressed against the old versions in `old`. It may stop early."""

    CODE: ClassVar[int] = 0x0111
    codec: str
    new: Span
    old: Span | None = None


@dataclass(frozen=True)
class Copy:
    """`size` bytes at `start` of a file are those at `source` in its old version, or else zeros."""

    CODE: ClassVar[int] = 0x0112
    ref: int
    start: int
    size: int
    source: int | None = None


@dataclass(frozen=True)
class End:
    CODE: ClassVar[int] = 0x0113


@dataclass(frozen=True)
class Held:
    """The offer cannot be read yet. The receiver has this manifest, and so much listing."""

    CODE: ClassVar[int] = 0x0114
    manifest: bytes = b""
    listing: int = 0


@dataclass(frozen=True)
class Chunks:
    """Comes before a `Need`: the digest and length of each chunk of a file's old version."""

    CODE: ClassVar[int] = 0x0115
    ref: int
    size: int
    blob: bytes = b""


@dataclass(frozen=True)
class Need:
    CODE: ClassVar[int] = 0x0116
    runs: tuple[tuple[int, int], ...] = ()  # the first reference, and how many follow on
    staged: tuple[tuple[int, int], ...] = ()  # a reference, and the bytes of it already here
    codecs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Committed:
    CODE: ClassVar[int] = 0x0117
    files: int = 0
    size: int = 0
    removed: int = 0
    warnings: tuple[str, ...] = ()
