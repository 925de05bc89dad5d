"""CSV that is safe to open in a spreadsheet, though a job chose what is in its cells."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable

from rvce.core.text import printable


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return text.getvalue()


def _cell(value: object) -> str:
    """A spreadsheet runs text that opens with one of these signs, and some split cells at `;`."""
    text = "" if value is None else str(value)
    if _is_number(text):
        return text
    pieces = printable(text).split(";")
    return ";".join(f"'{p}" if p.lstrip(' "').startswith(tuple("=+-@")) else p for p in pieces)


def _is_number(text: str) -> bool:
    try:
        return text.isascii() and math.isfinite(float(text))
    except ValueError:
        return False
