"""`rvce report` and `rvce audit`."""

from __future__ import annotations

import enum
from typing import Annotated

import typer

from rvce.cli.common import Where, seconds, with_options
from rvce.cli.job_filters import NameFilter, ProjectFilter, QueueFilter, UserFilter
from rvce.cli.job_tables import local_time
from rvce.cli.terminal import print_json, print_table
from rvce.client import views
from rvce.client.observer import say
from rvce.client.remote import reports
from rvce.core.errors import FormatError
from rvce.core.messages.reports import AuditCheck, Period, ReadAudit
from rvce.core.model.audit import AuditEntry
from rvce.core.model.filter import Filter
from rvce.core.text import duration_text, plural, printable


class By(enum.StrEnum):
    DAY = "day"
    WEEK = "week"


def register(app: typer.Typer) -> None:
    app.command()(with_options(report))
    app.command()(with_options(audit))


def report(
    where: Where,
    by: Annotated[By, typer.Option(help="The length of a row.")] = By.DAY,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to go.")] = "30d",
    project: ProjectFilter = None,
    user: UserFilter = None,
    queue: QueueFilter = None,
    name: NameFilter = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV on stdout.")] = False,
) -> None:
    """Show jobs, success rate, wait and run times, failures and use of the machine."""
    where.refuse_json_beside(as_csv)
    within = seconds("--since", since)
    only = Filter(project=project, name=name, queue=queue, user=user)
    with where.session() as session:
        made = reports.report(session, by.value, within, only)
    if where.as_json:
        print_json(views.report(made))
    elif as_csv:
        print(reports.report_csv(made), end="")
    else:
        titles = (by.upper(), "JOBS", "SUCCESS", "WAIT", "RUN", "CPU-HOURS", "USE")
        rows = [(period.start, *_figures(period)) for period in made.periods]
        print_table((*titles, "COMMONEST FAILURES"), [*rows, ("total", *_figures(made.total))])


def _figures(period: Period) -> tuple[object, ...]:
    shares = period.success_rate, period.machine_use
    success, use = (None if share is None else f"{share:.0%}" for share in shares)
    times = (None if t is None else duration_text(t) for t in (period.mean_wait, period.mean_run))
    failures = "; ".join(f"{reason} ({count:,})" for reason, count in period.failures)
    return period.jobs, success, *times, f"{period.cpu_hours:.2f}", use, failures


def audit(
    where: Where,
    subject: Annotated[
        str | None, typer.Argument(metavar="ID", help="Only this job, task or queue.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what this account or token did.")
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="VERB", help="Only this action, such as cancel.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="How far back.")] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the newest; 0 for all.")
    ] = 200,
    verify: Annotated[bool, typer.Option("--verify", help="Check the whole chain.")] = False,
    digest: Annotated[
        str | None,
        typer.Option(
            metavar="HEX", help="With --verify: also look for this digest of an earlier check."
        ),
    ] = None,
) -> None:
    """Show who submitted, scheduled, controlled or reconfigured what, when and why."""
    within = seconds("--since", since) if since else None
    with where.session() as session:
        if verify or digest:
            return _show_check(reports.verify(session, digest), where.as_json)
        entries = reports.audit(session, ReadAudit(limit, None, subject, user, action, within))
    if where.as_json:
        print_json(list(map(views.audit_entry, entries)))
    else:
        titles = ("ENTRY", "WHEN", "WHO", "ACTION", "SUBJECT", "REASON", "DETAIL")
        print_table(titles, map(_entry_row, entries))
    if limit and len(entries) == limit:
        say(f"these are the newest {limit:,}; --limit 0 shows all")
    return None


def _entry_row(entry: AuditEntry) -> tuple[object, ...]:
    when = local_time(entry.at)
    return entry.number, when, entry.actor, entry.action, entry.subject, entry.reason, entry.detail


def _show_check(check: AuditCheck, as_json: bool) -> None:
    if as_json:
        print_json(views.audit_check(check))
    elif not check.problems:
        last = f"; the last digest is {printable(check.digest)}" if check.digest else ""
        print(f"the audit log is intact: {plural(check.entries, 'record')}{last}")
    if check.problems:
        raise FormatError("\n  ".join(["the audit log is not as it was written:", *check.problems]))
