"""What a scheduler's listing means for an attempt that has left no exit record. No I/O."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce_server.backends.base import View
from rvce_server.backends.cluster.dialect import SILENT, Entry, Phase
from rvce_server.store.events import Outcome
from rvce_server.store.job import Job

_FORGOTTEN_GRACE = 30.0  # a controller that has just restarted may leave jobs out
_LOST_GRACE = 5.0  # for a last word from the runner


@dataclass(frozen=True)
class Verdict:
    """The attempt is over, unless something else is heard within `grace` seconds."""

    outcome: Outcome
    grace: float = 0


def judge(entry: Entry | None, started: bool, name: str, spec: JobSpec) -> Verdict | None:
    """Whether the attempt is over. `started` must have been read before the scheduler was asked."""
    if entry is None:
        reason = f"lost: {name} is no longer listed, and left no exit record"
        return Verdict(Outcome("lost", reason), _FORGOTTEN_GRACE)
    if entry.phase is Phase.ENDED and entry.failure != "lost":
        return Verdict(Outcome(entry.failure, entry.reason))
    if entry.phase is Phase.ENDED:
        where = f" on {entry.host}" if entry.host else ""
        return Verdict(Outcome("lost", f"lost: {name}{where}: {entry.reason}"), _LOST_GRACE)
    if started and entry.phase in (Phase.WAITING, Phase.HELD):
        return Verdict(requeued(name, spec), _LOST_GRACE)
    return None


def requeued(name: str, spec: JobSpec) -> Outcome:
    """A batch script carries on under the id that it has, as it would without rvce."""
    reason = f"lost: {name} was requeued, as happens when a node fails"
    return Outcome("lost", reason, requeued=spec.script is not None)


def explained(
    lost: Outcome, entry: Entry | None, started: bool, said: str | None, job: Job
) -> Outcome:
    """With the likely cause. `said` is the last line of the batch job's log, if it left one."""
    reason = f"{lost.reason} ({said})" if said else lost.reason
    if started or (entry and not entry.reason.startswith(SILENT)):
        return replace(lost, reason=reason)
    unseen = f"its node cannot see {job.home}. Set RVCE_HOME there to a folder that nodes share"
    if said and job.spec.node_python:
        reason += ". rvce's runner did not start there, so check `node-python` in [remote]"
    elif said:
        reason += (
            ". rvce's runner did not start there. If the nodes need another Python than the login "
            "node, as on another architecture, name it with `node-python` in [remote]"
        )
    elif said is None:
        reason += f". It left no log, so {'probably' if entry else 'it was deleted, or'} {unseen}"
    # With no entry it may have been deleted on purpose, and must not be tried again.
    return Outcome("lost" if entry else "refused", reason)


def view(entry: Entry, state: State) -> View:
    """How to show an attempt that is in `state` by its own folder."""
    if entry.phase is Phase.STRANGE:
        return View(reason=entry.reason)
    if entry.phase is Phase.SUSPENDED and state is State.RUNNING:
        return View(State.PAUSED, "suspended by the scheduler")
    if not state.waiting or state is State.HELD:
        return View()
    if entry.phase is Phase.RUNNING and state is State.QUEUED:
        return View(State.DISPATCHED, host=entry.host or None)
    if entry.phase is Phase.HELD:
        return View(State.HELD, entry.reason or "held in the scheduler")
    return View(reason=entry.reason if entry.phase is Phase.WAITING else "")
