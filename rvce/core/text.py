"""Words for people: names made safe to print, and counts."""

from __future__ import annotations

import os
from collections.abc import Sequence


def printable(text: str | bytes, keep: str = "") -> str:
    """Escape control characters and undecodable bytes, so that a name cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in keep else _escape(c) for c in os.fsdecode(text))


def _escape(character: str) -> str:
    if 0xDC80 <= ord(character) <= 0xDCFF:
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def some(names: Sequence[str | bytes], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(printable(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
