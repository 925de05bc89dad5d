"""The shape of a YAML or JSON document whose scalars are all text."""

from __future__ import annotations

from typing import NamedTuple

from rvce.desc.mistakes import Word


class Items(NamedTuple):
    items: list[Node]
    line: int
    column: int


class Table(NamedTuple):
    pairs: list[tuple[Word, Node]]
    line: int
    column: int


Node = Word | Items | Table
