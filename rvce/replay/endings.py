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
_STOPPING = TICKS // 2  # longer than the runner takes to miss a rank
OVER_MEMORY = "over the memory limit"  # how the runner's reason begins


class How(enum.Enum):
    SIGNAL = enum.auto()
    ABORT = enum.auto()
    EXIT = enum.auto()  # without MPI_Finalize
    CUT_OFF = enum.auto()  # before any other, with no exit and no fault
    SILENCE = enum.auto()


class Ending(NamedTuple):
    lane: Lane
    how: How
    at: int


def find_endings(lanes: list[Lane]) -> list[Ending]:
    """In each launch, the first ranks to break off in one way, and then the silent ones."""
    found = []
    for ranks in by_launch(lanes):
        launch = list(ranks.values())
        broken = sorted(_broken(launch), key=lambda ending: ending.at)
        found += [ending for ending in broken if _way(ending) == _way(broken[0])]
        if not broken:
            found += _silent(launch, max(lane.end for lane in launch))
        elif _may_have_given_up(broken[0]):
            named = {ending.lane for ending in broken}
            found += [it for it in _silent(launch, broken[0].at) if it.lane not in named]
    return found


def _may_have_given_up(ending: Ending) -> bool:
    """Whether it looks like a timeout, whose cause is then another rank."""
    aborted = ending.how is How.ABORT or ending.lane.record.signal == "SIGABRT"
    return aborted or ending.lane.waits_at_the_end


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
        elif lane.stopped or record.model != "mpi":  # a PVM task may leave at any time
            continue
        elif record.ended and not (record.signal or lane.stuck) and _left_others(lane, launch):
            found.append(Ending(lane, How.EXIT, lane.end))
        elif lane.cut_off and _went_first(lane, unfinished):
            found.append(Ending(lane, How.CUT_OFF, lane.end))
    return found


def _left_others(lane: Lane, launch: list[Lane]) -> bool:
    """Whether a rank exited before others that never finished, and after none that was cut off."""
    if any(other.cut_off and other.alive_until + _STOPPING < lane.end for other in launch):
        return False
    return any(
        other.end > lane.end
        if not other.record.ended or other.record.signal
        else other.stuck and other.end > lane.end + _BRIEF
        for other in launch
    )


def _went_first(lane: Lane, unfinished: list[Lane]) -> bool:
    others = [other.alive_until for other in unfinished if other is not lane]
    return bool(others) and min(others) > lane.end + _BRIEF


def _silent(launch: list[Lane], until: int) -> Iterator[Ending]:
    """Those that were still outside the library, unusually long, while others waited."""
    if not any(lane.waits_at_the_end for lane in launch):
        return
    longest = max(max(map(sub, lane.began[1:], lane.ended), default=0) for lane in launch)
    for lane in launch:
        record = lane.record
        left = lane.finished or (record.model != "mpi" and record.ended and not record.signal)
        unknown = lane.threaded or (record.cut_at and not record.inside_since)
        if left or unknown or lane.stuck or lane.waits_at_the_end:
            continue
        if lane.stopped and lane.failure.startswith(OVER_MEMORY):  # it was given no time to finish
            continue
        end = min(lane.end, until)
        unusual = min(2 * longest, (end - lane.start) // 4)
        if end - lane.last_call - lane.paused(lane.last_call, end) > max(unusual, _BRIEF):
            yield Ending(lane, How.SILENCE, lane.last_call)
