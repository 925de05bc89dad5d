"""What a run, sync or fetch achieved."""

from __future__ import annotations

from dataclasses import dataclass, field

from rvce.core.errors import RvceError
from rvce.core.model.status import JobStatus
from rvce.core.model.units import size_text
from rvce.core.text import plural


@dataclass(frozen=True)
class Moved:
    """Files that were written at the receiver, and their whole size."""

    files: int = 0
    bytes: int = 0
    removed: int = 0

    def __add__(self, other: Moved) -> Moved:
        return Moved(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __str__(self) -> str:
        text = (
            f"{plural(self.files, 'file')} ({size_text(self.bytes)})" if self.files else "nothing"
        )
        return text + (f", removed {plural(self.removed, 'file')}" if self.removed else "")


@dataclass(frozen=True)
class LinkUse:
    """What rvce put on the link. SSH adds a little of its own."""

    bytes_up: int = 0
    bytes_down: int = 0
    reconnects: int = 0

    def __add__(self, other: LinkUse) -> LinkUse:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return LinkUse(*(a + b for a, b in pairs))


@dataclass
class Outcome:
    """It is filled in as the run goes, so it is true after an error too."""

    job: JobStatus | None = None
    sent: Moved = field(default_factory=Moved)
    fetched: Moved = field(default_factory=Moved)
    link: LinkUse = field(default_factory=LinkUse)
    error: RvceError | None = None

    @property
    def exit_code(self) -> int:
        """The job's own failure outranks a missing result, but not a fetch that must be resumed."""
        own = self.job.exit_status() if self.job and self.job.state.final else 0
        if self.error and not (own and self.error.kind == "missing-result"):
            return self.error.exit_code
        return own

    def summary(self) -> str:
        link = self.link
        line = (
            f"sent {self.sent}, fetched {self.fetched}; "
            f"{size_text(link.bytes_up)} up and {size_text(link.bytes_down)} down on the link"
        )
        line += f", {plural(link.reconnects, 'reconnection')}" if link.reconnects else ""
        return f"{self.job.summary()}; {line}" if self.job else line

    def to_json(self) -> dict[str, object]:
        return {
            "job": self.job and self.job.to_json(),
            "sent": vars(self.sent),
            "fetched": vars(self.fetched),
            "link": vars(self.link),
            "error": self.error and {"kind": self.error.kind, "message": str(self.error)},
        }
