"""One entry of the audit log, as it is stored and as it travels."""

from __future__ import annotations

from rvce.core.storage.records import Record


class AuditEntry(Record, kind="audit"):
    at: float
    actor: str
    host: str
    action: str
    subject: str  # a job's id or a queue's name
    detail: str = ""
    reason: str = ""
    number: int = 0
    digest: str = ""
