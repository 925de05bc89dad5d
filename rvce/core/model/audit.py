"""One entry of the audit log, as it is stored and as it travels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class AuditEntry:
    KIND: ClassVar[str] = "audit"
    at: float
    actor: str
    host: str
    action: str
    subject: str  # a job's id or a queue's name
    detail: str = ""
    reason: str = ""
    number: int = 0
    digest: str = ""
