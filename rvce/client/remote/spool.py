"""Input that is kept until it has surely arrived."""

from __future__ import annotations

from typing import IO


class Spool:
    """Keeps what a sender cannot read twice, such as a pipe. After a cut, set `sent` back."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._length = self.sent = 0

    @property
    def unsent(self) -> int:
        return max(0, self._length - self.sent)

    def append(self, data: bytes) -> None:
        self._file.seek(self._length)
        self._length += self._file.write(data)

    def take(self, most: int) -> tuple[int, bytes]:
        """The next piece to send, with its offset."""
        offset = self._file.seek(self.sent)
        data = self._file.read(most)
        self.sent += len(data)
        return offset, data
