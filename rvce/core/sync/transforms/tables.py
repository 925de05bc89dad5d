"""Columns of numbers as text: pad each column to one width, then read the table downwards. No I/O.

Nothing is parsed as a number, so any text comes back as it was. Lines with as many cells as each
other form one table, which sets headers apart. The padding is NUL, which text lacks.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence

from rvce.core.sync.transforms import planes

# A point ends a cell too, so that whole parts line up on the right and fractions on the left.
_CELL = re.compile(rb"(?=.|\n)[ \t]*[^ \t,;.\n]*[,;.\n]?")
_FIELD = re.compile(rb"(?=.|\n)[ \t]*[^ \t,;\n]*[,;\n]?")
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_SHAPE = struct.Struct(">II")
_LONGEST_LINE, _MOST_TABLES, _MOST_PADDED = 400, 255, 4


def encode(data: bytes, with_lzma: bool) -> bytes | None:
    """None if this is no table."""
    if b"\0" in data:
        return None
    # A wide table has few lines in a block, so its fields are read as one long column.
    is_wide = data.count(b"\n") * _LONGEST_LINE < len(data)
    tables: dict[int, list[list[bytes]]] = {}
    lines = list(map(_CELL.findall, (_FIELD if is_wide else _LINE).findall(data)))
    for cells in lines:
        tables.setdefault(len(cells), []).append(cells)
    if len(tables) > _MOST_TABLES:
        return None
    numbers = {count: number for number, count in enumerate(tables)}
    order = bytes(map(numbers.__getitem__, map(len, lines)))
    shapes, found, room = b"", [order], _MOST_PADDED * len(data)
    for rows in tables.values():
        columns = [(column, max(map(len, column))) for column in zip(*rows)]
        width = sum(width for _, width in columns)
        if (room := room - width * len(rows)) < 0:
            return None
        shapes += _SHAPE.pack(len(rows), width)
        found += (plane for column, width in columns for plane in _planes(column, width))
    return bytes([len(tables)]) + shapes + planes.pack(found, with_lzma)


def decode(packed: bytes, size: int) -> bytes:
    start = 1 + _SHAPE.size * (packed[0] if packed else 1)
    if len(packed) < start:
        raise ValueError("a table has no shape")
    shapes = list(_SHAPE.iter_unpack(packed[1:start]))
    flat = planes.unpack(packed[start:], (_MOST_PADDED + 1) * size)
    at = sum(count for count, _ in shapes)
    order, tables = flat[:at], []
    if at > size or len(flat) != at + sum(count * width for count, width in shapes):
        raise ValueError("a table does not fill its shape")
    for number, (count, width) in enumerate(shapes):
        if order.count(number) != count:
            raise ValueError("a table's lines are out of order")
        tables.append(_rows(flat[at : at + count * width], count))
        at += count * width
    return b"".join([next(tables[number]) for number in order]).translate(None, b"\0")


def _rows(table: bytes, count: int) -> Iterator[bytes]:
    return (table[row::count] for row in range(count))


def _planes(column: Sequence[bytes], width: int) -> list[bytes]:
    if len(whole := b"".join(column)) == width * len(column):
        return _downwards(whole, width)
    sample = column[:500]
    # A separator that every cell has stays where it is, and the padding goes inside it.
    head = int(len({cell[0] for cell in sample}) == 1)
    tail = int(len({cell[-1] for cell in sample}) == 1)

    def right(cells: Sequence[bytes]) -> list[bytes]:
        padded = [cell[:head] + cell[head:].rjust(width - head, b"\0") for cell in cells]
        return _downwards(b"".join(padded), width)

    def left(cells: Sequence[bytes]) -> list[bytes]:
        if not tail:
            return _downwards(b"".join([cell.ljust(width, b"\0") for cell in cells]), width)
        padded = [cell[:-1].ljust(width - 1, b"\0") + cell[-1:] for cell in cells]
        return _downwards(b"".join(padded), width)

    if len(column) < 50:
        return right(column)
    return min((right, left), key=lambda pad: sum(map(planes.cost, pad(sample))))(column)


def _downwards(padded: bytes, width: int) -> list[bytes]:
    return [padded[place::width] for place in range(width)]
