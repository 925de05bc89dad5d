"""Putting things after those that they need, however long the line of them is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def needs_first(needs: Mapping[str, Iterable[str]], wanted: Iterable[str]) -> list[str]:
    """The `wanted` and all that they need, otherwise in the order given. A circle is cut."""
    found: list[str] = []
    seen, path = set(), [("", iter(wanted))]
    while path:
        name = next((it for it in path[-1][1] if it not in seen), None)
        if name is None:
            found.append(path.pop()[0])
        else:
            seen.add(name)
            path.append((name, iter(needs[name])))
    return found[:-1]
