"""A job's dependencies in a scheduler's terms. `store/dependencies.py` says what they mean.

The job folders decide. A retry or a restart has a new id in the scheduler, so a job that may have
one can only be awaited with `afterany`; the dependent looks again when it starts, and goes back if
it is early.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from rvce.core.log import suppressed
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import JobVerb
from rvce_server.backends.cluster import backlog
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import number_of
from rvce_server.backends.cluster.submissions import Submissions
from rvce_server.store import dependencies
from rvce_server.store.dependencies import Dependency
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store

# In the order that submission records have them, since their `after` is compared with ours.
_KINDS = {"succeed": "afterok", "fail": "afternotok", "end": "afterany"}
_AWAITED = "awaited"


@dataclass
class Dependencies:
    """What a job still waits for."""

    unmet: str = ""  # one that has yet to be met
    never: str = ""  # why they cannot be met
    after: list[tuple[str, str]] = field(default_factory=list)  # for the scheduler
    exact: bool = True  # once the scheduler starts the job, it will not have to go back
    unsent: bool = False  # the scheduler has yet to hear of one of them
    outside: bool = False  # one of them is in the backlog
    # The numbers of submissions whose end the scheduler may judge otherwise than rvce does.
    unrun: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)

    def can_be_told(self, scheduler: SchedulerCommands, spec: JobSpec) -> bool:
        """Whether the job can go to the scheduler before they are met."""
        clusters, dialect = scheduler.clusters(spec), scheduler.dialect
        return not self.outside and all(dialect.can_await(id, clusters) for _, id in self.after)


def of(job: Job, tasks: Sequence[Task]) -> Dependencies:
    """What these tasks still wait for. A retry or a restart waits for nothing."""
    fresh = any(task.state.waiting and task.attempt == task.first_attempt for task in tasks)
    return look_up(Store(job.home), job.spec) if fresh else Dependencies()


def give_up(job: Job, waits: Dependencies) -> None:
    waiting = [task.index for task in job.tasks.values() if task.state.waiting]
    some = () if len(waiting) == len(job.tasks) else tuple(i for i in waiting if i is not None)
    job.control(Controlled(verb=JobVerb.CANCEL, tasks=some, reason=waits.never))


def mark_awaited(job: Job) -> None:
    """Tell the jobs that this one comes after to see to it when they end."""
    for dependency in dependencies.of(job.spec):
        with suppressed("marking a job as awaited", OSError):
            (job.folder.with_name(str(dependency.id.job)) / "cluster" / _AWAITED).touch(0o600)


def is_awaited(records: Submissions) -> bool:
    return (records.folder / _AWAITED).exists()


def look_up(store: Store, spec: JobSpec) -> Dependencies:
    found, states = Dependencies(), {}
    needed = dependencies.of(spec)
    for dependency in sorted(needed, key=lambda each: [*_KINDS].index(each.verb)):
        if job := next(store.each([dependency.id.job]), None):
            _translate(found, dependency, job)
        states[dependency.id] = dependencies.state_of(store, dependency.id, job)
    reason, hopeless = dependencies.judge(needed, states.get)
    found.never, found.unmet = (reason, "") if hopeless else ("", reason)
    return found


def _translate(found: Dependencies, dependency: Dependency, job: Job) -> None:
    kind, records = _KINDS[dependency.verb], Submissions(job)
    tasks = list(job.tasks.values()) if dependency.id.task is None else [job.task(dependency.id)]
    chosen = set(tasks)
    for record in records.all:
        number = number_of(records.id(record) or "")
        for task in chosen.intersection(job.tasks[index] for index in record.members):
            ended = task.state.final and task.attempt == record.attempt
            if records.of(task, record.attempt) != record or (ended and not task.start):
                found.unrun.add(number)
            elif ended and task.outcome and task.outcome.kind == "lost":
                found.lost.add(number)
    if not (unfinished := {task for task in tasks if not task.state.final}):
        return
    live = [record for record, held in records.live().items() if unfinished.intersection(held)]
    ids = [records.id(t) if len(tasks) > 1 else records.id_of(tasks[0], t) for t in live]
    unsent = None in ids or not all(map(records.of, unfinished))
    exact = not unsent and all(record.last_word for record in live)
    if kind == "afternotok" and len(tasks) > 1:  # one failed task is enough for rvce
        exact = False
    found.after += [(kind if exact else "afterany", id) for id in ids if id]
    found.exact &= exact
    found.unsent |= unsent
    found.outside |= unsent and backlog.has(job)
