"""Sets of task indices in the schedulers' spelling: `1-9:2,20`."""

from __future__ import annotations

import re

Range = tuple[int, int, int]  # first, last, stride

_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::(\d+))?)?", re.ASCII)


class BackwardsError(ValueError):
    """A range that does not count upwards, which is its message."""


def parse(text: str) -> tuple[Range, ...]:
    """The ranges in `text`, which may be empty. Anything else raises ValueError."""
    ranges = []
    for part in text.split(",") if text else ():
        if not (found := _RANGE.fullmatch(part)):
            raise ValueError(f"not a range: {part}")
        first, last, stride = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if last < first or not stride:
            raise BackwardsError(part)
        ranges.append((first, last, stride))
    return tuple(ranges)


def expand(text: str) -> list[int]:
    return [index for first, last, by in parse(text) for index in range(first, last + 1, by)]
