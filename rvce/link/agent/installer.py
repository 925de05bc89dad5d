"""Runs at the far end, as the text of `python -c`: receives the base agent and unpacks it.

What arrives is kept in a file named after the archive, so an upload resumes after a cut. Rival
installers write the same bytes to the same places. This text crosses uncompressed, so all that
can wait is in `unpacker.py`, with which the archive begins.
"""

import contextlib
import os
import sys
from typing import Any


def say(words: str) -> None:
    os.write(1, f"<rvce {words}>\n".encode())


def make_folder(path: str) -> None:
    if path and not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, True)


def receive(path: str, size: int, codec: str) -> bytes:
    make_folder(os.path.dirname(path))
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        data = file.read(size)
        say(f"send {codec} {len(data)}")
        while len(data) < size:
            piece = os.read(0, size - len(data)) or sys.exit(1)
            file.write(piece)
            file.flush()
            data += piece
            say(f"got {len(data)}")
    return data


def install(folder: str, start: str, bz2_tag: str, zlib_tag: str) -> None:
    """`start` is how the file of that name begins. A tag is `SIZE-CHECKSUM`."""
    try:
        import bz2 as codec

        tag = bz2_tag
    except ImportError:
        import zlib as codec  # type: ignore[no-redef]

        tag = zlib_tag
    path = f"{os.path.dirname(folder)}/.{tag}"
    data = receive(path, int(tag.split("-")[0]), codec.__name__)
    with contextlib.suppress(OSError):
        os.unlink(path)
    try:
        unpacker, data = codec.decompress(data).split(b"\0", 1)
    except Exception:
        say("damaged")
        sys.exit(1)
    scope: dict[str, Any] = {}
    exec(unpacker, scope)
    scope["unpack"](data, folder, start, make_folder)


if __name__ == "__main__":
    try:
        install(*sys.argv[1:])
    except OSError as error:
        say(f"failed {error.errno}")
        sys.exit(1)
