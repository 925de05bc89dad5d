"""The stored leases: which jobs need something of a workspace.

They are in the home, so that they outlast the workspace's `.rvce`, and in one file for each
workspace, so that reading them does not cost more as there are more.
"""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.storage import durable, journal, records
from rvce.core.storage.records import Record


class Lease(Record, kind="hold"):
    """One job's need for a workspace's files, build and results to stay as they are."""

    token: str
    build: str = ""  # the `build_digest` of what it builds there
    fetch: tuple[PathRule, ...] = ()  # none if its results are in its own snapshot
    forgotten: bool = False  # only release 1.0 wrote this; now the job is marked `replaced`
    job: str = ""  # once it is known
    share: tuple[str, ...] = ()
    has_snapshot: bool = False  # so all that it needs is in `share`
    told: bool = False  # its job has been warned of new files


class Rival(Record, kind="rival"):
    """In a job's folder: a later job that was let in to write where its results are."""

    token: str
    after: bool = False  # it waited its turn, and was not forced in


def read(home: Path, workspace: str) -> list[Lease]:
    return journal.read(_path(home, workspace), [Lease])


def write(home: Path, workspace: str, leases: list[Lease]) -> None:
    """Only under the workspace's lock."""
    path = _path(home, workspace)
    durable.private_folder(path.parent)
    journal.rewrite(path, *leases)


def build_digest(spec: JobSpec) -> str:
    """A digest of all that decides what the build makes, apart from the files."""
    if not spec.build:
        return ""
    words = set(re.findall(r"\w+", " ".join([spec.setup, spec.build, *spec.env.values()])))
    params = {name: value for name, value in spec.params.items() if name in words}
    decisive = [spec.setup, spec.build + spec.python, spec.env, params]
    return hashlib.sha256(records.dumps(decisive)).hexdigest()[:16]


def _path(home: Path, workspace: str) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(workspace))).hexdigest()[:16]
    return home / "leases" / name
