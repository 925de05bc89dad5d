"""A job as one download: its logs, description, trace and results.

They are fetched into a cache inside `.rvce`, so the project's own files are not touched, a cut
download resumes, and a repeat costs only what has changed.
"""

from __future__ import annotations

import io
import os
import shutil
import tarfile
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

from rvce.client.folder import host_key, state_folder
from rvce.client.project import Project
from rvce.client.records.plan import RunPlan
from rvce.client.remote.jobs import JobClient
from rvce.client.remote.session import Session
from rvce.client.run import plan
from rvce.core.errors import LimitError
from rvce.core.messages.results import ListOwnResults, OwnResults
from rvce.core.messages.run import ARCHIVE
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock

_KEPT = 3
_MOST_FILES = 100_000


def pack(
    session: Session, folder: Path, id: str, with_results: bool
) -> tuple[IO[bytes], tuple[str, ...]]:
    """An open, temporary tar.gz, whose members are all under `job-<id>/`, and its notes."""
    ask = ListOwnResults(id, _MOST_FILES)
    listed = session.call(ask, OwnResults, [id]) if with_results else OwnResults()
    if listed.count > _MOST_FILES:
        raise LimitError(f"job {id} has over {_MOST_FILES:,} results: use `rvce fetch {id}`")
    id = str(Id.parse(id).without_step)
    mark = JobClient(session).status([id], tasks=False)[0]._mark.encode().hex()
    caches = durable.private_folder(state_folder(folder) / "ui" / "archives")
    with Lock(caches.with_suffix(".claim")):
        cache = durable.private_folder(caches / f"{host_key(session.settings)}-{id}-{mark}")
        os.utime(cache)
        for old in sorted(caches.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
        rules = tuple(replace(rule, optional=True) for rule in listed.rules)
        known = RunPlan(session.settings, JobSpec(fetch=rules))
        project = Project(cache, session.observer)
        project.transfer(session, plan.to_fetch(known, id, FetchKind.ARCHIVE))
        if listed.files:  # as paths, so that the far end does not count them as collected
            project.transfer(session, replace(known, job=id, fetch=FetchKind.PATHS))
            # A later job may have written over some while they crossed.
            still = session.call(ask, OwnResults, [id])
            listed = replace(
                still, files={k: v for k, v in still.files.items() if k in listed.files}
            )
        return _tar(cache, id, listed), listed.notes


def _tar(cache: Path, id: str, listed: OwnResults) -> IO[bytes]:
    records = f"results/{id}/{ARCHIVE}/"
    file = tempfile.TemporaryFile(dir=cache / ".rvce")  # noqa: SIM115
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
        if notes := "".join(f"{note}\n" for note in listed.notes).encode(errors="replace"):
            member = tarfile.TarInfo(f"job-{id}/about-the-files.txt")
            member.size, member.mtime = len(notes), int(time.time())
            tar.addfile(member, io.BytesIO(notes))
        for place, _, leaves in sorted(os.walk(cache)):  # it follows no link
            for path in sorted(Path(place, leaf) for leaf in leaves):
                name = path.relative_to(cache).as_posix()
                if name.startswith(records):
                    tar.add(path, f"job-{id}/{name.removeprefix(records)}")
                elif name in listed.files and not path.is_symlink():
                    tar.add(path, f"job-{id}/files/{name}")
    file.seek(0)
    return file
