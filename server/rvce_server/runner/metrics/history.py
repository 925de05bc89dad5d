"""Every match of an attempt's metrics, thinned to a bound and stored as it grows.

A metric's matches are numbered from 0. Those whose number is a multiple of the stride are kept,
and the stride doubles whenever they would be too many. So a point that is dropped never comes
back, and a reader that has the earlier points needs only the later ones and the new stride.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.messages.metrics import Point, Series, merged
from rvce.core.storage import journal

MOST_POINTS = 2000  # of one metric, and up to four landmarks
_SAVE_EVERY = 0.5
_MOST_APPENDS = 200


class Thinned:
    """One metric's points. It does no I/O.

    Its landmarks are kept whatever the stride: the last point, the lowest, the highest, and the
    first that is no finite number.
    """

    def __init__(self, name: str) -> None:
        self._name, self.count, self._stride = name, 0, 1
        self._regular: list[Point] = []
        self._landmarks: dict[str, Point] = {}
        self._lowest, self._highest = math.inf, -math.inf

    @property
    def last(self) -> str:
        return self._landmarks["last"][2]

    def add(self, values: list[str], seconds: float) -> None:
        first = self.count
        self.count += len(values)
        while self.count > MOST_POINTS * self._stride:
            self._stride *= 2
            del self._regular[1::2]

        def point(place: int) -> Point:
            return first + place, seconds, values[place]

        self._regular += map(point, range(-first % self._stride, len(values), self._stride))
        self._mark(values, point)

    def restore(self, stored: Series) -> None:
        """Begin with the points that an earlier segment stored."""
        self.count, self._stride = stored.count, stored.stride
        self._regular = [point for point in stored.points if not point[0] % self._stride]
        self._mark([value for _, _, value in stored.points], stored.points.__getitem__)

    def _mark(self, values: list[str], point: Callable[[int], Point]) -> None:
        marks = self._landmarks
        marks["last"] = point(len(values) - 1)
        numbers = _numbers(values)
        finite = list(filter(math.isfinite, numbers))
        if len(finite) < len(numbers) and "odd" not in marks:
            marks["odd"] = point(list(map(math.isfinite, numbers)).index(False))
        if (lowest := min(finite, default=math.inf)) < self._lowest:
            self._lowest, marks["lowest"] = lowest, point(numbers.index(lowest))
        if (highest := max(finite, default=-math.inf)) > self._highest:
            self._highest, marks["highest"] = highest, point(numbers.index(highest))

    def since(self, count: int) -> Series:
        """For a reader that knows of `count` matches."""
        marks = {point for point in self._landmarks.values() if point[0] % self._stride}
        regular = self._regular[-(-count // self._stride) :]
        points = sorted([*regular, *(point for point in marks if point[0] >= count)])
        numbers = sorted(point[0] for point in marks)
        return Series(self._name, self.count, self._stride, tuple(numbers), tuple(points))


class History:
    """An attempt's file of points: a journal that is added to, and now and then written afresh."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._series: dict[str, Thinned] = {}
        self._saved: dict[str, int] = {}
        self._appends = self._points = 0  # since it was last written afresh
        self._due = 0.0
        self._seconds_before = 0.0  # of earlier segments

    def carry_on(self, earlier: Path) -> bool:
        """Continue the curves of an earlier segment. False if it stored none."""
        stored = merged(journal.read(earlier, [Series]))
        for series in stored:
            self._series.setdefault(series.name, Thinned(series.name)).restore(series)
        self._seconds_before = max((at for it in stored for _, at, _ in it.points), default=0)
        return bool(stored)

    def add(self, name: str, values: list[str], seconds: float) -> None:
        seconds = round(self._seconds_before + seconds, 2)
        self._series.setdefault(name, Thinned(name)).add(values, seconds)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            with suppressed("saving the metrics' history", OSError):  # it is tried again
                self._save()

    def close(self, values: Mapping[str, str], seconds: float) -> None:
        """Save it, with each metric ending on the value that the job's status has."""
        for name, value in values.items():
            if value and (name not in self._series or self._series[name].last != value):
                self.add(name, [value], seconds)
        self._save()

    def _save(self) -> None:
        counts = {name: series.count for name, series in self._series.items()}
        if counts == self._saved:
            return
        # If the write fails it may leave half a record, so the next one starts afresh.
        saved, self._saved, self._due = self._saved, {}, time.monotonic() + _SAVE_EVERY
        if saved and self._appends < _MOST_APPENDS and self._points < MOST_POINTS * len(counts):
            grown = (name for name in counts if counts[name] != saved.get(name))
            news = [self._series[name].since(saved.get(name, 0)) for name in grown]
            journal.append(self._path, *news, flush=False)
            self._appends += 1
            self._points += sum(len(piece.points) for piece in news)
        else:
            journal.rewrite(self._path, *(it.since(0) for it in self._series.values()), flush=False)
            self._appends = self._points = 0
        self._saved = counts


def _numbers(values: list[str]) -> list[float]:
    """A job's end waits for its last matches, and it may print millions, so this is one pass."""
    try:
        return list(map(float, values))
    except ValueError:
        return list(map(_number, values))


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan
