"""Reading the audit log, and checking that its chain is whole."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rvce.core.messages.reports import AuditCheck, ReadAudit
from rvce.core.model.audit import AuditEntry
from rvce.core.storage import journal
from rvce_server.store import audit

_MOST_PROBLEMS = 20


def read(home: Path, query: ReadAudit) -> tuple[AuditEntry, ...]:
    since = time.time() - query.within if query.within is not None else 0
    found = (entry for entry in _newest_first(home, query.before) if _matches(entry, query))
    recent = itertools.islice((entry for entry in found if entry.at >= since), query.limit)
    return tuple(replace(entry, digest="") for entry in recent)[::-1]


def verify(home: Path, known: str | None = None) -> AuditCheck:
    head = journal.first(home / "audit" / "head", AuditEntry)  # first, as writers may be at work
    wanted = set(filter(None, [head and head.digest, known]))
    number, digest, count, problems = 0, "", 0, []
    for path in _segments(home):
        for entry in journal.read(path, [AuditEntry]):
            if entry.number > number + 1:
                problems.append(_missing(number + 1, entry.number - 1))
            elif entry.number <= number:
                problems.append(f"entry {entry.number} is repeated or out of order")
            elif entry.digest != audit.digest_of(entry, entry.number, digest):
                problems.append(f"entry {entry.number}, or the one before it, has been changed")
            number, digest, count = entry.number, entry.digest, count + 1
            wanted.discard(digest)
    if head and head.number > number:
        problems.append(_missing(number + 1, head.number))
    elif head and head.digest in wanted:
        problems.append(f"entry {head.number}, or one before it, has been rewritten")
    elif not head and (count or (home / "jobs").exists()):
        problems.append("the record of the log's last entry is gone, so its end may be too")
    if known in wanted:
        problems.append("no entry has the digest given: the log was rewritten or cut since then")
    return AuditCheck(count, digest, tuple(problems[:_MOST_PROBLEMS]))


def _missing(first: int, last: int) -> str:
    which = f"entry {first} is" if first == last else f"entries {first} to {last} are"
    return f"{which} missing or changed"


def _segments(home: Path) -> list[Path]:
    return sorted((home / "audit").glob("log.*"))


def _newest_first(home: Path, before: int | None) -> Iterator[AuditEntry]:
    newest = audit.segment_of(home / "audit", before) if before else None
    for path in reversed(_segments(home)):
        if not newest or path <= newest:
            entries = reversed(journal.read(path, [AuditEntry]))
            yield from (entry for entry in entries if not before or entry.number < before)


def _matches(entry: AuditEntry, query: ReadAudit) -> bool:
    """A job's id takes in its tasks and steps, and a name either half of `token (account)`."""
    subject, actors = query.subject, [entry.actor, *entry.actor.rstrip(")").split(" (")]
    within = entry.subject.startswith((f"{subject}_", f"{subject}."))
    return (
        (subject in (None, entry.subject) or within)
        and query.actor in (None, *actors)
        and query.action in (None, entry.action, *entry.action.split())
    )
