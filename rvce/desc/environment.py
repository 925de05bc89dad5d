"""One `[env]` from its layers. The far end expands each value, in order, when the job runs."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rvce.core import limits
from rvce.desc import values
from rvce.desc.mistakes import Mistakes, Word
from rvce.desc.ordering import needs_first

_NAME = re.compile(r"\\\$|\$\{?(\w+)")
_REFERENCE = re.compile(r"\\\$|\$(?:(\w+)|\{(\w+)(:-[^}]*)?\})")
_LONGEST = limits.DESCRIPTION_BYTES >> 4


def merge(layers: Iterable[dict[str, Word]], mistakes: Mistakes) -> dict[str, str]:
    """In an order in which each value comes after those that it uses.

    A value that uses its own name, as `PATH = bin:$PATH` does, builds on the weaker layer's.
    """
    merged: dict[str, str] = {}
    uses: dict[str, list[str]] = {}
    for layer in layers:
        for name, word in layer.items():
            text = values.unquote(word.text)
            used = [it for it in _NAME.findall(text) if it in merged]
            if name in used and used.count(name) * len(merged[name]) > _LONGEST:
                mistakes.add(word, "this value is too long for a shell variable")
            elif name in used:
                used = [*uses[name], *(other for other in used if other != name)]
                text = _put_in(text, name, merged[name])
            merged[name], uses[name] = text, list(dict.fromkeys(used))
    return {name: merged[name] for name in needs_first(uses, merged)}


def _put_in(text: str, name: str, value: str) -> str:
    """So that `value` means amid the text what it meant alone."""
    value = re.sub(r"^~(?=/|$)", "${HOME}", value)
    closed = re.sub(r"(?<!\\)\$(\w+)$", r"${\1}", value)

    def replace(found: re.Match[str]) -> str:
        if name not in found.group(1, 2):
            return found[0]
        if found[3] and not value:
            return found[3].removeprefix(":-")
        return closed if re.match(r"[\w$]", text[found.end() : found.end() + 1]) else value

    return _REFERENCE.sub(replace, text)
