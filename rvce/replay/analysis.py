"""A trace, understood: everything that the findings and the three formats are drawn from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rvce.core.model.ids import Id
from rvce.core.model.trace import TICKS, Overview, Span, Trace
from rvce.replay import blame, clocks, endings, lanes, matching, usage, waits
from rvce.replay.blame import Blame
from rvce.replay.clocks import Correction
from rvce.replay.endings import Ending
from rvce.replay.lanes import Lane
from rvce.replay.matching import Traffic
from rvce.replay.usage import Process, Sample

_MOST_PROCESS_LANES = 20
_STOPS = ("over the ", "cancelled", "lost", "its job ended")  # how the runner's reasons begin
_STOPPING = 6 * TICKS  # the runner's grace between TERM and KILL, and a little


class Flow(NamedTuple):
    """All that one lane sent to another, whatever the size cap."""

    sender: Lane
    receiver: Lane
    messages: int
    size: int


@dataclass(frozen=True)
class Replay:
    """An analysed trace. Times are ticks after `origin`, which is when the run began."""

    overview: Overview
    phases: list[Span]
    steps: list[Span]
    origin: int
    length: int
    lanes: list[Lane]
    traffic: Traffic
    blames: list[Blame]
    endings: list[Ending]
    corrections: dict[str, Correction]
    processes: list[Process]
    usage: list[Sample]

    def ticks(self, seconds: float) -> int:
        return round(seconds * TICKS) - self.origin

    def flows(self) -> Iterator[Flow]:
        for launch in matching.by_launch(self.lanes):
            for lane in launch.values():
                for peer, messages, size in sorted(lane.record.sent):
                    if peer in launch:
                        yield Flow(lane, launch[peer], messages, size)

    def call_totals(self) -> list[tuple[str, int, int]]:
        """Each call's name, count and ticks over all lanes, the longest first."""
        counts: Counter[str] = Counter()
        ticks: Counter[str] = Counter()
        for lane in self.lanes:
            for total in lane.totals():
                counts[total.name] += total.count
                ticks[total.name] += total.ticks
        return [(name, counts[name], spent) for name, spent in ticks.most_common() if counts[name]]

    def stragglers(self) -> list[Lane]:
        """For each launch that has one, the lane that the others wait for."""
        return [each.slowest for each in self.blames if each.slowest]

    def singled_out(self) -> set[Lane]:
        """The lanes that are waited for, or that broke off."""
        return {*self.stragglers(), *(ending.lane for ending in self.endings)}

    def other_processes(self) -> list[Process]:
        """Those that are not lanes. Beside ranks, idle shells and launchers are left out."""
        ranks = {(lane.record.node, lane.record.pid) for lane in self.lanes}
        least = max(0.5, self.length / TICKS / 10) if ranks else 0
        return [
            process
            for process in self.processes
            if (process.record.node, process.record.pid) not in ranks
            and process.record.cpu >= least
            and process.samples
        ]

    def process_lanes(self) -> list[Process]:
        """The heaviest of the other processes, few enough for each to have a label."""
        heaviest = usage.heaviest(self.other_processes(), _MOST_PROCESS_LANES)
        return sorted(heaviest, key=lambda process: (process.start, process.record.pid))


def analyse(trace: Trace, near_phases: Sequence[Span] = ()) -> Replay:
    """`near_phases` are the send and the fetch, already moved onto the far end's clock."""
    overview = trace.overview
    Id.parse(overview.job)  # it will be part of a file's name
    phases = [span for span in (*overview.spans, *near_phases) if not span.step]
    steps = [span for span in overview.spans if span.step]
    run = next((span for span in phases if span.name == "run"), None)
    origin = round((run.began if run else overview.submitted) * TICKS)
    length = round(run.ended * TICKS) - origin if run else 0

    found = lanes.unpack(trace.lanes, origin)
    traffic = matching.match(found)
    corrections = clocks.align(found, traffic)
    for lane in found:
        _close(lane, overview, origin, length)
    waits.find_waits(found, traffic)
    broke_off = endings.find_endings(found)
    broken = {ending.lane.launch for ending in broke_off}  # what held these up is not slowness
    blames = blame.find_blame([lane for lane in found if lane.launch not in broken])
    processes = [
        usage.unpack(record, origin, corrections.get(record.node, Correction()))
        for record in sorted(trace.processes, key=lambda record: (record.began, record.pid))
    ]
    combined = usage.combine(processes)
    if run and processes:
        phases[phases.index(run)] = _with_samples(run, processes, combined)
    return Replay(
        overview,
        sorted(phases, key=lambda span: span.began),
        steps,
        origin,
        max([length, *(lane.end for lane in found)]),
        *(found, traffic, blames, broke_off, corrections, processes, combined),
    )


def _close(lane: Lane, overview: Overview, origin: int, length: int) -> None:
    """A rank cannot outlive the steps that were running when it began, and shares their fate."""

    def ticks(seconds: float) -> int:
        return round(seconds * TICKS) - origin

    began = (origin + lane.start) / TICKS
    steps = [it for it in overview.spans if it.step and it.began <= began <= it.ended]
    latest = max((ticks(step.ended) for step in steps), default=length)
    lanes.close(lane, latest, final=overview.final)
    lane.pauses = [(ticks(since), ticks(until)) for since, until in overview.pauses]
    lane.failure = steps[0].failure if len(steps) == 1 else ""
    stopped = any(step.failure.startswith(_STOPS) for step in steps)
    if not overview.reason:  # release 1.0 kept no reasons
        stopped |= overview.state in ("timeout", "cancelled")
    lane.stopped = stopped and lane.end > latest - _STOPPING


def _with_samples(run: Span, processes: list[Process], combined: list[Sample]) -> Span:
    """The runner's own figures miss other nodes, and samples miss the briefest processes."""
    cpu = max(run.cpu or 0, sum(process.record.cpu for process in processes))
    peaks = [*(process.record.memory for process in processes), *(each.memory for each in combined)]
    return replace(run, cpu=cpu, memory=max([run.memory or 0, *peaks]))
