"""Which sections apply to one job on one host, and which entry wins where they set the same thing.

From the weakest: config.yaml, the plain section, its `host=` twin, the job's own section, that
one's `host=` twin, and `--job`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from rvce.desc import values
from rvce.desc.outline import Entry, Outline, Section

Layer = list[Entry]


def spellings(host: str) -> list[str]:
    """A host as typed, without its user, and without its port too."""
    bare = re.sub(r"^.*@|(?<!:):[0-9]+$", "", host)
    return [host.lower(), host.lower().rpartition("@")[2], bare.lower()]


def matches(pattern: str, host: str) -> bool:
    """No wildcard stands for `local`."""
    names, pattern = spellings(host), pattern.lower()
    return pattern in names or (host != "local" and any(fnmatchcase(it, pattern) for it in names))


def applies(section: Section, host: str) -> bool:
    patterns = values.words(section.hosts.text) if section.hosts else None
    return patterns is None or any(matches(pattern, host) for pattern in patterns)


def chosen(outline: Outline, job: str, host: str) -> Outline:
    """The outline with only the sections for that job and host, weakest first.

    The unnamed job is "". It alone has the plain `[run]` and the `[step]` sections.
    """

    def is_wanted(part: Section) -> bool:
        is_own = part.job.lower() == job.lower()
        is_shared = not part.job and part.kind not in ("run", "step")
        return (is_own or is_shared) and applies(part, host)

    sections = sorted(filter(is_wanted, outline.sections), key=_strength)
    return Outline(outline.version, outline.text, tuple(sections))


def of_kind(outline: Outline, kind: str) -> list[Layer]:
    """A `chosen` outline's entries. Only a section that is repeated shares a layer."""
    found: dict[object, Layer] = {}
    for part in (part for part in outline.sections if part.kind == kind):
        found.setdefault((bool(part.job), part.hosts and part.hosts.text), []).extend(part.entries)
    return list(found.values())


def settings(layers: Iterable[Layer], fold: bool = True) -> Layer:
    """`key = value` lines, less those that a stronger layer sets again."""

    def key(entry: Entry) -> str:
        return values.fold(entry.head.text) if fold else entry.head.text

    entries = [(number, entry) for number, layer in enumerate(layers) for entry in layer]
    strongest = {key(entry): number for number, entry in entries}
    return [entry for number, entry in entries if strongest[key(entry)] == number]


def _strength(section: Section) -> tuple[bool, bool]:
    return bool(section.job), bool(section.hosts)
