"""Working out what `rvce fetch` and `rvce job rerun` mean, from what the folder remembers."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE
from rvce.client.run import plan
from rvce.client.run.journal import RunPlan, latest, of_job
from rvce.core.errors import UsageError
from rvce.core.messages.run import Rerun
from rvce.core.model.ids import Id
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec


def is_id(word: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(_[0-9]+)?(\.[0-9]+)?", word))


def fetches(
    folder: Path,
    remote: RemoteSettings,
    job: str = "",
    paths: Sequence[str] = (),
    *,
    archive: bool = False,
    file: Path | None = None,
) -> list[RunPlan]:
    """With no job and no paths, it is the results of the folder's last job that has any."""
    job = job and str(Id.parse(job)._replace(step=None))
    run = of_job(folder, remote, job) if job else latest(folder, remote)
    if run and not job and (archive or (not paths and not file and run.intent.spec.fetch)):
        job = run.job
    if archive and not job:
        raise UsageError("--archive needs a job: rvce fetch --archive ID")
    if run and job and not file:
        known = run.intent
    elif paths and not job:
        known = RunPlan(remote, JobSpec())
    else:
        known = _described(folder, file, remote, {}, check_paths=False)
    wanted = []
    if paths:
        wanted.append(plan.to_fetch(known, job, "paths", paths))
    elif known.spec.fetch or not archive:
        wanted.append(plan.to_fetch(known, job, "results"))
    return wanted + [plan.to_fetch(known, job, "archive")] * archive


def rerun(
    folder: Path,
    remote: RemoteSettings,
    job: str,
    how: Rerun,
    overrides: dict[str, str],
    file: Path | None = None,
) -> RunPlan:
    """With the current files and description, and the params that the job had."""
    job = str(Id.parse(job)._replace(step=None))
    run = of_job(folder, remote, job)
    if how.same and overrides:
        raise UsageError("--same keeps the job's description, so --set cannot apply")
    if run is None:
        known = _described(folder, file, remote, overrides, check_paths=not how.same)
    elif how.same:
        known = run.intent
    else:
        file = file or folder / (run.intent.spec.description or DEFAULT_FILE)
        overrides = run.intent.overrides | overrides
        known = _described(folder, file, run.intent.remote, overrides, check_paths=True)
    return plan.as_rerun(dataclasses.replace(known, force=False, replace=False), job, how)


def _described(
    folder: Path,
    file: Path | None,
    remote: RemoteSettings,
    overrides: dict[str, str],
    check_paths: bool,
) -> RunPlan:
    path = file or folder / DEFAULT_FILE
    if not file and not path.exists():
        return RunPlan(remote, JobSpec())
    from rvce.desc import load

    description = load.load(path, overrides=overrides, check_paths=check_paths)
    intent = plan.to_sync(description)
    if remote.dir == plan.rehearsal_dir(description):
        intent = plan.as_rehearsal(intent, description)
    return dataclasses.replace(intent, remote=remote, overrides=overrides)
