"""The few sentences worth reading first."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rvce.core.model.trace import TICKS
from rvce.core.text import duration_text, plural, size_text, some
from rvce.replay.analysis import Replay
from rvce.replay.blame import Blame, Unexplained
from rvce.replay.endings import Ending, How
from rvce.replay.lanes import Lane, Split

_MOST_LAUNCHES = 3
_RUNNER_SIZE = 32 << 20  # a step's peak starts from the size of the runner that forked it
_UNEXPLAINED = {
    Unexplained.NO_PARTNER: "is in calls whose partner is not in the trace",
    Unexplained.NEVER_RETURNED: "is in calls that never returned",
    Unexplained.NO_DETAIL: "may lie where the trace has no detail",
    Unexplained.COMMUNICATING: "is for partners that were busy communicating",
    Unexplained.POLLING: "depends on whether the time between polls was work",
}


class Finding(NamedTuple):
    text: str
    caution: bool = False


def findings(replay: Replay) -> list[Finding]:
    """What went wrong comes first, and then where the time went."""
    trouble = [*_endings(replay), *_stuck(replay), *_state(replay)]
    plain = [*_time(replay), *_traffic(replay), *_resources(replay), *_remarks(replay)]
    return [
        *(Finding(text, True) for text in trouble),
        *map(Finding, plain),
        *(Finding(text, True) for text in _cautions(replay)),
    ]


def fate(lane: Lane) -> str:
    """How a lane ended, unless it just exited."""
    if lane.finished:
        return ""
    if lane.stuck_in == "MPI_Abort":
        return lane.stuck_in
    return lane.record.signal or ("end not recorded" if lane.vanished else "")


def seconds_text(seconds: float) -> str:
    """Finer than a description's durations, since a call may take microseconds."""
    if seconds >= 10:
        return duration_text(seconds)
    unit, scale = (
        ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.0009995 else ("us", 1e6)
    )
    return f"{seconds * scale:.3g}{unit}"


def _ticks_text(ticks: float) -> str:
    return seconds_text(max(0, ticks) / TICKS)


def _noun(lanes: Sequence[Lane]) -> str:
    return "rank" if lanes[0].record.model == "mpi" else "task"


def _names(lanes: Sequence[Lane]) -> str:
    return some([lane.label for lane in lanes])


def _state(replay: Replay) -> Iterator[str]:
    overview = replay.overview
    if not overview.final:
        yield f"The job is still {overview.state}; this is the trace so far."
    elif overview.failed_at:
        yield f"The line that failed is {overview.failed_at}."
    elif overview.state != "success" and not overview.reason:
        yield f"This trace does not hold the reason; `rvce status {overview.job}` gives it."


def _endings(replay: Replay) -> Iterator[str]:
    launches = defaultdict(list)
    for ending in replay.endings:
        launches[ending.lane.launch].append(ending)
    for endings in list(launches.values())[-_MOST_LAUNCHES:]:
        first, *later = endings
        text = _ending_text(first, replay.overview.final)
        if first.lane.record.model == "mpi":  # a task's label begins with its program's name
            text = f"R{text[1:]}"
        also = f" The same goes for {_names([it.lane for it in later])}." if later else ""
        yield text + also


def _ending_text(ending: Ending, final: bool) -> str:
    lane, how, at = ending
    when = f"{_ticks_text(at)} into the run"
    if how is How.SIGNAL:
        where = f" in {lane.stuck_in}" if lane.stuck else ""
        return f"{lane.label} got {lane.record.signal}{where}, {when}."
    if how is How.ABORT:
        return f"{lane.label} called MPI_Abort, {when}."
    if how is How.EXIT:
        return f"{lane.label} exited without MPI_Finalize, {when}."
    if not final:
        return f"{lane.label} made its latest call {when}, and others are waiting."
    silence = f"{lane.label} made its last call {when}, and others were left waiting"
    if lane.vanished:
        return f"{silence}. Whether it hung or was killed cannot be told."
    return f"{silence} until {lane.record.signal} ended it {_ticks_text(lane.end - at)} later."


def _stuck(replay: Replay) -> Iterator[str]:
    stuck, broke = defaultdict(list), {ending.lane for ending in replay.endings}
    for lane in replay.lanes:
        if lane.stuck and lane not in broke:
            stuck[lane.stuck_in].append(lane)
    for name, lanes in stuck.items():
        verb = "Never returned from" if replay.overview.final else "Now in"
        yield f"{verb} {name}: {_names(lanes)}."


def _time(replay: Replay) -> Iterator[str]:
    lanes = replay.lanes
    splits = {lane: lane.split() for lane in lanes}
    spent = Split(*(sum(each[part] for each in splits.values()) for part in range(3)))
    if (whole := sum(spent)) <= 0:
        return
    until = "Until the detail ends, " if any(lane.record.cut_at for lane in lanes) else ""
    yield (
        f"{until}{plural(len(lanes), _noun(lanes))} spent {spent.wait / whole:.0%} of the time "
        f"waiting, {spent.communicate / whole:.0%} communicating "
        f"and {spent.compute / whole:.0%} computing."
    )
    pauses = sum(
        splits[it].compute - blame.work[it] for blame in replay.blames for it in blame.lanes
    )
    if pauses > 0.05 * whole:
        yield f"{pauses / whole:.0%} of the time, shown as computing, lay between vain polls."
    several = len({lane.launch for lane in lanes}) > 1
    for blame in replay.blames[:_MOST_LAUNCHES]:
        launch = f"Launch #{blame.lanes[0].launch + 1}: " if several and not blame.slowest else ""
        yield launch + _blame_text(blame)


