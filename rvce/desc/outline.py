"""A description's sections and entries as typed, before any meaning is given to them.

Importing Lark and building its tables takes longer than all the rest of a warm run, so a project
keeps the outline of each description until its text changes.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import rvce
from rvce.core.errors import FormatError
from rvce.core.storage import journal
from rvce.desc.mistakes import Word


@dataclass(frozen=True)
class Entry:
    """`head = value`, `head -> value option=x`, or `head` alone."""

    head: Word
    value: Word | None = None
    options: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class Section:
    kind: str  # "send", "step", ...
    title: Word  # a step's name; otherwise the kind
    entries: tuple[Entry, ...] = ()  # a step's are its options
    script: str = ""


@dataclass(frozen=True)
class Outline:
    KIND: ClassVar[str] = "outline"
    version: str
    text: str
    sections: tuple[Section, ...] = ()
    mistakes: tuple[Word, ...] = ()  # each one's text is its message
    warnings: tuple[Word, ...] = ()

    def entries(self, kind: str) -> list[Entry]:
        return [entry for part in self.sections if part.kind == kind for entry in part.entries]

    def script(self, kind: str) -> str:
        return "\n".join(part.script for part in self.sections if part.kind == kind and part.script)


def outline_of(text: str, path: Path) -> Outline:
    """Nothing is kept in a folder that rvce has not used yet."""
    kept = path.parent / ".rvce" / f"{path.name}.outline"
    with contextlib.suppress(OSError, FormatError):
        for outline in journal.read(kept, [Outline]):
            if (outline.version, outline.text) == (rvce.__version__, text):
                return outline
    from rvce.desc import syntax

    outline = syntax.parse(text)
    if os.path.isdir(kept.parent) and os.path.isfile(path) and not outline.mistakes:
        with contextlib.suppress(OSError):
            journal.rewrite(kept, outline, flush=False)
    return outline
