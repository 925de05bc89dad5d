"""The plans for `rvce fetch` and `rvce job rerun`, from what the folder remembers of a job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE
from rvce.client.observer import Observer
from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.journal import Scanned
from rvce.client.records.names import Target
from rvce.client.records.plan import Choices, RunPlan
from rvce.client.remote.session import Session
from rvce.client.run import chain, plan
from rvce.client.run.choices import as_edited, with_choices
from rvce.client.run.programs import program_of
from rvce.core.errors import RvceError, UsageError
from rvce.core.log import suppressed
from rvce.core.messages.run import Rerun
from rvce.core.model.ids import Id, job_of
from rvce.core.model.origin import Origin
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import Aside, FetchKind


def adopt(session: Session, folder: Path, target: Target, job: str) -> JobRecord:
    """Record a job that another folder submitted, from what the far end says of it."""
    from rvce.core.messages.control import Describe, Described

    told = session.call(Describe(job_of(job)), Described, about=[job])
    remote, origin = target.remote, told.origin or Origin()
    spec = replace(told.spec, workspace="", description=Path(told.spec.description).name)
    own = None
    with suppressed("reading the description of an adopted job", RvceError):
        file = folder / spec.description if (folder / spec.description).is_file() else None
        own = _described(folder, file, RunPlan(remote, spec), origin.overrides, False).spec.fetch
    known = RunPlan(remote, spec, told.text, overrides=origin.overrides, command=origin.command)
    known = replace(known, token=told.token, adopted=True, elsewhere=bool(target.label))
    known = replace(known, apart=bool(spec.fetch) and spec.fetch != own)
    scanned = Scanned(origin.version, origin.git) if told.origin else None
    return JobRecords(folder).add(known, job_of(job), scanned)


def fetches(
    folder: Path,
    remote: RemoteSettings,
    job: str,
    record: JobRecord | None,
    paths: Sequence[str],
    archive: bool,
    file: Path | None,
    choices: Choices,
    observer: Observer,
) -> list[RunPlan]:
    """What to fetch. With no job and no paths, it is the results of the last job and its chain."""
    job, plans = job and str(Id.parse(job).without_step), []
    if not job and (record := JobRecords(folder).last_job(remote)):
        if archive or choices.follow:
            job = record.id
        elif not (paths or file):
            job = record.id if record.plan.spec.fetch else ""
            for earlier in _before_in_chain(folder, record):
                plans += fetches(
                    folder, remote, earlier.id, earlier, (), False, None, choices, observer
                )
    if archive and not job:
        raise UsageError("--archive needs a job: rvce fetch --archive ID")
    if record and job and not file and (record.plan.spec.fetch or paths or not record.plan.adopted):
        known = record.plan
        if not paths:
            known = as_edited(known, job, folder, observer)
    elif paths and not job:
        known = RunPlan(remote, JobSpec(rehearsal=bool(record and record.plan.spec.rehearsal)))
    else:
        like = RunPlan(remote, record.plan.spec if record and job and not file else JobSpec())
        known = _described(folder, file, like, {}, check_paths=False)
        if not (job or known.spec.section):  # the workspace has what any of its jobs has made
            others = (replace(rule, optional=True) for rule in known.other_results)
            known = replace(known, spec=replace(known.spec, fetch=(*known.spec.fetch, *others)))
    if record and job:
        known = replace(known, identity=record.token, elsewhere=record.plan.elsewhere)
    if paths:
        some = plan.to_fetch(known, job, FetchKind.PATHS, paths)
        apart = choices.beside_results and known.apart
        plans.append(with_choices(replace(some, chosen=bool(job), apart=apart), choices))
    elif known.spec.fetch or not archive:
        results = plan.to_fetch(known, job, FetchKind.RESULTS)
        results = replace(results, chosen=known.chosen, results=known.results)
        plans.append(with_choices(results, choices))
    return plans + [plan.to_fetch(known, job, FetchKind.ARCHIVE)] * archive


def _before_in_chain(folder: Path, last: JobRecord) -> Iterator[JobRecord]:
    """The jobs with results that were submitted together with this one, and before it."""
    for id, token in last.plan.chain.earlier.values() if last.plan.chain else ():
        is_of_chain = token.partition("-")[0] == last.token.partition("-")[0]
        record = JobRecords(folder).find(last.plan.remote, id, token) if is_of_chain else None
        if record and record.plan.spec.fetch:
            yield record


def rerun(
    folder: Path,
    record: JobRecord,
    job: str,
    how: Rerun,
    overrides: dict[str, str],
    file: Path | None,
    observer: Observer,
) -> RunPlan:
    """A new attempt, with the current files and description, and all that was typed for the job."""
    old = record.plan
    if how.same and overrides:
        raise UsageError("--same keeps the job's description, so --set cannot apply")
    known = old
    if not how.same:
        file = file or folder / (old.spec.description or DEFAULT_FILE)
        file = None if not old.text and not file.exists() else file  # it needed none before
        known = _described(folder, file, old, old.overrides | overrides, check_paths=True)
        if not file:
            known = replace(known, spec=plan.in_setting_of(JobSpec(name=old.spec.name), old.spec))
        known = plan.with_program(known, program_of(folder, old), folder.name)
        known = plan.with_name_and_snapshot(known, old.name, old.aside is Aside.IF_HELD)
        known = chain.as_rerun(known, old, folder, observer)
    known = replace(known, identity=record.token, elsewhere=old.elsewhere)
    return plan.as_rerun(known, str(Id.parse(job).without_step), how)


def _described(
    folder: Path,
    file: Path | None,
    like: RunPlan,
    overrides: dict[str, str],
    check_paths: bool,
) -> RunPlan:
    """The description as it is now, for the job and the remote of `like`."""
    path, remote = file or folder / DEFAULT_FILE, like.remote
    if not file and not path.exists():
        return RunPlan(remote, JobSpec(description=DEFAULT_FILE, backend=remote.backend))
    from rvce.desc import load

    is_rehearsal = remote.dir == plan.rehearsal_dir(path.parent.resolve())
    choice = plan.choice_of(replace(like, spec=replace(like.spec, rehearsal=is_rehearsal)))
    description = load.load(path, overrides=overrides, check_paths=check_paths, choice=choice)
    known = plan.to_sync(description)
    known = plan.as_rehearsal(known, description) if is_rehearsal else known
    return replace(known, remote=remote, overrides=overrides)
