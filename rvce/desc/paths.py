"""`[send]`, `[fetch]`, `[mkdir]` and `[ignore]`.

What is written, at either end, stays inside the tree and out of `.rvce`. A source may lie outside
if it is given a name inside.
"""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from rvce.core import limits
from rvce.core.model.spec import PathRule
from rvce.core.sync.rules import destination, expand
from rvce.desc import values
from rvce.desc.mistakes import BadValue, Word, nearest, quote
from rvce.desc.outline import Entry
from rvce.desc.scope import Parsers, Scope, unquoted

JOB_VARIABLES = ("RVCE_JOB_ID", "RVCE_TASK_ID", "RVCE_ATTEMPT")

_OPTIONS: Parsers = {"compress": values.boolean, "optional": values.boolean}
_OF_SEND: Parsers = {**_OPTIONS, "gitignore": values.boolean}
_OF_FETCH: Parsers = {**_OPTIONS, "live": values.boolean, "max-size": values.size}
_WILD = re.compile(r"[*?[]")
_ANY = "\0"  # stands for `*` until the rest of a quoted name has been escaped


class Case(NamedTuple):
    """An entry, with one set of values for the swept names that it uses."""

    entry: Entry
    scope: Scope
    given: dict[str, str]


def inside(text: str) -> str:
    """A path that rvce will write to, in its shortest form."""
    path = _normal(text)
    if _is_outside(path):
        raise BadValue(f"{quote(text)} is outside the tree; give a relative path without `..`")
    if path.lower().split("/")[0] == ".rvce":
        raise BadValue("`.rvce` holds rvce's own state; use another name")
    return path


def read_mkdir(cases: list[Case]) -> tuple[str, ...]:
    found = []
    for entry, scope, given in cases:
        if text := scope.fill(unquoted(entry.head), given):
            found.append(scope.mistakes.parse(_at(entry.head, text), inside))
    return tuple(dict.fromkeys(path for path in found if path and path != "."))


def read_ignore(entries: list[Entry], scope: Scope) -> tuple[str, ...]:
    return tuple(filter(None, (scope.fill(unquoted(entry.head)) for entry in entries)))


def read_send(cases: list[Case], scope: Scope, folder: Path, check: bool) -> tuple[PathRule, ...]:
    rules: dict[PathRule, Word] = {}
    for entry, own, given in cases:
        if entry.head.text.startswith("!"):
            scope.mistakes.add(entry.head, "to leave a path out, list it under [ignore]")
        elif (rule := _rule(entry, own, given, folder)) and _within_sandbox(rule, entry.head, own):
            rules.setdefault(rule, entry.head)
    if check:
        _check_matches(rules, scope, folder)
        _check_targets(rules, scope, folder)
    return tuple(rules)


def read_fetch(entries: list[Entry], scope: Scope) -> tuple[PathRule, ...]:
    """A name that differs from task to task matches anything."""
    rules: dict[PathRule, None] = {}
    given = dict.fromkeys((*scope.swept, *JOB_VARIABLES), _ANY)
    for entry in entries:
        head = entry.head
        if not head.text.startswith("!"):
            rule = _rule(entry, scope, given, None)
        elif entry.value or entry.options or head.text == "!":
            scope.mistakes.add(head, "`!` takes a pattern, and nothing else")
            continue
        else:
            pattern = Word(head.text[1:].strip(), head.line, head.column + 1)
            text, literal = _source(pattern, scope, given)
            rule = PathRule(text, exclude=True, literal=literal) if text else None
        if rule:
            rules[rule] = None
    return tuple(rules)


def _rule(
    entry: Entry, scope: Scope, given: dict[str, str], folder: Path | None
) -> PathRule | None:
    """`folder` is where the source lies, if that is on this machine."""
    where = "a path's options (put a name that holds `=` in double quotes)"
    found = scope.settings(entry.options, _OF_SEND if folder else _OF_FETCH, where)
    options = {key.replace("-", "_"): value for key, value in found.values.items()}
    typed, literal = _source(entry.head, scope, given)
    if not typed or not (source := scope.mistakes.parse(_at(entry.head, typed), _normal)):
        return None
    if folder and _is_outside(source):
        source = _from_here(source, folder, expand_home=not entry.head.text.startswith('"'))
    rule = PathRule(source, literal=literal, **options)
    if entry.value:
        return _renamed(rule, entry.value, scope, {} if _ANY in given.values() else given)
    if _is_outside(source):
        name = "FOLDER" if _is_glob(rule) else posixpath.basename(source).strip(".~") or "NAME"
        message = f"{quote(typed)} is outside the folder, so say where it goes: add `-> {name}`"
        scope.mistakes.add(entry.head, message)
        return None
    return rule if scope.mistakes.parse(_at(entry.head, f"./{source}"), inside) else None


