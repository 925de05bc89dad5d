"""What comes back while a job or a log is followed. Most runs need only these."""

from __future__ import annotations

from rvce.core.model.status import JobStatus
from rvce.core.storage.records import Message


class Output(Message, code=0x0400):
    """A piece of a job's output, which is a resumable stream."""

    blob: bytes = b""
    stderr: bool = False
    log: str = ""  # a new log begins
    end: int | None = None  # the offset after these bytes, when some were left out
    skipped: int = 0


class Update(Message, code=0x0401):
    """The status has changed. If it is final, `left` bytes of output have yet to come."""

    job: JobStatus
    left: int = 0


class Finished(Message, code=0x0402):
    """The job has ended and all its output has come.

    A brief status has no times, so it comes with the seconds that it took, and so do its tasks.
    """

    job: JobStatus
    took: float | None = None
    tasks: tuple[tuple[JobStatus, float], ...] = ()


class Places(Message, code=0x0403):
    """The paths by which a job may name its workspace. If asked for, it comes before any output."""

    paths: tuple[str, ...]
