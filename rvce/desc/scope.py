"""What every section is read with: the params, `${name}`, and `key = value` tables.

A param is put in after a line has been split into its parts, so its value is never syntax.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rvce.core import limits
from rvce.core.model.spec import Tasks
from rvce.desc import values
from rvce.desc.mistakes import Mistakes, Word, nearest, quote, unknown
from rvce.desc.outline import Entry

Parsers = Mapping[str, Callable[[str], Any]]

_REFERENCE = re.compile(r"\$(\$?)\{([^{}$]*)\}")
# Variables that the shell, the loader, Python or a scheduler gives a meaning of its own.
_TAKEN = re.compile(
    r"PATH|CDPATH|HOME|USER|LOGNAME|SHELL|SHELLOPTS|SHLVL|(OLD)?PWD|IFS|ENV|S?RANDOM|SECONDS|LINENO"
    r"|E?UID|PPID|GROUPS|HOSTNAME|OPTARG|OPTIND|PIPESTATUS|FUNCNAME|LANG|TERM|TMPDIR|TZ|PS[1-4]|_"
    r"|PYTHON(PATH|HOME)|BASH(_.*|PID|OPTS)?|(LD|LC|RVCE|SLURM|PBS)_.*"
).fullmatch
_SYNONYMS = {
    "cores": "cpus",
    "ncpus": "cpus",
    "cpus-per-task": "cpus",
    "ntasks": "ranks",
    "np": "ranks",
    "ram": "memory",
    "walltime": "time",
    "timeout": "time",
    "partition": "queue",
    "constraint": "needs",
    "dependency": "after",
    "scheduler": "backend",
    "server": "host",
    "user": "host",
    "port": "host",
    "workspace": "dir",
    "directory": "dir",
    "path": "dir",
}


class Settings:
    """The good values of one table, and where each was typed."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.places: dict[str, Word] = {}
        # A key that differs from task to task: the swept names in it, and its value for theirs.
        self.varied: dict[str, tuple[list[str], dict[tuple[str, ...], Any]]] = {}

    def pick(self, *keys: str) -> dict[str, Any]:
        """Those of `keys` that were set, as keyword arguments."""
        return {key.replace("-", "_"): self.values[key] for key in keys if key in self.values}