def _source(word: Word, scope: Scope, given: dict[str, str]) -> tuple[str | None, bool]:
    """The text, and whether its wildcards are plain characters. Any part may be quoted."""
    if word.text.count('"') % 2:
        scope.mistakes.add(word, "a double quote is not closed")
        return None, False
    whole = unquoted(word)
    parts = ["", whole.text] if whole.text != word.text else word.text.split('"')
    if scope.fill(whole, given) is None:
        return None, False
    filled = [scope.fill(_at(word, part), given) or "" for part in parts]
    text = "".join(filled)
    if _ANY not in text and not _WILD.search("".join(filled[::2])):
        return text, bool(_WILD.search(text))
    filled[1::2] = [_WILD.sub(r"[\g<0>]", part) for part in filled[1::2]]
    return re.sub(rf"\*?{_ANY}+\*?", "*", "".join(filled)), False


def _renamed(rule: PathRule, word: Word, scope: Scope, given: dict[str, str]) -> PathRule | None:
    text = scope.fill(unquoted(word), given)
    if text == "":
        scope.mistakes.add(word, "say where it goes after `->`")
    if not text or not (target := scope.mistakes.parse(_at(word, text), inside)):
        return None
    if re.search(r"[*?]", word.text) and not word.text.startswith('"'):
        scope.mistakes.add(word, "a target cannot be a pattern; name the folder for the matches")
    return dataclasses.replace(rule, target=target + "/" * text.endswith("/"))


def _within_sandbox(rule: PathRule, at: Word, scope: Scope) -> bool:
    """An entry that is a link sends what it points to, so each match counts."""
    if scope.sandbox is None:
        return True
    if not scope.may_read(rule.source, at):
        return False
    try:
        matches = expand(os.fsencode(scope.sandbox), rule)
    except OSError as error:
        scope.mistakes.add(at, f"cannot look for this: {error.strerror}")
        return False
    return all(scope.may_read(os.fsdecode(match), at) for match in matches)


def _check_targets(rules: dict[PathRule, Word], scope: Scope, folder: Path) -> None:
    """Folders merge, but two files cannot have one name."""
    taken: dict[bytes, PathRule] = {}
    for rule, at in rules.items():
        if os.path.isfile(folder / rule.source):
            target = destination(rule, os.fsencode(rule.source), glob=False, folder=False)
            other = taken.setdefault(target, rule)
            if other.source != rule.source:
                both = f"{quote(other.source)} (line {rules[other].line}) and {quote(rule.source)}"
                scope.mistakes.add(at, f"{both} would both arrive as {quote(os.fsdecode(target))}")


def _normal(text: str) -> str:
    path = posixpath.normpath(text.replace(os.sep, "/"))
    try:
        length = len(os.fsencode(path))
    except UnicodeEncodeError:
        raise BadValue("this locale cannot spell the name; set LC_ALL=C.UTF-8") from None
    if length > limits.PATH_BYTES or path.count("/") >= limits.PATH_DEPTH:
        raise BadValue(
            f"this path is over the limit of {limits.PATH_BYTES:,} bytes "
            f"or {limits.PATH_DEPTH} levels"
        )
    return path


def _is_outside(path: str) -> bool:
    return bool(re.match(r"/|(\.\.|~)(/|$)|[A-Za-z]:[/\\]", path))


def _is_glob(rule: PathRule) -> bool:
    return not rule.literal and bool(_WILD.search(rule.source))


def _from_here(source: str, folder: Path, expand_home: bool) -> str:
    """An absolute path to something in the folder is that thing."""
    path = Path(os.path.expanduser(source) if expand_home else source)
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _at(word: Word, text: str) -> Word:
    return Word(text, word.line, word.column)


def _check_matches(rules: dict[PathRule, Word], scope: Scope, folder: Path) -> None:
    for rule, at in rules.items():
        try:
            if not rule.optional and not expand(os.fsencode(folder), rule):
                scope.mistakes.add(at, _why_no_match(folder, rule))
        except OSError as error:
            scope.mistakes.add(
                at, f"cannot look in {os.fsdecode(error.filename)}: {error.strerror}"
            )


def _why_no_match(folder: Path, rule: PathRule) -> str:
    message = f"{quote(rule.source)} matches nothing"
    names = re.split(r"[,\s]+", rule.source)
    if len(names) > 1 and all(os.path.lexists(folder / name) for name in names):
        return f"{message}; put each path on a line of its own"
    if not _is_glob(rule) and (guess := _nearest_path(folder, rule.source.replace("\\", "/"))):
        return f"{message}; did you mean {quote(guess)}?"
    return f"{message}; add `optional=yes` if it may be absent"


def _nearest_path(folder: Path, source: str) -> str | None:
    path = Path("/" if source.startswith("/") else "")
    for name in filter(None, source.split("/")):
        if not os.path.lexists(folder / path / name):
            try:
                name = nearest(name, os.listdir(folder / path)[:2000]) or ""
            except OSError:
                return None
        if not name:
            return None
        path /= name
    return path.as_posix()
