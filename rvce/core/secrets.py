"""Masking values whose names look like secrets, wherever they are shown.

Only what is shown is masked: a job still gets the real value, and its own output is left alone.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

MASK = "***"

# The short words count only on their own, so that KEYWORD and BYPASS stay readable.
_SECRET = (
    r"(?i)secret|passw(or)?d|passphrase|credential|(api|access|private)key|token(?![a-z])"
    r"|(?<![a-z])(key|pass|auth|authorization|cookie)(?![a-z])"
)
_NAME = r"(?<![\w.-])([\w.-]+)[\"']?[ \t]*[=:][ \t]*|(?<![\w-])(--[\w-]+)[ \t]+(?!-)"
_VALUE = r""""[^"\n]*"|'[^'\n]*'|((?i:bearer|basic) )?\S+"""
_URL_PASSWORD = r"(://[^\s/:@]*:)[^\s/@]+@"


def is_secret(name: str) -> bool:
    return re.search(_SECRET, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)) is not None


def mask_values(values: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if is_secret(name) else mask_text(text) for name, text in values.items()}


def mask_text(text: str) -> str:
    """Mask `NAME=value`, `NAME: value`, `--name value` and the password in a URL."""
    kept, position = [], 0
    for name in re.finditer(_NAME, text):
        if name.start() >= position and is_secret(name[1] or name[2]):
            # A setting that has a line to itself may hold spaces without quoting them.
            alone = not text[text.rfind("\n", 0, name.start()) + 1 : name.start()].strip()
            spaced = alone and name[1] and name[0][-1] in " \t"
            if value := re.compile(r"[^\r\n]+" if spaced else _VALUE).match(text, name.end()):
                kept += [text[position : name.end()], MASK]
                position = value.end()
    return re.sub(_URL_PASSWORD, rf"\1{MASK}@", "".join([*kept, text[position:]]))
