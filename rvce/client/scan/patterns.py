"""Patterns in the language of gitignore(5), matched as git matches them. No I/O.

They are compared with bytes, and with one path at a time: leaving out what lies in an ignored
folder is the walk's business. pathspec, dulwich, py-walk and igittigitt each differ from git on
some of the patterns that the tests generate.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from typing import NamedTuple

_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, (*range(32), 127))),
    b"digit": string.digits,
    b"graph": _GRAPHIC,
    b"lower": string.ascii_lowercase,
    b"print": _GRAPHIC + " ",
    b"punct": string.punctuation,
    b"space": " \t\r\n",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
# In brackets a `]` may come first, a `\` escapes, and `[:name:]` is one member.
_MEMBER = re.compile(rb"\[:([^]]*):\]|\\?(.)(?:-(?!\])\\?(.))?", re.DOTALL)
_LINE = re.compile(rb"(?:\\.|\\\Z|[^ ]| +(?=[^ ]))*", re.DOTALL)  # less unescaped spaces at its end
_STAR, _SLASH = b"*", b"/"


class Pattern(NamedTuple):
    regex: bytes
    anchored: bool  # it is about the whole path, and not only the last name
    folders_only: bool
    negated: bool


class Patterns:
    """The lines of one ignore file. With `fold`, letter case does not count."""

    def __init__(self, lines: Iterable[bytes], fold: bool = False) -> None:
        flags = re.DOTALL | (re.IGNORECASE if fold else 0)
        parsed = list(filter(None, map(_parse, lines)))
        self._latest_first = [(re.compile(it.regex, flags).fullmatch, it) for it in parsed[::-1]]
        # Most paths match nothing, which two expressions can tell.
        self._any_name, self._any_path = (
            re.compile(b"|".join(it.regex for it in parsed if it.anchored is kind), flags).fullmatch
            for kind in (False, True)
        )

    def verdict(self, path: bytes, is_folder: bool) -> bool | None:
        """True if the last pattern to match ignores the path, False if it lets it back in."""
        name = path.rpartition(b"/")[2]
        if self._any_name(name) or self._any_path(path):
            for matches, it in self._latest_first:
                if (is_folder or not it.folders_only) and matches(path if it.anchored else name):
                    return not it.negated
        return None

    def spare(self, folder: bytes) -> None:
        """Drop the patterns that ignore this folder."""
        name = folder.rpartition(b"/")[2]
        self._latest_first = [
            (matches, it)
            for matches, it in self._latest_first
            if it.negated or not matches(folder if it.anchored else name)
        ]


def lines_of(file: bytes) -> list[bytes]:
    return (
        file.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
    )


def _parse(line: bytes) -> Pattern | None:
    """None for a blank line, a comment, or a pattern so malformed that git never matches it."""
    text = _LINE.findall(line)[0]
    negated, folders_only = text.startswith(b"!"), text.endswith(b"/")
    text = text.removeprefix(b"!").removesuffix(b"/")
    names = _names(text.removeprefix(b"/"))
    if not text or line.startswith(b"#") or names is None:
        return None
    regex = b""
    for place, name in enumerate(names, 1):
        is_last = place == len(names)
        if len(name) > 1 and set(name) == {_STAR}:
            regex += b".*" if is_last else b"(?:.*/)?"
        else:
            regex += _one_name(name) + b"/" * (not is_last)
    return Pattern(regex, b"/" in text, folders_only, negated)


def _names(text: bytes) -> list[list[bytes]] | None:
    """For each name between slashes, its stars and an expression for each other character."""
    names: list[list[bytes]] = [[]]
    at = 0
    while at < len(text):
        escaped = text[at : at + 1] == b"\\"
        character, at = text[at + escaped : at + escaped + 1], at + escaped + 1
        if character == _SLASH:
            names.append([])
        elif not character:
            return None
        elif escaped or character not in b"*?[":
            names[-1].append(re.escape(character))
        elif character != b"[":
            names[-1].append(_STAR if character == _STAR else b"[^/]")
        elif bracket := _bracket(text, at):
            names[-1].append(bracket[0])
            at = bracket[1]
        else:
            return None
    return names


def _one_name(parts: list[bytes]) -> bytes:
    """Each star but the last takes as little as it can and keeps to that, so none backtracks."""
    runs = [b""]
    for part in parts:
        if part == _STAR:
            runs.append(b"")
        else:
            runs[-1] += part
    inner = b"".join(b"(?>[^/]*?%s)" % run for run in runs[1:-1])
    return runs[0] + inner + (b"[^/]*" + runs[-1] if len(runs) > 1 else b"")


def _bracket(text: bytes, at: int) -> tuple[bytes, int] | None:
    """The expression for the bracket that opened just before `at`, and where that ends."""
    negated = text[at : at + 1] in (b"!", b"^")
    first = at = at + negated
    members: set[int] = set()
    while at == first or text[at : at + 1] != b"]":
        member = _MEMBER.match(text, at)
        if not member or (member[1] is not None and member[1] not in _CLASSES):
            return None
        if member[1]:
            members.update(_CLASSES[member[1]].encode())
        else:
            members.update(member[2], range(member[2][0], (member[3] or member[2])[0] + 1))
        at = member.end()
    listed = b"".join(b"\\x%02x" % byte for byte in sorted(members))
    return b"(?!/)[%s%s]" % (b"^" * negated, listed), at + 1
