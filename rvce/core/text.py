"""Words for people: names made safe to print, counts, sizes and durations."""

from __future__ import annotations

import sys
from collections.abc import Sequence


def printable(text: str | bytes, keep: str = "") -> str:
    """Escape control characters and undecodable bytes, so that a name cannot drive a terminal."""
    if isinstance(text, bytes):  # on Windows, `os.fsdecode` raises for bytes that are not UTF-8
        text = text.decode(sys.getfilesystemencoding(), "surrogateescape")
    return "".join(c if c.isprintable() or c in keep else _escape(c) for c in text)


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


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def duration_text(seconds: float) -> str:
    """In the spelling of a description: `4.2s`, `5m30s`, `2d3h`."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    left = round(seconds)
    parts: list[str] = []
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
