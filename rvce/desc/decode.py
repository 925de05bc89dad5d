"""Bytes to text, for every file that people write: any BOM, UTF-16, a Windows code page, CRLF."""

from __future__ import annotations

import json
import os
from pathlib import Path

from rvce.core.errors import DescriptionError
from rvce.core.text import printable, size_text

_NOT_TEXT = {
    b"PK\3\4": "an Office or zip file; save it as plain text or CSV",
    b"\xd0\xcf\x11\xe0": "an Office file; save it as plain text or CSV",
    b"{\\rtf": "rich text; save it as plain text",
    b"\x1f\x8b": "compressed; unpack it first",
}


def read_text(path: Path, limit: int) -> str:
    return decode(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int) -> bytes:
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
    return data


def decode(data: bytes, path: Path) -> str:
    """The tidied text of the file at `path`: Unicode if it is valid, and else Windows-1252."""
    from charset_normalizer import from_bytes

    name = printable(os.fspath(path))
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise DescriptionError(f"{name} is {what}")
    # The library's scores misjudge short files and symbols, even in UTF-8. So it is offered one
    # form of Unicode, and no sample to score.
    unicode = json.detect_encoding(data).removesuffix("-sig")
    found = from_bytes(
        data, cp_isolation=[unicode, "cp1252"], steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    # Damaged Unicode is valid Windows-1252 too, but would be garbled.
    part_unicode = unicode != "utf-8" or not data.decode("utf-8", "ignore").isascii()
    if found is None or (found.encoding == "cp1252" and part_unicode):
        line = data.decode(unicode, "replace").partition("\ufffd")[0].count("\n") + 1
        raise DescriptionError(
            f"{name}:{line}: this is not {unicode.upper()} text like the rest; "
            "save the file as UTF-8"
        )
    return tidy(str(found), name)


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
