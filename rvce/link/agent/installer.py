"""Runs at the far end, as the text of `python -c`: receives the base agent and unpacks it.

What arrives is kept in a file named after the archive, so an upload resumes after a cut. Rival
installers write the same bytes to the same places. The archive's last file marks it as installed.
"""

import contextlib
import os
import sys


def say(words: str) -> None:
    os.write(1, f"<rvce {words}>\n".encode("utf-8", "replace"))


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


def write(path: str, content: bytes) -> None:
    make_folder(os.path.dirname(path))
    draft = f"{path}.{os.urandom(6).hex()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def install(folder: str, bz2_tag: str, zlib_tag: str) -> None:
    """A tag is `SIZE-CHECKSUM`."""
    try:
        codec, tag = __import__("bz2"), bz2_tag
    except ImportError:
        codec, tag = __import__("zlib"), zlib_tag
    path = f"{os.path.dirname(folder)}/.{tag}"
    data = receive(path, int(tag.split("-")[0]), codec.__name__)
    with contextlib.suppress(OSError):
        os.unlink(path)
    try:
        table, data = codec.decompress(data).split(b"\0", 1)
    except Exception:
        say("damaged")
        sys.exit(1)
    for entry in table.split(b" "):  # undoes `abbreviate`
        data = data.replace(entry[:1], entry[1:])
    tabs, lines = b"", []
    for line in data.split(b"\n"):
        text = line.lstrip(b"\t\b")
        tabs = tabs[line.count(8) :] + line[: -len(text) or None].strip(b"\b")
        lines.append(tabs + text)
    fields = b"\n".join(lines).split(b"\0")
    fields[-2:-2] = b"parts/base", b" ".join(fields[:-2:2])  # by which a purged file is noticed
    for index in range(0, len(fields), 2):
        write(f"{folder}/{fields[index].decode()}", fields[index + 1])


if __name__ == "__main__":
    try:
        install(*sys.argv[1:])
    except OSError as error:
        say(f"failed {error.errno}")
        sys.exit(1)