class Scope:
    def __init__(self, mistakes: Mistakes, sandbox: Path | None = None) -> None:
        """With a `sandbox`, nothing outside that folder may be named."""
        self.mistakes = mistakes
        self.sandbox = sandbox
        self.params: dict[str, str] = {}
        self.swept: set[str] = set()
        self.tasks: Tasks | None = None  # the sweep
        self.row_numbers: list[int] = []  # of its rows in their file, since `--set` may pick some
        self.no_row: Word | None = None  # its `from`, if `--set` picks none
        self.homes: dict[str, str] = {}  # the section that each key belongs in
        self.incomplete = False  # the sweep's file is unreadable, so any name may be a column
        self.table: tuple[str, bytes] | None = None  # the sweep's file, by name and content
        self._put_in = 0

    def fill(
        self, word: Word, given: Mapping[str, str] | None = None, *, remote: bool = False
    ) -> str | None:
        """Put in `given`, then the params. With `remote`, other names are the far end's.

        None means that a mistake was noted.
        """
        missing = []

        def replace(match: re.Match[str]) -> str:
            name = match[2]
            if match[1]:
                return match[0][1:]
            if given and name in given:
                return self._counted(given[name], word)
            if name in self.params and name not in self.swept:
                return self._counted(self.params[name], word)
            if name in self.swept or not remote:
                missing.append(match)
            return match[0]

        text = _REFERENCE.sub(replace, word.text)
        for match in missing:
            if match[2] in self.swept or not self.incomplete:
                at = Word(match[0], word.line, word.column + match.start())
                self.mistakes.add(at, self._why_not(match[2]))
        return None if missing else text

    def settings(
        self, entries: Iterable[Entry], parsers: Parsers, where: str, raw: Iterable[str] = ()
    ) -> Settings:
        """Keys in `raw` are parsed with their quotes and references still in."""
        found = Settings()
        seen: dict[str, Word] = {}
        for entry in entries:
            key, word = values.fold(entry.head.text), entry.value
            assert word is not None
            if key not in parsers and key in self.homes:
                self.mistakes.add(entry.head, f"{quote(key)} belongs in {self.homes[key]}")
            elif key not in parsers:
                self.mistakes.add(entry.head, unknown_key(entry.head.text, parsers, where))
            elif not self.first_time(key, entry.head, seen):
                continue
            elif not word.text:
                self.mistakes.add(word, f"{quote(key)} has no value; give one, or remove it")
            else:
                text = word.text if key in raw else self.fill(unquoted(word))
                before = len(self.mistakes)
                # A param that is empty leaves its key unset.
                if text:
                    value = self.mistakes.parse(Word(text, word.line, word.column), parsers[key])
                    if len(self.mistakes) == before:
                        found.values[key], found.places[key] = value, word
        return found

    def fill_each(self, found: Settings, key: str) -> None:
        """Put the params into a raw key's list of arguments."""
        if at := found.places.get(key):
            filled = (self.fill(Word(item, at.line, at.column)) for item in found.values[key])
            found.values[key] = tuple(filter(None, filled))

    def named(self, entries: Iterable[Entry], variables: bool = True) -> dict[str, Word]:
        """`name = value` lines, whose names are kept as typed."""
        found = {}
        seen: dict[str, Word] = {}
        for entry in entries:
            name = entry.head.text.removeprefix("export ").strip()
            if variables and (why := why_no_variable(name)):
                self.mistakes.add(entry.head, why)
            elif self.first_time(name, entry.head, seen) and entry.value:
                found[name] = entry.value
        return found

    def may_read(self, path: str | Path, at: Word) -> bool:
        if self.sandbox is None:
            return True
        full = self.sandbox / os.path.expanduser(path)
        # Unless it is strict, realpath stops following links at a path that is too long.
        with contextlib.suppress(OSError, ValueError):
            real = Path(os.path.realpath(full, strict=os.path.exists(full)))
            if ".rvce" not in map(str.lower, real.relative_to(self.sandbox).parts):
                return True
        self.mistakes.add(at, "this leads outside the project's folder, which is not allowed here")
        return False

    def first_time(self, name: str, at: Word, seen: dict[str, Word]) -> bool:
        if name in seen:
            self.mistakes.add(at, f"{quote(name)} is set twice; first on line {seen[name].line}")
        return seen.setdefault(name, at) is at

    def _counted(self, value: str, at: Word) -> str:
        """Params that use params can grow without end."""
        self._put_in += len(value)
        if self._put_in > limits.FRAME_BYTES:
            self.mistakes.add(at, "with its params put in, the description is too large")
            self.mistakes.raise_any()
        return value

    def _why_not(self, name: str) -> str:
        if name in self.swept:
            return (
                f"{quote(name)} differs from task to task, and this is the same for the whole job; "
                f"use {quote(f'${name}')} in a shell section"
            )
        names = [*self.params, *sorted(self.swept)]
        if nearest(name, names[:100]):
            return unknown("param", name, names)
        return f"unknown param {quote(name)}; give it a default under [params]"


def referenced(text: str) -> set[str]:
    """The names that `text` uses as `${name}`."""
    return {name for escaped, name in _REFERENCE.findall(text) if not escaped}


def unquoted(word: Word) -> Word:
    text = values.unquote(word.text)
    return Word(text, word.line, word.column + (text != word.text))


def unknown_key(key: str, valid: Iterable[str], where: str) -> str:
    meant = _SYNONYMS.get(values.fold(key))
    if meant and meant in valid:
        return f"unknown key {quote(key)} in {where}; did you mean `{meant}`?"
    return unknown("key", key, valid, where)


def why_no_variable(name: str) -> str | None:
    if not (name.isascii() and name.isidentifier()):
        better = re.sub(r"(?a)\W+|^(?=\d)", "_", name).rstrip("_") or "name"
        return (
            f"{quote(name)} cannot name a shell variable; "
            f"use letters, digits and `_`, as in {quote(better)}"
        )
    return None


def warn_if_taken(name: str, at: Word, mistakes: Mistakes) -> None:
    """For a param or a column, which a job's shells get as a variable."""
    if _TAKEN(name):
        mistakes.warn(
            at,
            f"{quote(name)} means something else in the job's shell, which may overwrite it or "
            f"stop working. Give it another name, such as {quote(f'my_{name.lower()}')}",
        )
