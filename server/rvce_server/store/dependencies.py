"""`after`, `after-any` and `after-fail`: whether a job may start yet, or ever. For every back end.

The job folders decide. An array counts once all its tasks have ended, a cancelled job has neither
succeeded nor failed, and a removed job is judged by its row in the index.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rvce.core.errors import RvceError
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce_server.store import index
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_MET_BY = {
    "succeed": (State.SUCCESS,),
    "end": (State.SUCCESS, State.CANCELLED, State.FAILED, State.TIMEOUT),
    "fail": (State.FAILED, State.TIMEOUT),
}


class Dependency(NamedTuple):
    """The job or task `id` must succeed, end or fail."""

    id: Id
    verb: str

    def met_by(self, state: State | None) -> bool:
        return state in _MET_BY[self.verb]


class Verdict(NamedTuple):
    reason: str = ""  # empty once every dependency is met
    hopeless: bool = False


def of(spec: JobSpec) -> list[Dependency]:
    kinds = {"succeed": spec.after, "end": spec.after_any, "fail": spec.after_fail}
    return [Dependency(Id.parse(id), verb) for verb, ids in kinds.items() for id in ids]


def ancestors(store: Store, after: tuple[str, ...]) -> list[Id]:
    """All that a job comes after, directly or through a chain."""
    found = list(dict.fromkeys(map(Id.parse, after)))
    for id in found:
        for earlier in store.each([id.job]):
            found += [it for it in map(Id.parse, earlier.spec.dependencies) if it not in found]
    return found


def judge(needed: list[Dependency], state_of: Callable[[Id], State | None]) -> Verdict:
    """Name a dependency that can never be met, or else the first that is not met yet."""
    verdict = Verdict()
    for dependency in reversed(needed):
        id, verb = dependency
        if not dependency.met_by(state := state_of(id)):
            if state is None or state.final:
                fate = f"ended as {state}" if state else "is gone"
                return Verdict(f"it needed job {id} to {verb}, and that {fate}", hopeless=True)
            verdict = Verdict(f"waits for job {id} to {verb}")
    return verdict


def state_of(store: Store, id: Id, opened: Job | None = None) -> State | None:
    """The state of a job or task, or None if nothing is known of it any more."""
    try:
        job = opened or store.open(id.job)
        return job.state if id.task is None else job.task(id).state
    except (RvceError, OSError):
        rows = index.read(index.files(store.home).get(id.job // index.JOBS_A_FILE, []))
        return next((row.state for row in reversed(rows) if row.job == id.job), None)
