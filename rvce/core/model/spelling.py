"""Indices and ranges as text. Running a job needs only `ranges.py`, which reads them."""

from __future__ import annotations

from collections.abc import Iterable

from rvce.core.model.ranges import Range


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
