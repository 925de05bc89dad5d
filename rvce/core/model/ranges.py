"""Sets of task indices in the schedulers' spelling: `1-9:2,20`."""

from __future__ import annotations

import re
from collections.abc import Iterable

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


def spell(indices: Iterable[int], *, strides: bool = True) -> str:
    """These indices as few ranges."""
    runs: list[range] = []
    for index in sorted(indices):
        run = runs[-1] if runs else None
        if run is not None and index == run[-1] + run.step:
            runs[-1] = range(run[0], index + 1, run.step)
        elif run is not None and len(run) == 1 and strides:
            runs[-1] = range(run[0], index + 1, index - run[0])
        else:
            runs.append(range(index, index + 1))
    return to_text((run[0], run[-1], run.step) for run in runs)


def to_text(ranges: Iterable[Range]) -> str:
    return ",".join(
        f"{first}" + f"-{last}" * (last > first) + f":{stride}" * (stride > 1)
        for first, last, stride in ranges
    )
