"""Which tasks a rerun is for, or why there can be none."""

from __future__ import annotations

from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.spec import JobSpec
from rvce.core.status import Id, State
from rvce_server.runner import plan
from rvce_server.store.job import Job
from rvce_server.store.ledger import Task


def choose(job: Job, id: Id, spec: JobSpec, from_step: str | None, failed: bool) -> list[Task]:
    if id.step is not None:
        raise UsageError(f"a step is run again with its job: rerun {id.job} with --from-step NAME")
    if not job.final:
        raise NotAllowedError(
            f"job {job.id} is still {job.state}. Let it end, or `rvce cancel {job.id}` first."
        )
    names = [step.spec.name for step in plan.declared(spec)]
    if from_step is not None and from_step not in names:
        raise UsageError(f"job {job.id} has no step {from_step!r}; it has {', '.join(names)}")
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
    tasks = list(job.tasks.values()) if id.task is None else [job.task(id)]
    tasks = [task for task in tasks if not failed or task.state is not State.SUCCESS]
    if not tasks:
        raise NotAllowedError(f"nothing in {id} has failed, so --failed has nothing to run")
    return tasks
