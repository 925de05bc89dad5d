"""Times and sizes as schedulers spell them. Anything else reads as None."""

from __future__ import annotations

import re


def slurm_time(text: str) -> float | None:
    """`M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not found:
        return None
    fields = [int(field) for field in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(fields) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units))


def pbs_time(text: str) -> float | None:
    """`[[[D:]H:]M:]S`."""
    if not re.fullmatch(r"\d+(:\d+){0,3}", text):
        return None
    fields = map(int, reversed(text.split(":")))
    return sum(field * unit for field, unit in zip(fields, (1, 60, 3600, 86400)))


def size(text: str, bare: int = 1) -> int | None:
    """`4G` or `4gb`; a number alone counts in units of `bare` bytes."""
    found = re.fullmatch(r"(\d+)([kmgt]?)(b?)", text.lower())
    if not found:
        return None
    unit = 1 << 10 * "bkmgt".index(found[2] or "b") if found[2] or found[3] else bare
    return int(found[1]) * unit


def count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]+", text) else None
