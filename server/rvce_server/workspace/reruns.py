"""Finding the files for `job rerun --same`: in the job's snapshot, or in the workspace."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from rvce.core.errors import ConflictError, FileError, FilesNeededError, UsageError
from rvce.core.messages.run import RunRequest
from rvce.core.model.origin import Origin
from rvce.core.model.spec import JobSpec
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.receive import survey
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce_server.jobs.manage import rerun
from rvce_server.jobs.service import Jobs
from rvce_server.runner import build, shares
from rvce_server.store.job import Job
from rvce_server.store.store import Store


class Again(NamedTuple):
    """What a rerun is submitted with."""

    spec: JobSpec
    origin: Origin | None
    sent: Rows
    built: bool  # the last round's build and snapshot are kept


def prepare(
    state: TreeState, jobs: Jobs, request: RunRequest, spec: JobSpec, origin: Origin | None
) -> Again:
    """`spec` and `origin` are the request's own. Raises FilesNeededError to have files sent."""
    assert request.rerun
    job, how = jobs.current(request.job), request.rerun
    if not how.same:  # its folder under `results/` must go on being that of its last round
        kept = job.spec.snapshot and job.submission.origin
        return Again(replace(spec, snapshot=True) if kept else spec, origin, {}, False)
    spec, origin = rerun.as_before(job), job.submission.origin
    if request.send or request.token in job.tokens:  # else it was half made
        return Again(spec, origin, {}, False)
    check(jobs, request, spec)
    built = not job.submission.prepare or bool(job.build and job.build.outcome.kind == "success")
    if origin is None:
        return Again(spec, None, {}, built and job.run_folder().exists())
    has_python = not spec.python or _has_environment(job)
    if job.spec.snapshot and has_python and _is_intact(state, job, bool(how.from_step)):
        return Again(spec, origin, {}, True)
    if origin.standing:
        raise FileError(
            f"job {job.id} ran with the far end's own {some(origin.standing)}, of which no copy "
            "was kept, so it cannot run the same again. Without --same it runs today's files."
        )
    sent = _in_workspace(state, origin.version, bool(how.from_step))
    if sent is not None and not origin.aside:
        built = built and has_python and not job.spec.snapshot
        built = built and (not spec.builds or build.is_in_place(job))
        return Again(spec, origin, sent, built)
    if how.from_step:
        raise UsageError(
            f"the files of job {job.id} have changed since, and --from-step needs what its steps "
            "wrote among them. Leave out --from-step or --same."
        )
    raise FilesNeededError(f"the workspace has moved on since job {job.id}")


def check(jobs: Jobs, request: RunRequest, spec: JobSpec) -> None:
    assert request.rerun
    job = jobs.open(request.job)
    if request.token not in job.tokens:
        rerun.check(jobs, request.job, request.rerun, spec)
        if request.rerun.same and spec.waits and not request.force and (lack := rerun.unmet(job)):
            raise ConflictError(f"{lack}. Run that again first. To go ahead anyway, use --force.")
        if request.rerun.from_step and not (job.spec.snapshot or request.force):
            _refuse_if_steps_ran_since(jobs, job)
        job.mark("rerun-asked")


def from_another_folder(request: RunRequest) -> FileError:
    return FileError(
        f"job {request.label}{request.job} was last run from another folder, which has its "
        "files. Run it again from there, or without --same."
    )


def _has_environment(job: Job) -> bool:
    from rvce_server.runner.environments import hooks

    return hooks.is_ready(job)


def _refuse_if_steps_ran_since(jobs: Jobs, job: Job) -> None:
    """What its earlier steps left in the workspace may now be another job's."""
    own = {step.name for step in job.spec.steps}
    since = min((task.start.at for task in job.tasks.values() if task.start), default=0)
    for other in jobs.store.recent():
        in_place = other.spec.workspace == job.spec.workspace and not other.spec.snapshot
        later = any(task.start and task.start.at > since for task in other.tasks.values())
        if other.id != job.id and in_place and later and own & {s.name for s in other.spec.steps}:
            raise ConflictError(
                f"job {other.id} has run the same steps in the workspace since job {job.id}, so "
                "what they left is its own. Leave out --from-step, or use --force."
            )


def _is_intact(state: TreeState, job: Job, goes_on: bool) -> bool:
    """Whether its snapshot still has the files that were sent. Steps may have changed theirs."""
    from rvce_server.runner.snapshots import common, inputs

    began = inputs.of(job)
    if not began or not job.run_folder().is_dir():
        return False
    if common.is_in(job) and not goes_on:
        return False  # its chain's other jobs have written there, and have their results there
    before = Store(job.home).each([id.job for id in rerun.earlier(job)])
    if not goes_on and any(other.submission.at > job.submission.at for other in before):
        return False  # it holds what they made before they were run again
    shared = shares.fingerprints(job.spec.workspace, began.shared)
    if job.spec.build and not goes_on and shared != began.shared:
        return False  # another build has installed its own code there
    files = {path: row for path, row in began.sent.items() if manifest.is_file(row)}
    if job.spec.tasks:  # they run in copies, so only a purge could have touched these
        changed = began.changed(job.run_folder(), began.files)
    else:
        own = set() if goes_on else files.keys() & began.files.keys()
        changed = [path for path in own if not began.is_intact(path, job.run_folder())]
    return not changed and not _differs(state, {p: files[p] for p in files if p not in began.files})


def _in_workspace(state: TreeState, version: bytes, goes_on: bool) -> Rows | None:
    """The manifest of this version, if that is what the workspace has."""
    held = next((table.rows for table in state.receivers() if table.tag == version), None)
    rows = held if version else {}
    return rows if rows is not None and (goes_on or not _differs(state, rows)) else None


def _differs(state: TreeState, rows: Rows) -> bool:
    with Tree(state.root) as tree, state.stats as stats:
        found = survey.differences(tree, stats, rows, rows)
    return not all(it and manifest.same_content(it.row, rows[path]) for path, it in found.items())
