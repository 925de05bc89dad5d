"""Noticing that a `share` path has changed under a job, where no lease could have stopped it.

A fingerprint covers the entries nearest the top, which in a virtual environment includes the list
of its packages. Small files count by content, so a build that writes them again alarms nobody.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from rvce.core.model.spec import PathRule
from rvce.core.sync import rules
from rvce.core.text import some
from rvce_server.store import leases
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_MOST_ENTRIES = 5000
_SMALL = 64 << 10


def matches(workspace: str, share: Iterable[str]) -> list[bytes]:
    root = os.fsencode(workspace)
    return [path for entry in share for path in rules.expand(root, PathRule(entry)) if path]


def fingerprints(workspace: str, share: Iterable[str]) -> dict[str, str]:
    return {entry: _fingerprint(workspace, matches(workspace, [entry])) for entry in share}


@contextlib.contextmanager
def watched(builder: Job) -> Iterator[None]:
    """Warn the workspace's other unfinished jobs of what this build changes under them."""
    store, workspace = Store(builder.home), builder.spec.workspace
    active = set(map(str, store.active())) - {builder.id}
    held = [(it.job or store.find(it.token), it) for it in leases.read(builder.home, workspace)]
    others = {int(id): lease.share for id, lease in held if id and id in active}
    before = fingerprints(workspace, set().union(*others.values()))
    try:
        yield
    finally:
        after = fingerprints(workspace, before)
        changed = {entry for entry, print in before.items() if print and after[entry] != print}
        for job in store.each([id for id, share in others.items() if changed & set(share)]):
            if not job.final and (job.build or not job.submission.prepare):
                names = some(sorted(changed & set(others[job.number])))
                job.warn(f"{names} changed under it, in the build of job {builder.id}")


def _fingerprint(workspace: str, tops: list[bytes]) -> str:
    """Empty if there is nothing."""
    total, root = hashlib.sha256(), os.fsencode(workspace)
    pending, room = deque(tops), _MOST_ENTRIES
    while pending:
        name = pending.popleft()
        path = os.path.join(root, name)
        with contextlib.suppress(OSError):
            status = os.stat(path, follow_symlinks=name in tops)
            if stat.S_ISDIR(status.st_mode):
                leaves = sorted(set(os.listdir(path)) - {b"__pycache__"})[:room]
                room -= len(leaves)
                pending += (name + b"/" + leaf for leaf in leaves)
                facts = b""
            elif stat.S_ISLNK(status.st_mode):
                facts = os.readlink(path)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= _SMALL:
                facts = Path(os.fsdecode(path)).read_bytes()
            else:
                facts = b"%d %d" % (status.st_size, status.st_mtime_ns)
            total.update(b"%s %d %s" % (name, len(facts), facts))
    return total.hexdigest()[:16] if tops else ""
