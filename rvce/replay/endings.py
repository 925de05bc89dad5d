"""Finds the ranks that broke off a launch: by a signal, by leaving, or by falling silent."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from operator import sub
from typing import NamedTuple

from rvce.core.model.trace import TICKS
from rvce.replay.lanes import Lane
from rvce.replay.matching import by_launch

_BRIEF = TICKS // 20  # a silence shorter than this may be only the time that stopping takes


class How(enum.Enum):
    SIGNAL = enum.auto()
    ABORT = enum.auto()
    EXIT = enum.auto()  # without MPI_Finalize
    SILENCE = enum.auto()


class Ending(NamedTuple):
    lane: Lane
    how: How
    at: int


def find_endings(lanes: list[Lane]) -> list[Ending]:
    """In each launch, the first ranks to break off, and all that did so in the same way."""
    found = []
    for ranks in by_launch(lanes):
        launch = list(ranks.values())
        broken = sorted(_broken(launch) or _silent(launch), key=lambda ending: ending.at)
        found += [ending for ending in broken if _way(ending) == _way(broken[0])]
    return found


def _way(ending: Ending) -> tuple[How, str]:
    return ending.how, ending.lane.record.signal if ending.how is How.SIGNAL else ""


def _broken(launch: list[Lane]) -> list[Ending]:
    """SIGTERM is left out, being how a launcher or a limit stops the ranks that remain."""
    found = []
    unfinished = [lane for lane in launch if not lane.finished]
    for lane in unfinished:
        record = lane.record
        if lane.stuck_in == "MPI_Abort":
            found.append(Ending(lane, How.ABORT, lane.last_call))
        elif record.signal and record.signal != "SIGTERM":
            found.append(Ending(lane, How.SIGNAL, lane.end))
        elif record.ended and not (record.signal or lane.stuck) and _left_others(lane, launch):
            found.append(Ending(lane, How.EXIT, lane.end))
    return found


def _left_others(lane: Lane, launch: list[Lane]) -> bool:
    """Whether a rank exited before others that never finished. A PVM task may leave at any time."""
    others = (other for other in launch if not other.record.ended or other.record.signal)
    return lane.record.model == "mpi" and any(other.end > lane.end for other in others)


def _silent(launch: list[Lane]) -> Iterator[Ending]:
    """Those that were still outside the library, unusually long, while others waited."""
    if not any(lane.waits_at_the_end for lane in launch):
        return
    longest = max(max(map(sub, lane.began[1:], lane.ended), default=0) for lane in launch)
    for lane in launch:
        record = lane.record
        exited = lane.finished or (record.ended and not record.signal)
        if exited or lane.waits_at_the_end or (record.cut_at and not record.inside_since):
            continue
        unusual = min(2 * longest, (lane.end - lane.start) // 4)
        if lane.end - lane.last_call > max(unusual, _BRIEF):
            yield Ending(lane, How.SILENCE, lane.last_call)
