"""Area 0x02: a part of the agent, on its first use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class InstallPart:
    """Answered by `Done`. `blob` is name, content, name, content..., parted by NULs."""

    CODE: ClassVar[int] = 0x0200
    name: str
    blob: bytes = b""
