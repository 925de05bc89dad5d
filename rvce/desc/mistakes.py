"""Mistakes in a file that a person wrote: gathered, then reported together.

Each report gives file, line and column, shows the line, and names the nearest valid word.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from rvce.core.errors import DescriptionError
from rvce.core.storage.records import Frozen
from rvce.core.text import printable

T = TypeVar("T")

_MOST_SHOWN = 200
_WIDTH = 160


class BadValue(ValueError):
    """A value that cannot be read. Its text says what is wrong, and how to write it."""


class Place(Protocol):
    @property
    def line(self) -> int: ...
    @property
    def column(self) -> int: ...


class Word(Frozen):
    """Some text, and where it starts. Lines and columns count from 1."""

    text: str
    line: int = 1
    column: int = 1


class Mistake(NamedTuple):
    file: str
    line: int
    column: int
    message: str
    source: str

    def __str__(self) -> str:
        start = max(0, self.column - _WIDTH // 2) if len(self.source) > _WIDTH else 0
        source = self.source.replace("\t", " ")
        margin = " " * len(printable(source[start : self.column - 1]))
        shown = printable(source[start : start + _WIDTH]).rstrip()
        head = printable(f"{self.file}:{self.line}:{self.column}: {self.message}")
        return f"{head}\n    {shown}\n    {margin}^" if shown else head


class MistakesError(DescriptionError):
    """A DescriptionError that also has its mistakes as values."""

    def __init__(self, mistakes: list[Mistake]) -> None:
        parts = [str(mistake) for mistake in mistakes[:_MOST_SHOWN]]
        if len(mistakes) > _MOST_SHOWN:
            parts.append(f"and {len(mistakes) - _MOST_SHOWN:,} more")
        if len(mistakes) > 1:
            parts.insert(0, f"{len(mistakes):,} mistakes:")
        super().__init__("\n".join(parts))
        self.mistakes = mistakes


class Mistakes:
    """What is wrong with one file, and with the files that it names."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.warnings: list[str] = []
        self._lines = text.split("\n")
        self._own: dict[Mistake, None] = {}
        self._count = 0
        self._others: list[Mistake] = []
        self._elsewhere: dict[int, tuple[str, int]] = {}

    def __len__(self) -> int:
        """How many have been noted. One that is met again, for another job, counts again."""
        return self._count + len(self._others)

    def elsewhere(self, file: str, line: int, source: str) -> int:
        """A line number that stands for a line from outside this file, such as an option."""
        self._lines.append(source)
        self._elsewhere[len(self._lines)] = file, line
        return len(self._lines)

    def line(self, number: int) -> str:
        return self._lines[number - 1] if number <= len(self._lines) else ""

    def add(self, at: Place, message: str) -> None:
        file, line = self._elsewhere.get(at.line, (self.file, at.line))
        self._own[Mistake(file, line, at.column, message, self.line(at.line))] = None
        self._count += 1
        if len(self._own) > _MOST_SHOWN * 5:
            self.raise_any()  # this is some other kind of file, and suggestions are slow

    def warn(self, at: Place, message: str) -> None:
        file, line = self._elsewhere.get(at.line, (self.file, at.line))
        self.warnings.append(printable(f"{file}:{line}: {message}"))

    def include(self, at: Place, error: DescriptionError) -> None:
        """Take in the failure of a file that is named at `at`."""
        if isinstance(error, MistakesError):
            self._others += error.mistakes
        else:
            self.add(at, str(error))

    def parse(self, word: Word, parser: Callable[[str], T]) -> T | None:
        """The word's value, or None once the mistake is noted."""
        try:
            return parser(word.text)
        except BadValue as error:
            self.add(word, str(error))
            return None

    def raise_any(self) -> None:
        if len(self):
            raise MistakesError(sorted(self._own) + list(dict.fromkeys(self._others)))


def quote(text: str) -> str:
    return f"`{text}`" if len(text) <= 80 else f"`{text[:77]}...`"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    folded = {choice.lower(): choice for choice in choices}
    word = word.lower()[:200]
    close = difflib.get_close_matches(word, folded, n=1, cutoff=0.6)
    close += [choice for choice in folded if len(word) > 2 and choice.startswith(word)]
    return folded[close[0]] if close else None


def unknown(what: str, word: str, choices: Iterable[str], where: str = "") -> str:
    """Say that `word` is no valid `what`, with the nearest one, or else all of them."""
    valid = list(choices)[:100]
    message = f"unknown {what} {quote(word)}{f' in {where}' if where else ''}"
    if guess := nearest(word, valid):
        return f"{message}; did you mean {quote(guess)}?"
    return f"{message}; the choices are {', '.join(valid)}" if valid else message
