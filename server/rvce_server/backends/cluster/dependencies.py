"""`after`, `after-any` and `after-fail`, as the job folders see them and as a scheduler must.

The folders decide. A retry has a new id in the scheduler, so a job that may be retried can only be
awaited with `afterany`; the dependent looks again when it starts, and goes back if it is early.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from rvce.core.errors import NotFoundError
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce_server.backends.cluster.submissions import Submissions
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store


@dataclass
class Dependencies:
    unmet: list[str] = field(default_factory=list)  # rvce's ids
    never: str = ""  # why they cannot be met
    after: list[tuple[str, str]] = field(default_factory=list)  # for the scheduler
    exact: bool = True  # the scheduler will judge `after` just as rvce would
    unsent: bool = False  # the scheduler has yet to hear of one of them
    upset: bool = False  # one was cancelled or submitted anew, and PBS then drops its dependents


def of(job: Job, tasks: Sequence[Task]) -> Dependencies:
    """What these tasks still wait for. A retry waits for nothing."""
    fresh = any(task.state.waiting and task.attempt == task.first_attempt for task in tasks)
    return look_up(job.store, job.spec) if fresh else Dependencies()


def give_up(job: Job, waits: Dependencies) -> None:
    waiting = [task.index for task in job.tasks.values() if task.state.waiting]
    some = () if len(waiting) == len(job.tasks) else tuple(i for i in waiting if i is not None)
    job.control(Controlled(verb="cancel", tasks=some, reason=waits.never))


def look_up(store: Store, spec: JobSpec) -> Dependencies:
    found = Dependencies()
    kinds = {"afterok": spec.after, "afternotok": spec.after_fail, "afterany": spec.after_any}
    for kind, names in kinds.items():
        for name in names:
            id = Id.parse(name)
            try:
                job = store.open(id.job)
            except NotFoundError:
                continue  # removed, so long since over
            tasks = list(job.tasks.values()) if id.task is None else [job.task(id)]
            _consider(found, kind, name, job, tasks)
    return found


def _consider(found: Dependencies, kind: str, name: str, job: Job, tasks: list[Task]) -> None:
    tickets = Submissions(job)
    found.upset |= len(tickets.all) > 1 or any(t.state is State.CANCELLED for t in tasks)
    unfinished = {task for task in tasks if not task.state.final}
    failed = next((t for t in tasks if t.state.final and t.state is not State.SUCCESS), None)
    if kind == "afterok" and failed:
        found.never = f"it was to run after job {name} succeeded, which ended as {failed.state}"
    elif kind == "afternotok" and not failed and not unfinished:
        found.never = f"it was to run after job {name} failed, which succeeded"
    if not unfinished:
        return
    found.unmet.append(name)
    live = [ticket for ticket, held in tickets.live().items() if unfinished.intersection(held)]
    ids = [tickets.id(t) if len(tasks) > 1 else tickets.id_of(tasks[0], t) for t in live]
    unsent = None in ids or not all(map(tickets.of, unfinished))
    exact = not unsent and all(ticket.last_word for ticket in live)
    if kind == "afternotok" and (failed or len(tasks) > 1):  # one failed task is enough for rvce
        exact = False
    found.after += [(kind if exact else "afterany", id) for id in ids if id]
    found.exact &= exact
    found.unsent |= unsent
