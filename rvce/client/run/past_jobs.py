"""The plans for `rvce fetch` and `rvce job rerun`, from what the folder remembers of a job."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE
from rvce.client.run import plan
from rvce.client.run.journal import latest, of_job
from rvce.client.run.plan import RunPlan
from rvce.core.errors import UsageError
from rvce.core.messages.run import Rerun
from rvce.core.model.ids import Id
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import FetchKind


def fetches(
    folder: Path,
    remote: RemoteSettings,
    job: str,
    paths: Sequence[str],
    archive: bool,
    file: Path | None,
) -> list[RunPlan]:
    """What to fetch. With no job and no paths, it is the last job's results, if any."""
    job = job and str(Id.parse(job).without_step)
    run = of_job(folder, remote, job) if job else latest(folder, remote)
    if run and not job and (archive or (not paths and not file and run.plan.spec.fetch)):
        job = run.job
    if archive and not job:
        raise UsageError("--archive needs a job: rvce fetch --archive ID")
    if run and job and not file:
        known = run.plan
    elif paths and not job:
        known = RunPlan(remote, JobSpec())
    else:
        known = _described(folder, file, remote, {}, check_paths=False)
    wanted = []
    if paths:
        wanted.append(plan.to_fetch(known, job, FetchKind.PATHS, paths))
    elif known.spec.fetch or not archive:
        wanted.append(plan.to_fetch(known, job, FetchKind.RESULTS))
    return wanted + [plan.to_fetch(known, job, FetchKind.ARCHIVE)] * archive


def rerun(
    folder: Path,
    remote: RemoteSettings,
    job: str,
    how: Rerun,
    overrides: dict[str, str],
    file: Path | None,
) -> RunPlan:
    """A new attempt, with the current files and description and the params that the job had."""
    job = str(Id.parse(job).without_step)
    run = of_job(folder, remote, job)
    if how.same and overrides:
        raise UsageError("--same keeps the job's description, so --set cannot apply")
    if run is None:
        known = _described(folder, file, remote, overrides, check_paths=not how.same)
    elif how.same:
        known = run.plan
    else:
        file = file or folder / (run.plan.spec.description or DEFAULT_FILE)
        overrides = run.plan.overrides | overrides
        known = _described(folder, file, run.plan.remote, overrides, check_paths=True)
    return plan.as_rerun(known, job, how)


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
    known = plan.to_sync(description)
    if remote.dir == plan.rehearsal_dir(description):
        known = plan.as_rehearsal(known, description)
    return dataclasses.replace(known, remote=remote, overrides=overrides)
