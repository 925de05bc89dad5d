"""Resumable streams: bytes that arrive once each, in order, however often the link is cut.

A stream is a series of named logs, often just one. A `Cursor` says how much of it the receiver
holds. On each connection the receiver sends its cursor, and the sender goes on from there. Both
then move it with each piece, so a piece need say where it belongs only when it does not follow on.
"""

from __future__ import annotations

from pathlib import Path

from rvce.core.model.status import Cursor


def resume_at(held: Cursor, log: str) -> int:
    """The offset of the first byte of `log` that the receiver lacks."""
    return held.offset if held.log == log else 0


def advance(held: Cursor, length: int, log: str = "", end: int | None = None) -> Cursor:
    """The cursor after a piece of `length` bytes, which may name a new `log` or its own `end`."""
    log = log or held.log
    return Cursor(log, resume_at(held, log) + length if end is None else end)


def locate(held: Cursor, length: int, to: Cursor) -> tuple[str, int | None]:
    """The least that a piece must say, as `log` and `end`, for `advance` to arrive at `to`."""
    log = "" if to.log == held.log else to.log
    return log, None if advance(held, length, log) == to else to.offset


def stored(path: Path) -> int:
    """How much a receiver holds, if it keeps its log in this file."""
    return path.stat().st_size if path.exists() else 0


def store(path: Path, offset: int, data: bytes) -> None:
    """Put a piece at its offset, so that a late one from a dead connection does no harm."""
    path.touch(0o600)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
