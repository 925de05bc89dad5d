"""What the link gives the protocol: bytes to and from a running agent."""

from __future__ import annotations

from typing import Protocol


class Stream(Protocol):
    """One thread reads while another writes; a third may end the stream, which frees both."""

    def read(self) -> bytes:
        """Wait for some bytes. Empty, or OSError, once the stream has ended."""

    def write(self, data: bytes) -> None:
        """Send all of `data`, or raise OSError."""

    def release(self) -> None:
        """End after a clean goodbye: what was written is delivered, and the agent may be reused."""

    def close(self) -> None:
        """End this agent. The connection under it may be kept."""

    def abandon(self) -> None:
        """The link went silent: drop the connection under it too."""
