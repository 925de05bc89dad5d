"""What a scheduler's listing means for an attempt that has left no exit record. No I/O."""

from __future__ import annotations

from dataclasses import dataclass

from rvce.core.model.status import State
from rvce_server.backends.base import View
from rvce_server.backends.cluster.dialect import Entry, Phase
from rvce_server.store.events import Outcome

_FORGOTTEN_GRACE = 30.0  # a controller that has just restarted may leave jobs out
_LOST_GRACE = 5.0  # for a last word from the runner


@dataclass(frozen=True)
class Verdict:
    """The attempt is over, unless something else is heard within `grace` seconds."""

    outcome: Outcome
    grace: float = 0


def judge(entry: Entry | None, started: bool, name: str) -> Verdict | None:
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
        return Verdict(requeued(name), _LOST_GRACE)
    return None


def requeued(name: str) -> Outcome:
    return Outcome("lost", f"lost: {name} was requeued, as happens when a node fails")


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
