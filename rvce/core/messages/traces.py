"""Fetching a job's trace."""

from __future__ import annotations

from dataclasses import field

from rvce.core.model.status import Cursor
from rvce.core.storage.records import Message


class WantTrace(Message, code=0x0800):
    """Asks for a trace, as a resumable stream whose one log is named by its digest."""

    job: str
    held: Cursor = field(default_factory=Cursor)


class TraceFollows(Message, code=0x0801):
    """The bytes that the near end lacks, up to `size`, follow as data frames."""

    digest: str
    size: int
