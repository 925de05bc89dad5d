"""A log: everything that was printed, in order, in one plain file called `output`.

Beside it, `sources` has a line for each change of speaker: `OFFSET STEP STREAM`. It is written
ahead of the bytes that it describes. A log starts as step 1's stdout, so most need no such file.
"""

from __future__ import annotations

import bisect
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rvce.core.storage import durable

STDOUT, STDERR = 1, 2
_UNKEPT = 1 << 16
_SOURCE = re.compile(rb"^(\d+) (\d+) ([12])\n", re.MULTILINE)


class Piece(NamedTuple):
    offset: int
    step: int
    stream: int
    data: bytes


class LogWriter:
    """A full disk loses output, and says so in `error`, rather than stopping the job."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, int] = {}
        self._source = (1, STDOUT)
        self.size = 0
        self.error: OSError | None = None
        self.unkept = b""  # the end of what has been lost since the last write that worked
        self._in_a_line = False

    def write(self, step: int, stream: int, data: bytes) -> None:
        try:
            if (step, stream) != self._source:
                self._append("sources", b"%d %d %d\n" % (self.size, step, stream))
                self._source = (step, stream)
            self._append("output", data)
            self.size += len(data)
            self.unkept, self._in_a_line = b"", data[-1:] != b"\n"
        except OSError as error:
            self.error, self.unkept = error, (self.unkept + data)[-_UNKEPT:]
            if "output" in self._files:
                self.size = os.fstat(self._files["output"]).st_size

    def say(self, step: int, text: str) -> None:
        """Add rvce's own words, on a line of their own."""
        line = "\n" * self._in_a_line + f"rvce: {text}\n"
        self.write(step, STDERR, line.encode(errors="replace"))

    def publish(self) -> None:
        """Close the files, which is what makes NFS show them to other hosts."""
        while self._files:
            with contextlib.suppress(OSError):
                os.close(self._files.popitem()[1])

    def _append(self, name: str, data: bytes) -> None:
        if name not in self._files:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._files[name] = os.open(self.folder / name, flags, 0o600)
        durable.write_all(self._files[name], data)


class LogReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources = [(0, 1, STDOUT)]
        self._sources_read = 0

    def size(self) -> int:
        try:
            # Opening, unlike stat, makes NFS ask the server.
            with open(self._folder / "output", "rb", buffering=0) as file:
                return file.seek(0, os.SEEK_END)
        except FileNotFoundError:
            return 0

    def read(self, offset: int, most: int) -> Iterator[Piece]:
        """Up to `most` bytes from `offset`, cut wherever the speaker changes."""
        data = self._bytes("output", offset, most)
        lines = self._bytes("sources", self._sources_read, -1)
        self._sources_read += lines.rfind(b"\n") + 1
        sources = self._sources
        sources += [(int(at), int(step), int(to)) for at, step, to in _SOURCE.findall(lines)]
        position = 0
        while position < len(data):
            following = bisect.bisect_left(sources, (offset + position + 1,))
            end = sources[following][0] - offset if following < len(sources) else len(data)
            yield Piece(offset + position, *sources[following - 1][1:], data[position:end])
            position = end

    def _bytes(self, name: str, offset: int, most: int) -> bytes:
        try:
            with open(self._folder / name, "rb") as file:
                file.seek(offset)
                return file.read(most)
        except FileNotFoundError:
            return b""
