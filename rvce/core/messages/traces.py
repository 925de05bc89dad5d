"""Fetching a job's trace."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from rvce.core.model.status import Cursor


@dataclass(frozen=True)
class WantTrace:
    """Asks for a trace, as a resumable stream whose one log is named by its digest."""

    CODE: ClassVar[int] = 0x0800
    job: str
    held: Cursor = field(default_factory=Cursor)


@dataclass(frozen=True)
class TraceFollows:
    """The bytes that the near end lacks, up to `size`, follow as data frames."""

    CODE: ClassVar[int] = 0x0801
    digest: str
    size: int
