"""Text to an outline, by the grammar in rvce_grammar/desc.lark. Any text has an outline."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from lark import Lark, Token, Tree

import rvce_grammar
from rvce.core import VERSION
from rvce.desc import shell
from rvce.desc.mistakes import Word, quote, unknown
from rvce.desc.outline import Entry, Outline, Section

SECTIONS = (
    *("remote", "mkdir", "send", "ignore", "env", "params", "sweep", "setup", "build", "job"),
    *("run", "step", "metrics", "trace", "fetch", "python"),
)
_NAMED = ("run", "job", "env", "sweep", "metrics", "fetch")
_BY_HOST = ("remote", "job", "env", "setup", "python")
_EXPECTED = {
    "stray": "this line is under no title; put one above it, such as `[send]` or `[run]`",
    "setting": "expected `name = value`",
    "metric": "expected `name = REGEX`",
    "path": "expected `PATH` or `FROM -> TO`, and then options; put an odd name in double quotes",
    "step": "only options, such as `cpus=4`, may follow a step's title",
}
_OVER_SCRIPTS = ("SHELL_TITLE", "LATER_SHELL_TITLE", "STEP_TITLE", "UNKNOWN_TITLE")
_ALONE = "a title stands alone on its line; move this to the next"


def parse(text: str) -> Outline:
    lines = text.split("\n")
    scripts = _take_scripts(lines)
    mistakes = [mistake for script in scripts.values() for mistake in script.mistakes]
    sections = []
    for tree in _branches(_parser().parse("\n".join(["", *lines, ""]))):
        mistakes += _junk(tree)
        title = _word(tree.children[0])
        if tree.data == "unknown":
            mistakes.append(Word(_why_no_title(title.text), title.line, title.column))
        elif tree.data != "stray":
            kind, name = _title_words(title.text)
            script = scripts[title.line].text if title.line in scripts else ""
            title = Word(name if kind == "step" else kind, title.line, title.column)
            if kind == "step":
                sections.append(Section(kind, title, _entries(tree), script))
                continue
            options = sum(branch.data == "option" for branch in _branches(tree))
            entries = _entries(tree)
            hosts = _hosts(kind, name, entries[:options], mistakes)
            sections.append(Section(kind, title, entries[options:], script, name, hosts))
    warnings = [warning for script in scripts.values() for warning in script.warnings]
    if not sections:
        warnings.append(Word("there are no sections, so there is nothing to do"))
    return Outline(VERSION, text, tuple(sections), tuple(mistakes), tuple(warnings))


def _hosts(kind: str, job: str, options: tuple[Entry, ...], mistakes: list[Word]) -> Word | None:
    """The value of `host=`, which is the one option that any title but a step's may have."""
    for number, option in enumerate(options):
        if kind == "run" and job:
            problem = f"a job's settings go under {quote(f'[job {job}]')}, one on each line"
        elif number or option.head.text.lower() != "host":
            problem = _ALONE + "; only `host=` may follow it" * (kind in _BY_HOST)
        elif kind not in _BY_HOST:
            problem = f"`host=` goes only after {_titles_of(_BY_HOST)}"
        elif not (option.value and option.value.text):
            problem = "`host=` needs a host's name, or a pattern such as `*.example.org`"
        else:
            continue
        mistakes.append(Word(problem, option.head.line, option.head.column))
        break
    return options[0].value if options and options[0].head.text.lower() == "host" else None


def _titles_of(kinds: tuple[str, ...]) -> str:
    *others, last = (f"[{kind}]" for kind in kinds)
    return f"{', '.join(others)} or {last}"


@functools.cache
def _parser() -> Lark:
    grammar = Path(rvce_grammar.__file__).with_name("desc.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr")


@functools.cache
def _titles() -> dict[str, re.Pattern[str]]:
    """The grammar's own patterns, in the order in which its lexer tries them."""
    terminals = sorted(_parser().terminals, key=lambda terminal: -terminal.priority)
    return {t.name: re.compile(t.pattern.to_regexp()) for t in terminals if "_TITLE" in t.name}


def _title_kind(line: str) -> str | None:
    text = f"{line.lstrip()}\n"
    if not text.startswith("["):
        return None
    return next((name for name, pattern in _titles().items() if pattern.match(text)), None)


def _ends_script(line: str, quoted: bool) -> bool:
    kind = _title_kind(line)
    return kind is not None and not (quoted and kind.startswith(("UNKNOWN", "LATER")))


def _take_scripts(lines: list[str]) -> dict[int, shell.Script]:
    """Cut out each script, by its title's line: no LALR grammar can follow a here-document."""
    scripts = {}
    at = 0
    while at < len(lines):
        at += 1
        if _title_kind(lines[at - 1]) in _OVER_SCRIPTS:
            script = scripts[at] = shell.read_script(lines, at, _ends_script)
            lines[at : script.end] = [""] * (script.end - at)
            at = script.end
    return scripts


def _title_words(title: str) -> tuple[str, str]:
    kind, *name = re.split(r"[\s:]+", title[1:].partition("]")[0].strip(), maxsplit=1)
    return kind.lower(), "".join(name)


def _why_no_title(title: str) -> str:
    kind, name = _title_words(title)
    if "]" not in title:
        return "this title lacks its `]`"
    if kind in SECTIONS and name and kind not in _NAMED:
        return f"{quote(f'[{kind}]')} takes no name, since it is for all the description's jobs"
    return _ALONE if kind in SECTIONS else unknown("section", kind, SECTIONS)


def _branches(tree: Tree[Token]) -> list[Tree[Token]]:
    return [child for child in tree.children if isinstance(child, Tree)]


def _tokens(tree: Tree[Token]) -> list[Token]:
    return [child for child in tree.children if isinstance(child, Token)]


def _word(token: object) -> Word:
    assert isinstance(token, Token) and token.line and token.column
    return Word(token.rstrip(), token.line - 1, token.column)  # the parser's text gained a line


def _junk(section: Tree[Token]) -> list[Word]:
    found = []
    for tree in (section, *_branches(section)):
        for word in (_word(token) for token in _tokens(tree) if token.type == "JUNK"):
            text = _EXPECTED.get(tree.data, _ALONE)
            if tree.data == "setting" and _title_words(str(section.children[0]))[0] == "python":
                text += ", such as `packages = numpy, rich`"
            found.append(Word(text, word.line, word.column))
    return found


def _entries(parent: Tree[Token]) -> tuple[Entry, ...]:
    entries = []
    for tree in _branches(parent):
        tokens = _tokens(tree)
        if tokens[-1].type == "JUNK":
            continue
        head, last = _word(tokens[0]), _word(tokens[-1])
        if tokens[-1].type in ("KEY", "OPTION", "ARROW"):
            last = Word("", last.line, last.column + len(last.text))
        entries.append(Entry(head, None if last == head else last, _entries(tree)))
    return tuple(entries)
