"""The user's config.yaml: defaults for `[remote]`, by host.

A host's own entry wins over patterns, an earlier pattern over a later, and all over `defaults`.
"""

from __future__ import annotations

import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from rvce.desc import values, yamlfile
from rvce.desc.mistakes import Mistakes, Word, quote
from rvce.desc.outline import Items, Node, Table
from rvce.desc.scope import Parsers


def defaults_for(path: Path, host: str, parsers: Parsers) -> dict[str, Any]:
    """The whole file is checked, so that a mistake shows on the day that it is made."""
    document, mistakes = yamlfile.read(path)
    keys = {key: parser for key, parser in parsers.items() if key != "host"}
    bare = re.sub(r"^.*@|(?<!:):[0-9]+$", "", host)
    names = [host.lower(), host.lower().rpartition("@")[2], bare.lower()]
    matches = []
    for name, node in _hosts(document, mistakes, parsers):
        found = yamlfile.settings(_joined(node), keys, mistakes, quote(name.text))
        pattern = name.text.lower()
        if pattern in names:
            matches.append((names.index(pattern), found))
        elif pattern == "defaults":
            matches.append((len(names) + 1, found))
        elif host != "local" and any(fnmatchcase(each, pattern) for each in names):
            matches.append((len(names), found))
    mistakes.raise_any()
    merged: dict[str, Any] = {}
    for _, found in sorted(matches, key=lambda match: match[0]):
        merged = found | merged
    return merged


def _hosts(document: Node | None, mistakes: Mistakes, parsers: Parsers) -> list[tuple[Word, Node]]:
    """Hosts may stand under `hosts`, or at the top."""
    found = []
    for name, node in yamlfile.table(document, mistakes, "the file"):
        if name.text.lower() == "hosts":
            found += yamlfile.table(node, mistakes, "`hosts`")
        elif values.fold(name.text) in parsers and not isinstance(node, Table):
            mistakes.add(name, f"indent {quote(name.text)} under a host's name, or `defaults:`")
        else:
            found.append((name, node))
    return found


def _joined(node: Node) -> Node:
    """A `command` may be written as a list of arguments."""
    if not isinstance(node, Table):
        return node
    pairs = []
    for key, value in node.pairs:
        if key.text.lower() == "command" and isinstance(value, Items):
            parts = [item.text for item in value.items if isinstance(item, Word)]
            if len(parts) == len(value.items):
                value = Word(shlex.join(parts), value.line, value.column)
        pairs.append((key, value))
    return node._replace(pairs=pairs)
