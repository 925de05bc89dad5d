"""Numbers and sizes as schedulers spell them. Anything else reads as None."""

from __future__ import annotations

import re


def size(text: str, bare: int = 1) -> int | None:
    """`4G` or `4gb`; a number alone counts in units of `bare` bytes."""
    found = re.fullmatch(r"(\d+)([kmgt]?)(b?)", text.lower())
    if not found:
        return None
    unit = 1 << 10 * "bkmgt".index(found[2] or "b") if found[2] or found[3] else bare
    return int(found[1]) * unit


def count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]+", text) else None


def decimal(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def megabytes(size: int) -> int:
    return -(-size // (1 << 20))
