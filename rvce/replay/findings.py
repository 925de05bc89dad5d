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
from rvce.replay.endings import OVER_MEMORY, Ending, How
from rvce.replay.lanes import Lane, Split

_MOST_LAUNCHES = 3
_RUNNER_SIZE = 32 << 20  # a step's peak starts from the size of the runner that forked it
_UNKNOWN = "and the use is not known"
_UNEXPLAINED = {
    Unexplained.NO_PARTNER: "is in calls whose partner is not in the trace",
    Unexplained.NEVER_RETURNED: "is in calls that never returned",
    Unexplained.NO_DETAIL: "may lie where the trace has no detail",
    Unexplained.COMMUNICATING: "is for partners that were busy communicating",
    Unexplained.POLLING: "depends on whether the time between polls was work",
    Unexplained.THREADS: "is mixed up with the calls of other threads",
    Unexplained.PAUSED: "includes time for which the job was paused",
}


class Finding(NamedTuple):
    text: str
    caution: bool = False


def findings(replay: Replay) -> list[Finding]:
    """What went wrong comes first, and then where the time went."""
    trouble = [*_endings(replay), *_stuck(replay), *_silences(replay), *_state(replay)]
    trouble += _distortions(replay)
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
    if lane.cut_off:
        return "stopped" if lane.stopped else "cut off"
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


def _by_launch(replay: Replay, *, silent: bool) -> list[list[Ending]]:
    launches = defaultdict(list)
    for ending in replay.endings:
        if (ending.how is How.SILENCE) == silent:
            launches[ending.lane.launch].append(ending)
    return list(launches.values())[-_MOST_LAUNCHES:]


def _subject(lane: Lane) -> str:
    """A task's label begins with its program's name, which keeps its case."""
    return lane.label.capitalize() if lane.record.model == "mpi" else lane.label


def _endings(replay: Replay) -> Iterator[str]:
    for first, *later in _by_launch(replay, silent=False):
        also = f" The same goes for {_names([it.lane for it in later])}." if later else ""
        yield f"{_subject(first.lane)} {_ending_text(first)}{also}"


def _ending_text(ending: Ending) -> str:
    lane, how, at = ending
    when = f"{_ticks_text(at)} into the run"
    where = f" in {lane.stuck_in}" if lane.stuck else ""
    if how is How.SIGNAL:
        return f"got {lane.record.signal}{where}, {when}."
    if how is How.ABORT:
        return f"called MPI_Abort, {when}."
    if how is How.EXIT:
        return f"exited without MPI_Finalize, {when}."
    why = f"Its step's reason: {lane.failure}." if lane.failure else "A kill or `_exit` does that."
    return f"ended abruptly{where}, {when}, before any other rank. {why}"


def _silences(replay: Replay) -> Iterator[str]:
    """Whom a call that never returned was waiting for is not recorded, so these blame nobody."""
    final = replay.overview.final
    doubt = f"The trace does not show whether the others {'were' if final else 'are'} waiting for"
    for endings in _by_launch(replay, silent=True):
        lane, _, at = endings[0]
        if len(endings) > 1:
            each = some([f"{it.lane.label} (since {_ticks_text(it.at)})" for it in endings])
            text = f"Outside the traced calls {'at the end' if final else 'now'}: {each}."
        elif not final:
            text = f"{_subject(lane)} made its latest call {_ticks_text(at)} into the run."
        else:
            after = f"none in the {_ticks_text(lane.end - at)} until it ended"
            after = "left no record of its end" if lane.vanished else after
            text = f"{_subject(lane)} made its last call {_ticks_text(at)} into the run, "
            text += f"and {after}."
        text += f" {doubt} {'them' if len(endings) > 1 else 'it'}."
        broke = (it.lane.launch for it in replay.endings if it.how is not How.SILENCE)
        if lane.failure.startswith("killed by") and lane.launch not in broke:
            text += f" A process was {lane.failure}; which one is not recorded."
        yield text


def _distortions(replay: Replay) -> Iterator[str]:
    """What the reader must know before the shares of time."""
    if paused := _paused(replay):
        yield (
            f"The job was paused for {seconds_text(paused)}. "
            "That counts as whatever each process was doing when it was paused."
        )
    if threaded := [lane for lane in replay.lanes if lane.threaded]:
        yield (
            f"Several threads made calls in {_names(threaded)}. One thread's calls can hide "
            "another's waiting, so the shares of time and the last calls may be far from the truth."
        )


def _paused(replay: Replay) -> float:
    return sum(ended - began for began, ended in replay.overview.pauses)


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
    missed = "" if replay.processes else _why_missed(replay)
    if run.cpu is not None and (seconds := run.ended - run.began - _paused(replay)) > 0:
        asked = f"asked for {overview.cpus:,}" if overview.cpus else "none asked for"
        used = f"used {'at least ' * bool(missed)}{run.cpu / seconds:.1f} on average"
        used += " while not paused" * bool(overview.pauses)
        yield f"CPUs: {asked}, {_UNKNOWN if missed and run.cpu < 0.1 * seconds else used}."
    if run.memory:
        asked = f"asked for {size_text(overview.memory)}" if overview.memory else "none asked for"
        if OVER_MEMORY in overview.reason and overview.memory:
            used = "and was stopped for using more. The tables and charts are from other moments"
        elif missed:
            least = f"used at least {size_text(run.memory)} at the peak"
            used = _UNKNOWN if run.memory < _RUNNER_SIZE else least
        else:
            used = f"used {_peak_text(replay, run.memory)}"
        yield f"Memory: {asked}, {used}."
    if missed and (run.cpu is not None or run.memory):
        yield f"The run's CPU time and memory may leave out {missed}; `processes` samples those."


def _why_missed(replay: Replay) -> str:
    """What the runner's own figures may lack. They cover only what a step's shell waited for."""
    lanes, overview = replay.lanes, replay.overview
    elsewhere = len({lane.record.node for lane in lanes}) > 1
    if overview.ranks_apart or elsewhere or any(lane.record.model == "pvm" for lane in lanes):
        return "processes that a scheduler or daemon started"
    if not overview.final:
        return "processes that are still running"
    failed = overview.state != "success" or any(step.failure for step in replay.steps)
    return "processes that were killed" if failed or any(map(fate, lanes)) else ""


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
            bound = "" if _why_missed(replay) else f", and at most {size} between them"
            return f"{size_text(sampled)} in the samples{bound}"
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
            why = "A program that is linked statically, or run without LD_PRELOAD, is not traced."
            if overview.state != "success":
                why = "The job may have ended before it made one."
            yield f"No {model.upper()} call was seen. {why}"
    yield from (f"Warning: {warning}" for warning in overview.warnings)
