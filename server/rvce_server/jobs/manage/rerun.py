"""A further round of a finished job: which tasks it is for, and how it is stored."""

from __future__ import annotations

from dataclasses import replace

from rvce.core.errors import NotAllowedError, NotFoundError, UsageError
from rvce.core.messages.run import Rerun, RunRequest
from rvce.core.model.ids import Id
from rvce.core.model.origin import Origin
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.storage import journal
from rvce.core.storage.lock import Lock
from rvce_server.jobs.service import Jobs, new_submission
from rvce_server.runner import plan
from rvce_server.store import audit, dependencies
from rvce_server.store.events import Description, Reran, Submission
from rvce_server.store.job import Job, activate
from rvce_server.store.state import Task
from rvce_server.store.store import Store
from rvce_server.system import login


def submit(
    jobs: Jobs, request: RunRequest, spec: JobSpec, text: str, origin: Origin | None, built: bool
) -> str:
    """Run the request's job again under its id. If it is `built`, so is its snapshot."""
    assert request.rerun
    id, token, how, job = request.job, request.token, request.rerun, jobs.open(request.job)
    with lock(job):
        if not jobs.store.has(job.number):
            raise NotFoundError(f"job {job.id} has just been removed")
        if token not in jobs.open(id).tokens:
            checked, tasks = check(jobs, id, how, spec)
            submission = new_submission(checked, token, request.actor, origin)
            prepare = submission.prepare and not built
            submission = replace(submission, from_step=how.from_step, prepare=prepare)
            _begin(job, submission, job.description() if how.same else text, tasks, how.reason)
            if how.same and (lack := unmet(job)):
                job.warn(f"{lack}, so this may have run on what an earlier job left")
            audit.record(job.home, "rerun", id, how.from_step or "", how.reason, request.actor)
    jobs.store.claim_token(token, job.number)
    jobs.hand_over(job)
    return str(Id.parse(id).without_step)


def lock(job: Job) -> Lock:
    """Held to run a finished job again, and to remove it."""
    return Lock(job.folder / "rerunning")


def as_before(job: Job) -> JobSpec:
    """The spec for `--same`. What the job came after has happened, and may have been removed.

    It waits only for those that are running again, since they are writing its inputs anew.
    """
    store, first = Store(job.home), job.first.spec
    states = {str(id): dependencies.state_of(store, id) for id in earlier(job)}
    awaited = [id for id, state in states.items() if state and not state.final]
    # That a job failed has happened too, so one that was for its failure waits for any end.
    any_end = tuple(id for id in awaited if id in (*first.after_any, *first.after_fail))
    after = tuple(id for id in awaited if id not in any_end)
    return replace(job.spec, hold=False, after=after, after_any=any_end, after_fail=())


def earlier(job: Job) -> list[Id]:
    """All that the job came after, whether or not its last round waited for them."""
    origin = job.submission.origin
    return dependencies.ancestors(
        Store(job.home), origin.after if origin else job.spec.dependencies
    )


def unmet(job: Job) -> str:
    """Names a job whose success this one needed, and that has ended otherwise, if there is one."""
    store, first = Store(job.home), job.first.spec
    for id in map(Id.parse, first.after):
        state = dependencies.state_of(store, id)
        if state and state.final and state is not State.SUCCESS:
            return f"job {id}, whose work job {job.id} needs, ended as {state}"
    return ""


def check(jobs: Jobs, id: str, how: Rerun, spec: JobSpec) -> tuple[JobSpec, list[Task]]:
    """The spec and the tasks of a rerun, with no effect. Raises if it would be refused."""
    job = jobs.current(id)
    checked = jobs.check(spec)
    return checked, _choose(job, Id.parse(id), checked, how.from_step, how.failed)


def _begin(
    job: Job, submission: Submission, description: str, tasks: list[Task], reason: str
) -> None:
    if submission.prepare or not submission.spec.snapshot:
        job.inputs_file.unlink(missing_ok=True)
    activate(job.home, job.number)
    stored = (submission, Description(description), login.capture())
    journal.rewrite(job.folder / f"round-{job.round + 1}", *stored)
    again = Reran(
        round=job.round + 1,
        tasks=tuple(task.index for task in tasks if task.index is not None),
        attempts=tuple(task.attempt + 1 for task in tasks),
        token=submission.token,
        actor=submission.actor,
        reason=reason,
    )
    job.record(again, flush=True)
    activate(job.home, job.number)
    job.reindex()


def _choose(job: Job, id: Id, spec: JobSpec, from_step: str | None, failed: bool) -> list[Task]:
    if id.step is not None:
        raise UsageError(f"a step is run again with its job: rerun {id.job} with --from-step NAME")
    if not job.final:
        raise NotAllowedError(
            f"job {job.id} is still {job.state}. Let it end, or `rvce cancel {job.id}` first."
        )
    if job.spec.console:
        option = "--tty" if job.spec.console.tty else "--stdin"
        raise UsageError(f"job {job.id}'s input is not kept. Start another: `rvce run {option}`")
    names = [step.spec.name for step in plan.declared(spec)]
    if from_step is not None and from_step not in names:
        raise UsageError(f"job {job.id} has no step {from_step!r}. Its steps: {', '.join(names)}")
    if (spec.tasks.indexes() if spec.tasks else [None]) != list(job.tasks):
        raise UsageError(
            f"the description no longer has the tasks of job {job.id}. Start a new job with "
            "`rvce run`, or rerun with --same."
        )
    if (spec.backend, spec.workspace) != (job.spec.backend, job.spec.workspace):
        raise UsageError(
            f"job {job.id} ran on the {job.spec.backend} back end in {job.spec.workspace}, and a "
            "rerun stays there. Start a new job with `rvce run`, or rerun with --same."
        )
    tasks = [task for task in job.tasks_of(id) if not failed or task.state is not State.SUCCESS]
    if not tasks:
        raise NotAllowedError(f"nothing in {id} has failed, so --failed has nothing to run")
    return tasks
