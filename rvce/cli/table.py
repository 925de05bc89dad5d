"""Plain aligned columns on stdout, for eyes and for `awk` alike. Cells are made safe to print."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence

from rvce.core.text import printable


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None and "" show as `-`, and a column that has nothing else is left out."""
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    columns = [
        [title, *(row[place] or "-" for row in cells)]
        for place, title in enumerate(titles)
        if not cells or any(row[place] for row in cells)
    ]
    for column in columns[:-1]:
        width = max(map(_width, column))
        column[:] = [cell + " " * (width - _width(cell)) for cell in column]
    print("\n".join("  ".join(line) for line in zip(*columns, strict=True)), flush=True)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
