"""A mapping of sections to a description's text, so that it meets the same checks as a file."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping

from rvce.core.errors import DescriptionError
from rvce.desc import syntax, values
from rvce.desc.mistakes import quote


def compose(sections: Mapping[str, object]) -> str:
    """Each title holds text as in a file, a list of lines, or a mapping of keys to values.

    A title is written without its brackets, and its options follow its name:
    `{"send": ["src"], "job": {"cpus": 4}, "step solve cpus=2": "./solve"}`.
    A mapping under `send` or `fetch` gives each source its target, or None.
    """
    parts = []
    for title, body in sections.items():
        words = title.strip("[] ").split()
        kind = "".join(words[:1]).lower()
        inside = 1 if "=" in "".join(words[1:2]) else 2
        head = " ".join([f"[{' '.join(words[:inside])}]", *words[inside:]])
        text = "\n".join([head, *_lines(kind, body), ""])
        if len(syntax.parse(text).sections) > 1:
            raise DescriptionError(f"a line under {quote(title)} reads as another title")
        parts.append(text)
    return "\n".join(parts)


def _lines(kind: str, body: object) -> list[str]:
    if isinstance(body, Mapping) and kind in ("send", "fetch"):
        return [
            _source(str(source)) + (f" -> {_quoted(str(target), '=>:')}" if target else "")
            for source, target in body.items()
        ]
    if isinstance(body, Mapping):
        pairs = ((_one_line(str(key)), item) for key, item in body.items() if item is not None)
        return [f"{key} = {_one_line(_value(kind, key, item))}" for key, item in pairs]
    return [] if body is None else [str(line) for line in _as_list(body) or [body]]


def _value(kind: str, key: str, value: object) -> str:
    items = _as_list(value)
    if items is None:
        if kind == "metrics" or (kind, values.fold(key)) == ("job", "extra"):
            return str(value)
        return str(value) if kind == "sweep" and key != "from" else _quoted(_scalar(value))
    if kind in ("job", "remote") and values.fold(key) in ("extra", "command"):
        return shlex.join(map(str, items))
    return ", ".join(_quoted(_scalar(item), ",[] ") for item in items)


def _as_list(value: object) -> list[object] | None:
    if isinstance(value, Mapping):
        return [f"{name}:{count}" for name, count in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value) or [""]
    return None


def _scalar(value: object) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _quoted(text: str, special: str = "") -> str:
    plain = text and text == text.strip() and not any(sign in text for sign in f'#"{special}')
    return _one_line(text) if plain else _in_quotes(text)


def _in_quotes(text: str) -> str:
    return '"{}"'.format(_one_line(text).replace('"', '""'))


def _source(text: str) -> str:
    """Its wildcards stay outside the quotes."""
    parts = re.split(r"(\*+|\?|\[[^]]+\])", text)
    parts[::2] = [part and _quoted(part, ";=>:") for part in parts[::2]]
    return "".join(parts)


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise DescriptionError(f"{text[:80]!r} holds a line break, which only a script may")
    return text


def pattern(text: str) -> str:
    """A line of `[ignore]` that means exactly `text`."""
    text = text.replace("${", "$${")
    reads_as_syntax = re.match(r"[;\ufeff]|\[[^]]*(\]\s|\]?$)", text)
    return _in_quotes(text) if reads_as_syntax else _quoted(text)
