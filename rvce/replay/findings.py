"""The few sentences worth reading first."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rvce.core.model.trace import TICKS
from rvce.core.text import duration_text, plural, size_text, some
from rvce.replay.analysis import Replay, Split, split
from rvce.replay.lanes import Lane

_WORTH_BLAME = 0.05  # of all time, spent waiting


class Finding(NamedTuple):
    text: str
    caution: bool = False


def findings(replay: Replay) -> list[Finding]:
    plain = [*_time(replay), *_traffic(replay), *_resources(replay), *_remarks(replay)]
    return [*map(Finding, plain), *(Finding(text, True) for text in _cautions(replay))]


def seconds_text(seconds: float) -> str:
    """Finer than a description's durations, since a call may take microseconds."""
    if seconds >= 10:
        return duration_text(seconds)
    unit, scale = (
        ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.0009995 else ("us", 1e6)
    )
    return f"{seconds * scale:.3g}{unit}"


def straggler(replay: Replay) -> Lane | None:
    """The lane that the others wait for, if one stands out."""
    splits = [split(lane) for lane in replay.lanes]
    if not replay.blame or sum(s.wait for s in splits) < _WORTH_BLAME * sum(map(sum, splits)):
        return None
    (worst, most), *rest = replay.blame.most_common(2)
    return worst if not rest or most >= 2 * rest[0][1] else None


def _time(replay: Replay) -> Iterator[str]:
    splits = {lane: split(lane) for lane in replay.lanes}
    spent = Split(*(sum(each[part] for each in splits.values()) for part in range(3)))
    if (whole := sum(spent)) <= 0:
        return
    noun = "rank" if replay.lanes[0].record.model == "mpi" else "task"
    yield (
        f"{plural(len(splits), noun)} spent {spent.wait / whole:.0%} of the time waiting, "
        f"{spent.communicate / whole:.0%} communicating and {spent.compute / whole:.0%} computing."
    )
    if worst := straggler(replay):
        share = replay.blame[worst] / replay.blame.total()
        peers = [lane for lane in splits if lane is not worst and lane.launch == worst.launch]
        usual = statistics.median(splits[lane].compute for lane in peers)
        yield (
            f"The others wait for {worst.label}, which causes {share:.0%} of their waiting. "
            f"It computes for {seconds_text(splits[worst].compute / TICKS)}, "
            f"and a typical {noun} for {seconds_text(usual / TICKS)}."
        )
    elif len(splits) > 1:
        yield f"No single {noun} holds up the others."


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
        yield f"Memory: {asked}, used {size_text(run.memory)} at the peak."


def _remarks(replay: Replay) -> Iterator[str]:
    overview = replay.overview
    if shift := max((abs(each.offset) for each in replay.corrections.values()), default=0):
        yield f"The nodes' clocks were up to {seconds_text(shift / TICKS)} apart, and are aligned."
    if overview.tasks:
        task = replay.steps[0].name if replay.steps else f"{overview.job}_1"
        yield f"Each of its {plural(overview.tasks, 'task')} has a trace: `rvce trace {task}`."
    elif not overview.kinds:
        yield "For more detail, add a [trace] section that lists processes, mpi or pvm."


def _cautions(replay: Replay) -> Iterator[str]:
    overview = replay.overview
    if not overview.final:
        yield f"The job is still {overview.state}; this is the trace so far."
    stuck = defaultdict(list)
    for lane in replay.lanes:
        if lane.record.inside:
            stuck[lane.record.calls[lane.record.inside - 1].name].append(lane.label)
    for name, labels in stuck.items():
        yield (
            f"Never returned from {name}: {some(labels)}."
            if overview.final
            else (f"Now in {name}: {some(labels)}.")
        )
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
    elif overview.final and replay.traffic.unreceived:
        yield f"Sent but never received: {plural(replay.traffic.unreceived, 'message')}."
    for model in sorted(
        {"mpi", "pvm"} & set(overview.kinds) - {lane.record.model for lane in replay.lanes}
    ):
        if replay.steps and overview.final and not (overview.warnings or overview.tasks):
            yield f"No {model.upper()} call was seen. A statically linked program cannot be traced."
    yield from (f"Warning: {warning}" for warning in overview.warnings)
