"""Line charts as text. It does no I/O."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rvce.core.text import duration_text

Line = Sequence[tuple[float, float | None]]  # seconds and values; None leaves a gap

MOST_LINES = 6
_MARKS = "*o+x#@"
_COLOURS = (36, 33, 35, 32, 34, 31)
_BRAILLE = 0x2800
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))  # by column and row in a character


class Style(NamedTuple):
    """What the terminal can show."""

    width: int = 80
    height: int = 12
    unicode: bool = False
    colour: bool = False

    def key(self, line: int) -> str:
        """What stands for a line in a legend."""
        return self.paint("━" if self.unicode and self.colour else _MARKS[line], line)

    def paint(self, text: str, line: int) -> str:
        return f"\x1b[{_COLOURS[line]}m{text}\x1b[0m" if self.colour else text


def draw(lines: Sequence[Line], style: Style) -> list[str]:
    """The rows of a chart with its axes. The lines have at least one value among them."""
    values = [value for line in lines for _, value in line if value is not None]
    low, high = min(values), max(values)
    span = max(seconds for line in lines for seconds, _ in line)
    rows = style.height if high > low else 1
    labels = _labels(low, high, rows)
    margin = max(map(len, labels.values()))
    # Braille has eight dots to a character, but only colour can tell its lines apart.
    fine = style.unicode and (style.colour or len(lines) == 1)
    canvas = _Canvas(max(10, style.width - margin - 2), rows, fine)
    for place, line in enumerate(lines):
        # Halved, since the distance between two finite numbers need not be finite.
        extent = high / 2 - low / 2
        scaled = [
            None if y is None else (x / (span or 1), (high / 2 - y / 2) / extent if extent else 0.5)
            for x, y in _spread(line)
        ]
        canvas.trace(scaled, place)
    side, tick, corner, rule = "│┤└─" if style.unicode else "|++-"
    drawn = [
        f"{labels.get(row, ''):>{margin}} {tick if row in labels else side}{text}".rstrip()
        for row, text in enumerate(canvas.rows(style))
    ]
    times = "0s" + duration_text(span).rjust(canvas.columns - 2)
    return [*drawn, f"{'':{margin}} {corner}{rule * canvas.columns}", f"{'':{margin}}  {times}"]


def _labels(low: float, high: float, rows: int) -> dict[int, str]:
    """By row, with as many digits as it takes to tell them apart."""
    shares = {row: row / max(1, rows - 1) for row in (0, rows // 2, rows - 1)}
    values = {row: high * (1 - share) + low * share for row, share in shares.items()}
    for digits in range(4, 18):
        labels = {row: f"{value:.{digits}g}" for row, value in values.items()}
        if len(set(labels.values())) == len(labels):
            break
    return labels


def _spread(line: Line) -> Iterator[tuple[float, float | None]]:
    """Points that were read at one moment were printed since the reading before, in order."""
    before = None
    for seconds, group in itertools.groupby(line, key=lambda point: point[0]):
        values = [value for _, value in group]
        gap = seconds if before is None and seconds < 1 else min(seconds - (before or 0), 0.5)
        for place, value in enumerate(values, 1):
            yield seconds - gap * (1 - place / len(values)), value
        before = seconds


class _Canvas:
    """A grid of characters, each of which shows the last line that crossed it."""

    def __init__(self, columns: int, rows: int, fine: bool) -> None:
        self.columns, self._rows, self._fine = columns, rows, fine
        self._across, self._down = (2, 4) if fine else (1, 1)
        self._cells: dict[tuple[int, int], tuple[int, int]] = {}  # the line, and its dots

    def trace(self, points: Sequence[tuple[float, float] | None], line: int) -> None:
        """Join points, given from 0 to 1 from the top left."""
        right, bottom = self.columns * self._across - 1, self._rows * self._down - 1
        dots = [point and (point[0] * right, point[1] * bottom) for point in points]
        for before, dot in itertools.pairwise([None, *dots]):
            if dot:
                (x, y), (to_x, to_y) = before or dot, dot
                steps = int(max(abs(to_x - x), abs(to_y - y))) + 1
                for share in (step / steps for step in range(1, steps + 1)):
                    self._dot(round(x + (to_x - x) * share), round(y + (to_y - y) * share), line)

    def rows(self, style: Style) -> Iterator[str]:
        for row in range(self._rows):
            cells = (self._cells.get((column, row)) for column in range(self.columns))
            yield "".join(self._character(*cell, style) if cell else " " for cell in cells)

    def _dot(self, x: int, y: int, line: int) -> None:
        (column, across), (row, down) = divmod(x, self._across), divmod(y, self._down)
        owner, dots = self._cells.get((column, row), (line, 0))
        self._cells[column, row] = (line, (dots if owner == line else 0) | _DOTS[across][down])

    def _character(self, line: int, dots: int, style: Style) -> str:
        return style.paint(chr(_BRAILLE + dots) if self._fine else _MARKS[line], line)
