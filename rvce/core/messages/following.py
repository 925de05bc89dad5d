"""What comes back while a job or a log is followed. Most runs need only these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from rvce.core.model.status import JobStatus


@dataclass(frozen=True)
class Output:
    """A piece of a job's output, which is a resumable stream."""

    CODE: ClassVar[int] = 0x0400
    blob: bytes = b""
    stderr: bool = False
    log: str = ""  # a new log begins
    end: int | None = None  # the offset after these bytes, when some were left out
    skipped: int = 0


@dataclass(frozen=True)
class Update:
    """The status has changed. If it is final, `left` bytes of output have yet to come."""

    CODE: ClassVar[int] = 0x0401
    job: JobStatus
    left: int = 0


@dataclass(frozen=True)
class Finished:
    CODE: ClassVar[int] = 0x0402
    job: JobStatus
