"""Indices as few ranges. It is apart from `ranges.py`, since running a job does not need it."""

from __future__ import annotations

from collections.abc import Iterable

from rvce.core.model.ranges import to_text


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
