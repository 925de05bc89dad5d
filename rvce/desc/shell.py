"""As much of the shell's syntax as it takes to tell a script's own lines from a title.

That is quotes and here-documents. Scripts are otherwise passed on as typed, less their margin.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from rvce.desc.mistakes import Word, quote

_CODE = re.compile(
    r"""\\. | (?<![^\s;&|(])\#.* | <<< | \$' | \(\( | [()'"]
    | <<(?P<dash>-?)[ \t]*+(?P<tag>(?:'[^']*+'|"[^"]*+"|[^\s;&|()<>'"])++)""",
    re.VERBOSE,
)
_INSIDE = {
    "'": re.compile("'"),
    "$'": re.compile(r"\\.|'"),
    '"': re.compile(r'\\.|"|\$\(\(?'),
    "((": re.compile(r"[()]"),
    "(": _CODE,
}
_SEMICOLON = "a comment in a shell section starts with `#`, not `;`"
_UNSEEN = (
    (r"\s\\[ \t]+$", "spaces follow this `\\`, so it does not continue the line"),
    (r"\S\xa0", "this line has a no-break space, which the shell takes for part of a word"),
)


class Script(NamedTuple):
    text: str
    end: int  # the index of the line after it
    mistakes: list[Word]
    warnings: list[Word]


def read_script(lines: list[str], start: int, is_title: Callable[[str, bool], bool]) -> Script:
    """The script that begins at `lines[start]`. `is_title` is also told if a quote is open."""
    kept: list[str] = []
    margins, mistakes, warnings = [], [], []
    nesting: list[str] = []
    at = start
    while at < len(lines):
        line, number = lines[at], at + 1
        quoted = bool(nesting) and nesting[-1] != "("
        if is_title(line, quoted):
            break
        kept.append(line)
        if line.strip() and (quoted or not line.lstrip().startswith("#")):
            margins.append(_margin(line))
            if not quoted and re.match(r"\s*;(?![;&])", line) and lines[at - 1][-1:] != "\\":
                mistakes.append(Word(_SEMICOLON, number, line.index(";") + 1))
            warnings += [Word(why, number) for odd, why in _UNSEEN if re.search(odd, line)]
        at += 1
        for opening in _here_documents(line, nesting):
            tag = re.sub(r"""['"\\]""", "", opening["tag"])
            end = _closing_line(lines, at, tag, None if opening["dash"] else _margin(line))
            if end is None:
                message = f"this here-document never ends: no later line is {quote(tag)}"
                return Script("", len(lines), [Word(message, number, opening.start() + 1)], [])
            margins += [_margin(body) for body in lines[at : end + 1] if body.strip()]
            kept += [*lines[at:end], tag]
            at = end + 1
    if nesting and nesting[-1][-1] in "'\"":
        warnings.append(Word("a quote in this script is never closed", start))
    return Script(_joined(kept, margins), at, mistakes, warnings)


def _joined(lines: list[str], margins: list[str]) -> str:
    shared = os.path.commonprefix(margins)  # noqa: RUF071 (these are not paths)
    filled = [index for index, line in enumerate(lines) if line.strip()] or [len(lines)]
    return "\n".join(line.removeprefix(shared) for line in lines[filled[0] : filled[-1] + 1])


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _here_documents(line: str, nesting: list[str]) -> list[re.Match[str]]:
    """Those that the line opens. `nesting` holds the quotes and brackets that are still open."""
    found = []
    position = 0
    while match := _INSIDE[nesting[-1] if nesting else "("].search(line, position):
        token, position = match[0], match.end()
        inside = nesting[-1] if nesting else None
        if match.lastgroup == "tag":
            found.append(match)
        elif inside and token == inside[-1].replace("(", ")"):
            nesting.pop()
        elif token.endswith("(("):
            nesting += ["((", "(("]
        elif token in ("(", "$("):
            nesting.append("((" if inside == "((" else "(")
        elif token in _INSIDE:
            nesting.append(token)
    return found


def _closing_line(lines: list[str], start: int, tag: str, margin: str | None) -> int | None:
    """A tag that is indented further than its command is part of the document."""
    for index in range(start, len(lines)):
        line = lines[index]
        if line.strip() == tag and (margin is None or len(_margin(line)) <= len(margin)):
            return index
    return None
