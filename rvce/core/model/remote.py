"""The `[remote]` settings, with every default applied."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RemoteSettings:
    host: str = "local"
    dir: str = ""
    transport: str = "auto"
    command: tuple[str, ...] = ()
    python: str | None = None
    backend: str | None = None
    bandwidth: float | None = None  # bytes a second
    keep_link: float = 600  # 0 for never
    retry_for: float = 600
    connections: int | None = None  # the most for one transfer; None for `auto`
    # Where `command` is run, if not in the current folder. No description sets it.
    _cwd: str = field(default="", repr=False, compare=False)
