"""The user's config.yaml: defaults for `[remote]` and `[job]`, by host.

A host's own entry wins over patterns, an earlier pattern over a later, and all over `defaults`.
"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from rvce.desc import job, layers, values, yamlfile
from rvce.desc.mistakes import Mistakes, Word, quote
from rvce.desc.outline import Entry, Items, Node, Table
from rvce.desc.scope import Parsers

# These say which job it is, not how a host is used.
_OF_ONE_JOB = ("name", "after", "after-any", "after-fail", "array", "start")


class Defaults(NamedTuple):
    remote: dict[str, Any]
    job: list[tuple[Entry, str]]  # as typed, each with its line of the file


def defaults_for(path: Path, host: str, parsers: Parsers) -> Defaults:
    """The whole file is checked, so that a mistake shows on the day that it is made."""
    document, mistakes = yamlfile.read(path)
    keys = {key: parser for key, parser in parsers.items() if key != "host"}
    names, matches = layers.spellings(host), []
    for name, node in _hosts(document, mistakes, parsers):
        node, entries = _take_job(_joined(node), mistakes)
        found = yamlfile.settings(node, keys, mistakes, quote(name.text))
        pattern = name.text.lower()
        if pattern in names:
            matches.append((names.index(pattern), found, entries))
        elif pattern == "defaults":
            matches.append((len(names) + 1, found, entries))
        elif layers.matches(pattern, host):
            matches.append((len(names), found, entries))
    mistakes.raise_any()
    matches.sort(key=lambda match: match[0])
    remote = {key: value for _, found, _ in reversed(matches) for key, value in found.items()}
    entries = layers.settings(match[2] for match in reversed(matches))
    return Defaults(remote, [(it, mistakes.line((it.value or it.head).line)) for it in entries])


def _take_job(node: Node, mistakes: Mistakes) -> tuple[Node, list[Entry]]:
    """A host's settings without its `job:`, and the entries under that."""
    if not isinstance(node, Table):
        return node, []
    keys = {key: parser for key, parser in job.PARSERS.items() if key not in _OF_ONE_JOB}
    pairs = []
    entries: list[Entry] = []
    for key, value in node.pairs:
        if key.text.lower() == "job":
            value = _joined(value, "extra")
            good = yamlfile.settings(value, keys, mistakes, "`job`")
            own = value.pairs if isinstance(value, Table) else ()
            entries += (Entry(k, yamlfile.flat(v)) for k, v in own if values.fold(k.text) in good)
        elif values.fold(key.text) in keys:
            mistakes.add(key, f"indent {quote(key.text)} under `job:`, since it is a key of [job]")
        else:
            pairs.append((key, value))
    return node._replace(pairs=pairs), entries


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


def _joined(node: Node, name: str = "command") -> Node:
    """A `command`, or `extra`, may be written as a list of arguments."""
    if not isinstance(node, Table):
        return node
    pairs = []
    for key, value in node.pairs:
        if key.text.lower() == name and isinstance(value, Items):
            parts = [item.text for item in value.items if isinstance(item, Word)]
            if len(parts) == len(value.items):
                value = Word(shlex.join(parts), value.line, value.column)
        pairs.append((key, value))
    return node._replace(pairs=pairs)
