"""Requests for the audit log and for reports. Both are worked out at the far end."""

from __future__ import annotations

from rvce.core.model.audit import AuditEntry
from rvce.core.storage.records import Frozen, Message


class ReadAudit(Message, code=0x0600):
    """The newest entries that match, among those numbered below `before`."""

    limit: int
    before: int | None = None
    subject: str | None = None
    actor: str | None = None
    action: str | None = None
    within: float | None = None  # seconds back from now


class AuditPage(Message, code=0x0601):
    entries: tuple[AuditEntry, ...] = ()  # oldest first, and without their digests


class VerifyAudit(Message, code=0x0602):
    digest: str | None = None  # of an earlier check, which the chain must still pass through


class AuditCheck(Message, code=0x0603):
    entries: int = 0
    digest: str = ""
    problems: tuple[str, ...] = ()


class MakeReport(Message, code=0x0604):
    by: str  # "day" or "week"
    within: float
    utc_offset: int = 0  # the near end's, so that days are the reader's own
    backend: str | None = None
    project: str | None = None
    user: str | None = None
    queue: str | None = None
    name: str | None = None


class Period(Frozen):
    """The jobs that ended in it, and the CPU time that any job held during it."""

    start: str  # a date; for a week, its Monday
    jobs: int = 0
    succeeded: int = 0
    failed: int = 0  # timeouts too
    cancelled: int = 0
    mean_wait: float | None = None
    mean_run: float | None = None
    cpu_hours: float = 0
    machine_use: float | None = None  # from 0 to 1; unknown on a cluster
    failures: tuple[tuple[str, int], ...] = ()  # the commonest kinds
    attempts: int = 0  # of all the tasks

    @property
    def success_rate(self) -> float | None:
        """A cancelled job counts neither way."""
        decided = self.succeeded + self.failed
        return round(self.succeeded / decided, 4) if decided else None


class Report(Message, code=0x0605):
    by: str
    total: Period
    periods: tuple[Period, ...] = ()
