"""Input that is kept until it has surely arrived."""

from __future__ import annotations


class Spool:
    """Keeps what a sender cannot read twice, such as a pipe. After a cut, set `sent` back."""

    def __init__(self) -> None:
        self._kept = bytearray()  # from `start` on
        self.start = self.length = self.sent = 0  # offsets in the whole input

    @property
    def unsent(self) -> int:
        return max(0, self.length - self.sent)

    def append(self, data: bytes) -> None:
        self._kept += data
        self.length += len(data)

    def take(self, most: int) -> tuple[int, bytes]:
        """The next piece to send, with its offset."""
        offset, at = self.sent, self.sent - self.start
        data = bytes(self._kept[at : at + most])
        self.sent += len(data)
        return offset, data

    def drop(self, before: int) -> None:
        """Forget what has surely arrived."""
        if self.start < before <= self.length:
            del self._kept[: before - self.start]
            self.start = before
