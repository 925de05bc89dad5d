"""What a transport is. Plug-ins are written against this module, so it is public.

A transport logs in and runs `sh` at the far end; authentication and encryption are its job. It
raises `LinkError` when trying again may help, and `LoginError` when it must not be tried again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from rvce.core.errors import LinkError, LoginError
from rvce.core.model.remote import RemoteSettings

__all__ = [
    "Connection",
    "Ending",
    "LinkError",
    "LoginError",
    "Pipe",
    "RemoteSettings",
    "Transport",
    "User",
]


class User(Protocol):
    """The person who ran the command."""

    def tell(self, text: str) -> None:
        """Show a line."""

    def ask(self, prompt: str, *, secret: bool) -> str | None:
        """The answer, or None if there is no terminal to ask on."""


class Ending(NamedTuple):
    status: int | None  # the far shell's exit status; None if the link was lost instead
    stderr: bytes


class Pipe(Protocol):
    """A far shell's input and output. One thread reads, another writes, and a third may close."""

    def read(self) -> bytes:
        """Wait for some output. Empty at its end."""

    def write(self, data: bytes) -> None:
        """Send all of `data`, or raise OSError."""

    def close(self) -> None:
        """End the shell's input, and free a waiting reader or writer. May be called twice."""

    def ending(self) -> Ending:
        """Why the output ended. Asked only when the agent fails to start."""


class Connection(Protocol):
    def open_shell(self) -> Pipe:
        """Run `sh`, with no terminal. Several may be open at once."""

    def close(self) -> None:
        """Drop the connection without waiting for the far end. May be called twice."""


Transport = Callable[[RemoteSettings, User], Connection]
