"""The base archive respelt so that bzip2 packs it about 5% smaller. `unpacker.expand` undoes it."""

from __future__ import annotations

import keyword
import re
from collections import Counter

_MODULE = re.compile(rb"\0[\w/]+\.py\0")
_CAPITALS = re.compile(rb"([A-Z][A-Z_]*(?![a-z_]))|[A-Z]")
# A line's start, a common phrase, a word without its ending, or any one byte.
_TOKEN = re.compile(
    rb"(?s):?\n[\t\x08]*|self\._?|\x01(?:none|true|false|error)|(?:def|import|from|class) "
    rb"|\(\)|==|''|[a-z]{2,}?(?=(?:s|ed|ing)?(?![a-z]))|."
)


def abbreviate(archive: bytes) -> bytes:
    """A table of what each byte stands for, then the text in those bytes, backwards.

    The commonest words take the codes that single bytes leave over. bzip2 predicts a byte from
    those after it, and in code those before it say more. Bytes 1 to 4 and 8 must not occur.
    """
    archive = _MODULE.sub(lambda path: path[0].replace(b"/", b"."), archive)  # as imports spell it
    tokens = _TOKEN.findall(_lowered(_indents_as_changes(archive)))
    counts = Counter(tokens)
    singles = {bytes([byte]) for byte in b"".join(counts)}
    words = sorted(sorted(counts.keys() - singles), key=lambda word: -counts[word] * len(word))
    table = sorted([*singles, *words[: 256 - len(singles)]], key=_by_ending)
    codes = {entry: bytes([code]) for code, entry in enumerate(table)}
    for word in counts.keys() - codes.keys():
        codes[word] = b"".join(codes[bytes([byte])] for byte in word)
    return b"\3".join(table) + b"\4" + b"".join(map(codes.__getitem__, tokens))[::-1]


def _indents_as_changes(text: bytes) -> bytes:
    """A tab for each one more than the line before has, and a backspace for each one fewer."""
    lines, depth = [], 0
    for line in text.split(b"\n"):
        rest = line.lstrip(b"\t")
        before, depth = depth, len(line) - len(rest)
        lines.append(b"\t" * (depth - before) + b"\b" * (before - depth) + rest)
    return b"\n".join(lines)


def _lowered(text: bytes) -> bytes:
    """So that a word is spelt one way. Byte 1 marks a capital, and byte 2 a run of them."""
    return _CAPITALS.sub(lambda found: (b"\2" if found[1] else b"\1") + found[0].lower(), text)


def _by_ending(entry: bytes) -> tuple[bool, bool, bool, bool, bytes]:
    """Entries after which the same things come get codes side by side, which bzip2 rewards."""
    before_a_word, closes = entry[-1] in b"\1\2_. ", entry[-1] in b")]}'"
    is_keyword = keyword.iskeyword(entry.decode("latin-1"))
    return entry.isalpha(), before_a_word, closes, is_keyword, entry[::-1]
