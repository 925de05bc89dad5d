"""Runs at the far end, in the installer: writes the base agent's files.

It travels at the head of the archive, and so compressed, which the installer's own text cannot.
The archive's last file, `start`, marks the agent as installed.
"""

import os
import re
from collections.abc import Callable


def expand(data: bytes) -> bytes:
    """Undoes `abbreviate`."""
    head, data = data.split(b"\4", 1)
    table = head.split(b"\3")
    data = b"".join(table[code] for code in data[::-1])
    data = re.sub(b"\1.|\2[a-z_]+", lambda found: found[0][1:].upper(), data)
    data = re.sub(rb"\0[\w.]+(?=\.py\0)", lambda found: found[0].replace(b".", b"/"), data)
    tabs, lines = b"", []
    for line in data.split(b"\n"):
        text = line.lstrip(b"\t\b")
        tabs = tabs[line.count(8) :] + line[: -len(text) or None].strip(b"\b")
        lines.append(tabs + text)
    return b"\n".join(lines)


def unpack(data: bytes, folder: str, start: str, make_folder: Callable[[str], None]) -> None:
    fields = expand(data).split(b"\0")
    fields[-1] = start.encode() + fields[-1]
    fields[-2:-2] = b"parts/base", b" ".join(fields[:-2:2])  # by which a purged file is noticed
    for index in range(0, len(fields), 2):
        path = f"{folder}/{fields[index].decode()}"
        make_folder(os.path.dirname(path))
        draft = f"{path}.{os.urandom(6).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(fields[index + 1])
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
