"""Writing the audit log: who did what to which job or queue, when and why.

There is one chain for a home. Entries are numbered, and each digest covers the one before it.
Writers take turns under a lock. `head` repeats the last entry, so that a log which was cut short
shows too; it is written second, so it is never ahead of the log.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import os
import pwd
import socket
import time
from collections.abc import Iterable
from pathlib import Path

from rvce.core.model.audit import AuditEntry
from rvce.core.secrets import mask_text
from rvce.core.storage import durable, journal
from rvce.core.storage.lock import Lock

_SEGMENT_ENTRIES = 10_000
_LONGEST_TEXT = 1000
_TAIL_BYTES = 1 << 16  # more than the longest entry


def record(
    home: Path,
    action: str,
    subject: str,
    detail: str = "",
    reason: str = "",
    actor: str | None = None,
) -> None:
    with durable.if_there_is_room():
        return append(home, [entry(action, subject, detail, reason, actor)])
    return logging.getLogger(__name__).warning(
        "no room in %s to log the %s", home / "audit", action
    )


def entry(
    action: str, subject: str, detail: str = "", reason: str = "", actor: str | None = None
) -> AuditEntry:
    texts = (actor or user_name(os.getuid()), action, subject, mask_text(detail), mask_text(reason))
    who, action, subject, detail, reason = (text[:_LONGEST_TEXT] for text in texts)
    return AuditEntry(time.time(), who, socket.gethostname(), action, subject, detail, reason)


def append(home: Path, entries: Iterable[AuditEntry]) -> None:
    folder = durable.private_folder(home / "audit")
    with Lock(folder / "claim"):
        number, digest = _last(folder)
        segments: dict[Path, list[AuditEntry]] = {}
        for new in entries:
            number += 1
            digest = digest_of(new, number, digest)
            last = dataclasses.replace(new, number=number, digest=digest)
            segments.setdefault(segment_of(folder, number), []).append(last)
        for path, chained in segments.items():
            journal.append(path, *chained)
            journal.rewrite(folder / "head", chained[-1], flush=False)


def digest_of(item: AuditEntry, number: int, previous: str) -> str:
    covered = [item.at, item.actor, item.host, item.action, item.subject, item.detail, item.reason]
    return hashlib.sha256(json.dumps([previous, number, *covered]).encode()).hexdigest()


@functools.cache
def user_name(uid: int) -> str:
    """The account's name, or its number where it has none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def segment_of(folder: Path, number: int) -> Path:
    return folder / f"log.{(number - 1) // _SEGMENT_ENTRIES:06}"


def _last(folder: Path) -> tuple[int, str]:
    """The later of `head` and the log's own end, which differ after a crash or an edit."""
    ends = journal.read(folder / "head", [AuditEntry])
    with contextlib.suppress(ValueError), max(folder.glob("log.*")).open("rb") as segment:
        segment.seek(max(0, segment.seek(0, os.SEEK_END) - _TAIL_BYTES))
        ends += journal.decode(b"".join(segment.readlines()[-2:]), [AuditEntry])
    return max(((end.number, end.digest) for end in ends), default=(0, ""))
