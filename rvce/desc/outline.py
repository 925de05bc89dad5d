"""What the parsers give: a file's parts as typed, before any meaning is given to them.

A description becomes an `Outline`, and a YAML or JSON document a `Node` whose scalars are all text.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from rvce.core.model import spelling
from rvce.core.storage.records import Frozen, Record
from rvce.desc.mistakes import Word


class Entry(Frozen):
    """One line: `head = value`, `head -> value option=x`, or `head` alone."""

    head: Word
    value: Word | None = None
    options: tuple[Entry, ...] = ()


class Section(Frozen):
    kind: str  # "send", "step", ...
    title: Word  # a step's name; otherwise the kind
    entries: tuple[Entry, ...] = ()  # a step's are its options
    script: str = ""
    job: str = ""  # the NAME of `[run NAME]`, `[job NAME]` and the like
    hosts: Word | None = None  # the patterns of `host=`


class Outline(Record, kind="outline"):
    version: str
    text: str
    sections: tuple[Section, ...] = ()
    mistakes: tuple[Word, ...] = ()  # each one's text is its message
    warnings: tuple[Word, ...] = ()
    digest: bytes = b""  # of the file's bytes, which is the cache's key

    def entries(self, kind: str) -> list[Entry]:
        return [entry for part in self.sections if part.kind == kind for entry in part.entries]

    def script(self, kind: str) -> str:
        return "\n".join(part.script for part in self.sections if part.kind == kind and part.script)

    def lines(self, parts: Iterable[Section]) -> str:
        """Which lines of the text these sections' scripts are, as ranges."""
        spans = []
        for part in (part for part in parts if part.script):
            first = part.title.line + 1
            while not self._lines[first - 1].strip():
                first += 1
            spans.append((first, first + part.script.count("\n"), 1))
        return spelling.to_text(spans)

    @functools.cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")


class Items(NamedTuple):
    items: list[Node]
    line: int
    column: int


class Table(NamedTuple):
    pairs: list[tuple[Word, Node]]
    line: int
    column: int


Node = Word | Items | Table
