"""A job's dependencies in a scheduler's terms. `store/dependencies.py` says what they mean.

The job folders decide. A retry has a new id in the scheduler, so a job that may be retried can only
be awaited with `afterany`; the dependent looks again when it starts, and goes back if it is early.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce_server.backends.cluster.submissions import Submissions
from rvce_server.store import dependencies
from rvce_server.store.dependencies import Dependency
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store

# In the order that submission records have them, since their `after` is compared with ours.
_KINDS = {"succeed": "afterok", "fail": "afternotok", "end": "afterany"}


@dataclass
class Dependencies:
    """What a job still waits for."""

    unmet: bool = False
    never: str = ""  # why they cannot be met
    after: list[tuple[str, str]] = field(default_factory=list)  # for the scheduler
    exact: bool = True  # once the scheduler starts the job, it will not have to go back
    unsent: bool = False  # the scheduler has yet to hear of one of them
    changed: bool = False  # one was cancelled or submitted anew, and PBS then drops its dependents


def of(job: Job, tasks: Sequence[Task]) -> Dependencies:
    """What these tasks still wait for. A retry waits for nothing."""
    fresh = any(task.state.waiting and task.attempt == task.first_attempt for task in tasks)
    return look_up(Store(job.home), job.spec) if fresh else Dependencies()


def give_up(job: Job, waits: Dependencies) -> None:
    waiting = [task.index for task in job.tasks.values() if task.state.waiting]
    some = () if len(waiting) == len(job.tasks) else tuple(i for i in waiting if i is not None)
    job.control(Controlled(verb=JobVerb.CANCEL, tasks=some, reason=waits.never))


def look_up(store: Store, spec: JobSpec) -> Dependencies:
    found = Dependencies()
    for dependency in sorted(dependencies.of(spec), key=lambda each: [*_KINDS].index(each.verb)):
        job = next(store.each([dependency.id.job]), None)
        if job:
            _translate(found, dependency, job)
        state = dependencies.state_of(store, dependency.id, job)
        found.never = _why_never(dependency, state) or found.never
    return found


def _why_never(dependency: Dependency, state: State | None) -> str:
    if not dependencies.judge([dependency], lambda _: state).hopeless:
        return ""
    fate = "succeeded" if state is State.SUCCESS else f"ended as {state}" if state else "is gone"
    return f"it was to run after job {dependency.id} {dependency.verb}ed, which {fate}"


def _translate(found: Dependencies, dependency: Dependency, job: Job) -> None:
    kind, records = _KINDS[dependency.verb], Submissions(job)
    tasks = list(job.tasks.values()) if dependency.id.task is None else [job.task(dependency.id)]
    found.changed |= len(records.all) > 1 or any(t.state is State.CANCELLED for t in tasks)
    if not (unfinished := {task for task in tasks if not task.state.final}):
        return
    found.unmet = True
    live = [record for record, held in records.live().items() if unfinished.intersection(held)]
    ids = [records.id(t) if len(tasks) > 1 else records.id_of(tasks[0], t) for t in live]
    unsent = None in ids or not all(map(records.of, unfinished))
    exact = not unsent and all(record.last_word for record in live)
    if kind == "afternotok" and len(tasks) > 1:  # one failed task is enough for rvce
        exact = False
    found.after += [(kind if exact else "afterany", id) for id in ids if id]
    found.exact &= exact
    found.unsent |= unsent
