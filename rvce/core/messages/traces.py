"""Fetching a job's trace."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class WantTrace:
    """`digest` and `offset` name the part that has already arrived, if any."""

    CODE: ClassVar[int] = 0x0800
    job: str
    digest: str = ""
    offset: int = 0


@dataclass(frozen=True)
class TraceFollows:
    """The bytes from `offset` to `size` follow as data frames."""

    CODE: ClassVar[int] = 0x0801
    digest: str
    size: int
    offset: int = 0
