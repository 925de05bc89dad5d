"""Sets of task indices in the schedulers' spelling: `1-9:2,20`."""

from __future__ import annotations

import re
from collections.abc import Iterable

Range = tuple[int, int, int]  # first, last, stride

_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?")


def parse(text: str) -> tuple[Range, ...]:
    """Raises ValueError unless `text` is a list of ranges; it may be empty."""
    ranges = []
    for part in text.split(",") if text else ():
        found = _RANGE.fullmatch(part)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError(f"not a range: {part}")
        ranges.append((int(found[1]), int(found[2] or found[1]), int(found[3] or 1)))
    return tuple(ranges)


def expand(text: str) -> list[int]:
    return [index for first, last, by in parse(text) for index in range(first, last + 1, by)]


def spell(indices: Iterable[int], *, strides: bool = True) -> str:
    runs: list[range] = []
    for index in sorted(indices):
        run = runs[-1] if runs else None
        if run is not None and index == run[-1] + run.step:
            runs[-1] = range(run[0], index + 1, run.step)
        elif run is not None and len(run) == 1 and strides:
            runs[-1] = range(run[0], index + 1, index - run[0])
        else:
            runs.append(range(index, index + 1))
    return ",".join(map(_spell_run, runs))


def _spell_run(run: range) -> str:
    if len(run) == 1:
        return str(run[0])
    return f"{run[0]}-{run[-1]}" + (f":{run.step}" if run.step > 1 else "")
