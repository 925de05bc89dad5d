"""Bytes to text, for every file that people write: any BOM, UTF-16, a Windows code page, CRLF."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from rvce.core.errors import DescriptionError
from rvce.core.model.units import size_text
from rvce.core.text import printable

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\3\4": "an Office or zip file; save it as plain text or CSV",
    b"\xd0\xcf\x11\xe0": "an Office file; save it as plain text or CSV",
    b"{\\rtf": "rich text; save it as plain text",
    b"\x1f\x8b": "compressed; unpack it first",
}


def read_text(path: Path, limit: int) -> str:
    name = printable(os.fspath(path))
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise DescriptionError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeEncodeError:
        raise DescriptionError(f"this locale cannot spell {name}; set LC_ALL=C.UTF-8") from None
    if len(data) > limit:
        raise DescriptionError(f"{name} is over the limit of {size_text(limit)}")
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise DescriptionError(f"{name} is {what}")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DescriptionError(
            f"{name}:{line}: this is not {encoding.upper()} text like the rest; "
            "save the file as UTF-8"
        ) from None
    return tidy(text, name)


def tidy(text: str, name: str) -> str:
    """Plain line ends, without the marks that editors leave at the start and the end."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a BOM at the start of each part.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DescriptionError(f"{name}:{line}: a NUL byte; this is not a text file")
    if text.startswith("```"):
        raise DescriptionError(f"{name}:1: remove the ``` lines, which came with the pasted text")
    return text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data.rstrip(b"\0")[:2000]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) // 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    if data.decode("utf-8", "ignore").isascii() and not data.isascii():
        return "cp1252"
    return "utf-8"
