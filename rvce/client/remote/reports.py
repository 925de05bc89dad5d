"""The audit log and reports."""

from __future__ import annotations

import time
from dataclasses import replace

from rvce.client.remote.session import Session
from rvce.client.spreadsheets import csv_text
from rvce.core.messages import reports as messages
from rvce.core.messages.reports import AuditCheck, Report
from rvce.core.model.audit import AuditEntry
from rvce.core.model.filter import Filter

_PAGE = 1000
_COLUMNS = (
    *("start", "jobs", "succeeded", "failed", "cancelled", "success_rate"),
    *("mean_wait", "mean_run", "cpu_hours", "machine_use"),
)


def audit(session: Session, query: messages.ReadAudit) -> list[AuditEntry]:
    """Oldest first. A limit of 0 is none."""
    found: list[AuditEntry] = []
    while size := min(_PAGE, query.limit - len(found)) if query.limit else _PAGE:
        ask = replace(query, limit=size, before=found[0].number if found else None)
        page = session.call(ask, messages.AuditPage).entries
        found[:0] = page
        if len(page) < size:
            break
    return found


def verify(session: Session, digest: str | None = None) -> AuditCheck:
    return session.call(messages.VerifyAudit(digest), AuditCheck)


def report(session: Session, by: str, within: float, only: Filter | None = None) -> Report:
    """`by` is day or week. Of the filter, project, user, queue and name count."""
    only = only or Filter()
    request = messages.MakeReport(
        *(by, within, time.localtime().tm_gmtoff, session.settings.backend),
        *(only.project, only.user, only.queue, only.name),
    )
    return session.call(request, Report)


def report_csv(made: Report) -> str:
    lines: list[list[object]] = [
        [*_COLUMNS, "commonest_failure", "commonest_failure_jobs", "attempts"]
    ]
    for period in made.periods:
        failure = period.failures[0] if period.failures else ("", None)
        lines.append([*(getattr(period, key) for key in _COLUMNS), *failure, period.attempts])
    return csv_text(lines)
