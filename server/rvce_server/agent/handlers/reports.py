"""The audit log and reports."""

from __future__ import annotations

import time

from rvce.core.messages import reports as messages
from rvce_server.agent.context import Context, Handlers
from rvce_server.jobs.manage import audit_chain, report, search


def _read_audit(request: messages.ReadAudit, context: Context) -> messages.AuditPage:
    return messages.AuditPage(audit_chain.read(context.home, request))


def _verify_audit(request: messages.VerifyAudit, context: Context) -> messages.AuditCheck:
    return audit_chain.verify(context.home, request.digest)


def _make_report(request: messages.MakeReport, context: Context) -> messages.Report:
    store, cpus = context.jobs.store, None
    if request.backend in (None, "builtin"):
        cpus = context.jobs.backend("builtin").hosts()[0].has.cpus
    return report.make(search.rows(store), request, cpus, time.time())


HANDLERS: Handlers = {
    messages.ReadAudit: _read_audit,
    messages.VerifyAudit: _verify_audit,
    messages.MakeReport: _make_report,
}