def _blame_text(blame: Blame) -> str:
    noun, unexplained = _noun(blame.lanes), sum(blame.unexplained.values())
    if worst := blame.slowest:
        usual = statistics.median(blame.work[lane] for lane in blame.lanes if lane is not worst)
        return (
            f"The others wait for {worst.label}, which causes {blame.shares[worst]:.0%} of the "
            f"waiting. It computes for {_ticks_text(blame.work[worst])}, "
            f"and a typical {noun} for {_ticks_text(usual)}."
        )
    if blame.alike:
        return (
            f"No one {noun} can be singled out: while the others wait, "
            f"these are all outside the traced calls: {_names(blame.alike)}."
        )
    if unexplained < 0.2 or max(blame.shares.values(), default=0) + unexplained <= 0.5:
        return f"No single {noun} stands out as the cause of the waiting."
    why, share = max(blame.unexplained.items(), key=lambda item: item[1])
    amount = "the waiting" if share > 0.995 else f"{share:.0%} of the waiting"
    return f"Which {noun} the others wait for cannot be told: {amount} {_UNEXPLAINED[why]}."


def _traffic(replay: Replay) -> Iterator[str]:
    sent = [total for lane in replay.lanes for total in lane.record.sent]
    if messages := sum(count for _, count, _ in sent):
        yield f"{plural(messages, 'message')} carried {size_text(sum(size for *_, size in sent))}."


def _resources(replay: Replay) -> Iterator[str]:
    overview = replay.overview
    run = next((span for span in replay.phases if span.name == "run"), None)
    if run is None or overview.tasks:
        return
    if run.cpu is not None and run.ended > run.began:
        asked = f"asked for {overview.cpus:,}" if overview.cpus else "none asked for"
        yield f"CPUs: {asked}, used {run.cpu / (run.ended - run.began):.1f} on average."
    if run.memory:
        asked = f"asked for {size_text(overview.memory)}" if overview.memory else "none asked for"
        yield f"Memory: {asked}, used {_peak_text(replay, run.memory)}."


def _peak_text(replay: Replay, peak: int) -> str:
    """Only sampled shares of memory add up to the truth. The runner's own figure is a bound.

    That is the peak of the largest process or, under a limit, a sum that may count a page twice.
    """
    overview, size = replay.overview, size_text(peak)
    shared = f"at most {size} at the peak, as pages that processes share may be counted in each"
    if not all(process.record.proportional for process in replay.processes):
        return shared
    if sampled := max((each.memory for each in replay.usage), default=0):
        if peak > 1.25 * sampled and (overview.memory or peak < _RUNNER_SIZE):
            return f"{size_text(sampled)} in the samples, and at most {size} between them"
    elif not overview.memory:
        small = peak < _RUNNER_SIZE
        return f"at most {size} in any one process" if small else f"at least {size} at the peak"
    elif peak > overview.memory and overview.state == "success":
        return shared
    return f"{size} at the peak"


def _remarks(replay: Replay) -> Iterator[str]:
    overview = replay.overview
    if shift := max((abs(each.offset) for each in replay.corrections.values()), default=0):
        yield f"The nodes' clocks were up to {seconds_text(shift / TICKS)} apart, and are aligned."
    if replay.processes and not any(process.record.command for process in replay.processes):
        yield "This trace has no commands, and counts a child's I/O again in its parent."
    if overview.tasks:
        task = replay.steps[0].name if replay.steps else f"{overview.job}_1"
        yield f"Each of its {plural(overview.tasks, 'task')} has a trace: `rvce trace {task}`."
    elif not overview.kinds:
        yield "For more detail, add a [trace] section that lists processes, mpi or pvm."


def _cautions(replay: Replay) -> Iterator[str]:
    overview = replay.overview
    cuts = [lane.detail_end for lane in replay.lanes if lane.record.cut_at]
    cuts += [
        p.samples[-1].until if p.samples else p.start for p in replay.processes if p.record.cut
    ]
    if cuts:
        yield (
            f"The trace reached its max-size of {size_text(overview.max_size)} or ran out of disk, "
            f"so the detail ends {seconds_text(max(0, min(cuts)) / TICKS)} into the run. "
            "Totals of calls and messages cover all of it."
        )
    elif overview.final and replay.traffic.unreceived and not any(map(fate, replay.lanes)):
        yield f"Sent but never received: {plural(replay.traffic.unreceived, 'message')}."
    for model in sorted(
        {"mpi", "pvm"} & set(overview.kinds) - {lane.record.model for lane in replay.lanes}
    ):
        if replay.steps and overview.final and not (overview.warnings or overview.tasks):
            yield f"No {model.upper()} call was seen. A statically linked program cannot be traced."
    yield from (f"Warning: {warning}" for warning in overview.warnings)
