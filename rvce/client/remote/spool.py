"""Input that is kept until it has surely arrived."""

from __future__ import annotations

from typing import IO


class Spool:
    """Keeps what a sender cannot read twice, such as a pipe. After a cut, set `sent` back."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.start = self.length = self.sent = 0  # offsets in the whole input

    @property
    def unsent(self) -> int:
        return max(0, self.length - self.sent)

    def append(self, data: bytes) -> None:
        self._file.seek(self.length - self.start)
        self.length += self._file.write(data)

    def take(self, most: int) -> tuple[int, bytes]:
        """The next piece to send, with its offset."""
        offset = self.start + self._file.seek(self.sent - self.start)
        data = self._file.read(most)
        self.sent += len(data)
        return offset, data

    def drop(self, before: int) -> None:
        """Forget what has surely arrived."""
        if self.start < before <= self.length:
            self._file.seek(before - self.start)
            rest = self._file.read()
            self._file.seek(0)
            self._file.truncate(self._file.write(rest))
            self.start = before
