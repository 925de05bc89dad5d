"""The one YAML reader. Scalars stay text, every node knows its line, and no key may repeat.

`yaml.safe_load` would read `1:30:00` as 5400, `3.10` as 3.1 and `no` as false.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rvce.core import limits
from rvce.desc import values
from rvce.desc.decode import read_text
from rvce.desc.mistakes import Mistakes, Word, quote
from rvce.desc.outline import Items, Node, Table
from rvce.desc.scope import Parsers, unknown_key

_DEEPEST = 30
_MOST_NODES = 5_000_000  # an alias counts each time that it is used


def read(path: Path, limit: int = limits.DESCRIPTION_BYTES) -> tuple[Node | None, Mistakes]:
    """The document, or None if there is none. Raises DescriptionError if it is not YAML."""
    text = read_text(path, limit)
    mistakes = Mistakes(str(path), text)
    return parse(text, mistakes), mistakes


def parse(text: str, mistakes: Mistakes) -> Node | None:
    try:
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        return _Builder(mistakes).document(yaml.parse(text, loader))
    except yaml.MarkedYAMLError as error:
        at = _place(error.problem_mark or error.context_mark)
        if space := re.search(r"(?m)(?<=:)\xa0|^[ -]*\xa0", text):
            at = Word("", text.count("\n", 0, space.start()) + 1)
        mistakes.add(at, _why_not_yaml(error, "".join(text.split("\n")[at.line - 1 : at.line])))
    except (yaml.YAMLError, ValueError, OverflowError):
        odd = re.search(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", text)
        line = text.count("\n", 0, odd.start() if odd else 0) + 1
        mistakes.add(Word("", line), "this is not valid YAML: it holds a control character")
    mistakes.raise_any()
    return None


def table(node: Node | None, mistakes: Mistakes, what: str) -> list[tuple[Word, Node]]:
    """The node's keys and values. An empty node has none, and any other shape is a mistake."""
    if isinstance(node, Table):
        return node.pairs
    if node is not None and not _is_empty(node):
        mistakes.add(node, f"{what} must be lines of `key: value`, with a space after each `:`")
    return []


def settings(node: Node | None, parsers: Parsers, mistakes: Mistakes, what: str) -> dict[str, Any]:
    """The good values, by folded key. A list is read as `a, b`; an empty value sets nothing."""
    found = {}
    for name, value in table(node, mistakes, what):
        key = values.fold(name.text)
        if key not in parsers:
            mistakes.add(name, unknown_key(name.text, parsers, what))
        elif key in found:
            mistakes.add(name, f"{quote(key)} is set twice")
        elif (word := flat(value)) is None:
            mistakes.add(value, f"{quote(key)} takes a plain value")
        elif word.text not in ("", "null"):
            before, parsed = len(mistakes), mistakes.parse(word, parsers[key])
            if len(mistakes) == before:
                found[key] = parsed
    return found


def _is_empty(node: Node) -> bool:
    return isinstance(node, Word) and node.text in ("", "~", "null")


def flat(node: Node) -> Word | None:
    if isinstance(node, Items):
        texts = [item.text for item in node.items if isinstance(item, Word)]
        whole = len(texts) == len(node.items)
        return Word(", ".join(texts), node.line, node.column) if whole else None
    return node if isinstance(node, Word) else None


def _place(mark: Any, text: str = "") -> Word:
    return Word(text, mark.line + 1, mark.column + 1) if mark else Word(text)


def _why_not_yaml(error: yaml.MarkedYAMLError, line: str) -> str:
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "YAML does not allow a tab as indentation; use spaces"
    if "\xa0" in line:
        return "this line has a no-break space, as pasted text may; type a plain space"
    if line.lstrip().startswith("*"):
        return "YAML needs quotes around a key that starts with `*`"
    return f"this is not valid YAML: {error.problem or error.context}"


class _Builder:
    """Builds nodes from the parser's events, so that their depth and number have bounds."""

    def __init__(self, mistakes: Mistakes) -> None:
        self._mistakes = mistakes
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._count = 0

    def document(self, events: Any) -> Node | None:
        found = []
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, events, 0)
                found += [] if _is_empty(node) else [node]
        if len(found) > 1:
            self._mistakes.add(found[1], "a second YAML document; remove the `---` above it")
        return found[0] if found else None

    def _node(self, event: Any, events: Any, depth: int) -> Node:
        at, before = _place(event.start_mark, getattr(event, "value", "")), self._count
        self._count += 1
        if depth > _DEEPEST or self._count > _MOST_NODES:
            self._mistakes.add(at, "this is nested too deeply, or is too large")
            self._mistakes.raise_any()
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), at)
        node: Node = at
        if isinstance(event, yaml.CollectionStartEvent):
            children = []
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                children.append(self._node(inner, events, depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                node = Table(self._pairs(children), at.line, at.column)
            else:
                node = Items(children, at.line, at.column)
        if event.anchor:
            self._anchors[event.anchor] = node, self._count - before
        return node

    def _alias(self, name: str, at: Word) -> Node:
        if name not in self._anchors:
            self._mistakes.add(at, f"no anchor is named {quote(name)}; put a pattern in quotes")
        node, size = self._anchors.get(name, (at, 0))
        self._count += size
        return node

    def _pairs(self, children: list[Node]) -> list[tuple[Word, Node]]:
        own: dict[str, tuple[Word, Node]] = {}
        merged: dict[str, tuple[Word, Node]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Word):
                self._mistakes.add(key, "a key must be plain text")
            elif key.text == "<<":
                for source in value.items if isinstance(value, Items) else [value]:
                    for pair in table(source, self._mistakes, "what `<<` merges"):
                        merged.setdefault(pair[0].text, pair)
            elif key.text in own:
                first = own[key.text][0].line
                self._mistakes.add(key, f"{quote(key.text)} is set twice; first on line {first}")
            else:
                own[key.text] = key, value
        return list((merged | own).values())
