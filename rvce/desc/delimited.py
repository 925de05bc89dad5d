"""CSV and TSV as spreadsheets save them: any separator, titles, blank rows and empty columns."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rvce.desc.mistakes import Mistakes, Word, quote

_SEPARATORS = ",;\t|"
_NUMBER = r"[-+.]?\d"
_SAMPLE = 200  # rows


class _Row(NamedTuple):
    cells: list[str]
    line: int
    after_gap: bool
    column: int = 1

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read(text: str, mistakes: Mistakes) -> tuple[list[Word], list[tuple[str, ...]]]:
    """The header's names and the rows under them."""
    if declared := re.match(r'(?i)"?sep=(.)"?[,;\t ]*\n', text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = max(_SEPARATORS, key=lambda each: _fit(text, each))
    rows = list(_rows(text, separator, mistakes))
    if not rows:
        return [], []
    start = _header_index(rows[:_SAMPLE])
    header = rows[start]
    for row in rows[:start]:
        if _could_be_header(row) and not header.after_gap:
            mistakes.warn(row, f"this is taken for a title, and line {header.line} for the header")
    body = [row for row in rows[start + 1 :] if not _is_repeat(row, header)]
    used = [index for index, name in enumerate(header.cells) if name]
    _check_unnamed(header, body, mistakes)
    body = [row for row in body if _is_task(row, used, separator, mistakes)]
    values = [tuple(row.cells[index] for index in used) for row in body]
    _warn_of_commas_in_numbers(body, mistakes)
    if _is_units(values):
        mistakes.warn(body[0], "this row is run as a task; if it gives units, remove it")
    line = text.split("\n", header.line)[header.line - 1]
    names = (header.cells[index] for index in used)
    return [Word(name, header.line, max(0, line.find(name)) + 1) for name in names], values


def _rows(text: str, separator: str, mistakes: Mistakes) -> Iterator[_Row]:
    """Those that hold anything."""
    lines = text.split("\n")
    # Spaces after a closing quote are forgiven, so that the reader can be strict about the rest.
    padding = rf'(?<=[^"]")[ \xa0]+(?={re.escape(separator)}|\n|\Z)'
    source = io.StringIO(re.sub(padding, "", text))
    line, gap = 1, False
    try:
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            cells = [_cell(cell, lines[line - 1]) for cell in cells]
            if any(cells) and not re.match(r"\s*#(\s|$)", lines[line - 1]):
                yield _Row(cells, line, gap)
            line, gap = reader.line_num + 1, not any(cells)
    except (csv.Error, ValueError, TypeError) as error:
        why = "a value is too long" if "limit" in str(error) else "a double quote is out of place"
        mistakes.add(Word("", line), f'{why}; a quoted value ends in `"`, and holds one as `""`')


def _cell(cell: str, line: str) -> str:
    """Spaces around a value count only inside quotes. `="007"` is how Excel is told of text."""
    text = cell.strip()
    if text != cell and text and f'"{cell}"' in line:
        return cell
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def _fit(text: str, separator: str) -> tuple[bool, int, int]:
    """How well the separator explains the start of the file."""
    rows = list(itertools.islice(_rows(text[:100_000], separator, Mistakes("", "")), _SAMPLE))
    if not rows:
        return False, 0, 0
    header = rows[_header_index(rows)]
    width = len(header.cells)
    alike = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    named = not any(re.match(_NUMBER, cell) for cell in header.cells)
    return named and (alike > 1 or width == 1 or len(rows) == 1), alike, header.filled


def _header_index(rows: list[_Row]) -> int:
    """Titles have one cell. Other notes stand above a blank row, and fit the table less well."""
    width = Counter(row.filled for row in reversed(rows)).most_common(1)[0][0]
    widest = max(row.filled for row in rows)
    first = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    start = 0
    while widest > 1 and rows[start].filled == 1 and rows[start].cells[first:][:1] != [""]:
        start += 1
    for index in range(start + 1, min(len(rows) - 1, 10)):
        row = rows[index]
        if row.after_gap and not rows[index + 1].after_gap and _could_be_header(row):
            above = rows[start]
            if above.filled < min(width, row.filled) or not _could_be_header(above, strict=True):
                return index
            break
    if _spans_columns(*rows[start : start + 3]):
        return start + 1
    # Under a lone name, numbers that hold commas are one column, and no header.
    return 0 if start and not _could_be_header(rows[start]) else start


def _spans_columns(*rows: _Row) -> bool:
    """Whether the first row only groups the names in the second, with numbers in the third."""
    if len(rows) < 3 or not rows[0].cells[0] or rows[0].filled >= rows[1].filled:
        return False
    return _could_be_header(rows[1]) and not _could_be_header(rows[2])


def _could_be_header(row: _Row, strict: bool = False) -> bool:
    name = r"[^\W\d][\w-]*" if strict and row.filled == 1 else r"[^\W\d][^:]*"
    return all(re.fullmatch(name, cell) for cell in row.cells if cell)


def _is_repeat(row: _Row, header: _Row) -> bool:
    """Files that were joined have a header each."""
    return row.cells == header.cells and header.filled > 1


def _check_unnamed(header: _Row, body: list[_Row], mistakes: Mistakes) -> None:
    """A first column that only numbers the rows, as pandas and R write it, needs no name."""
    numbered = not header.cells[0] and all(row.cells[0].isdigit() for row in body)
    for row in body:
        for index, cell in enumerate(row.cells[numbered:], numbered):
            if cell and not "".join(header.cells[index : index + 1]):
                mistakes.add(
                    row,
                    f"{quote(cell)} has no name above it on line {header.line}; name its column, "
                    "or put a value that holds the separator in double quotes",
                )
                break


def _is_task(row: _Row, used: list[int], separator: str, mistakes: Mistakes) -> bool:
    if len(row.cells) <= used[-1]:
        if not row.cells[0].startswith("#"):
            mistakes.add(
                row,
                f"this row has {len(row.cells)} of the {used[-1] + 1} columns; "
                f"add {quote(separator)} for each empty one, or start a note with `# `",
            )
        return False
    if row.after_gap and row.filled == 1 and len(used) > 1:
        mistakes.warn(row, "this row is run as a task; if it is a note, start it with `# `")
    elif row.cells[0].startswith("#"):
        mistakes.warn(row, "this row is run as a task; a comment has a space after its `#`")
    elif row.cells[used[0]].lower().rstrip(":") in ("total", "totals", "grand total"):
        mistakes.warn(row, "this row is run as a task; if it is a total, remove it")
    return True


def _is_units(rows: list[tuple[str, ...]]) -> bool:
    """Whether the first row has no number, though some column has nothing else below it."""
    numbers = [[bool(re.match(_NUMBER, cell)) for cell in row] for row in rows[:_SAMPLE]]
    return len(rows) > 2 and not any(numbers[0]) and any(map(all, zip(*numbers[1:], strict=True)))


def _warn_of_commas_in_numbers(body: list[_Row], mistakes: Mistakes) -> None:
    for row in body:
        for cell in row.cells:
            if re.fullmatch(r"[-+]?\d[\d.]*(?:,\d+|(?:,\d{3})+(?:\.\d+)?)(?:[eE][-+]?\d+)?", cell):
                mistakes.warn(row, f"{quote(cell)} reaches the job as typed, with its comma")
                return
