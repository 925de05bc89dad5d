"""A trace, understood: everything that the findings and the three formats are drawn from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rvce.core.model.ids import Id
from rvce.core.model.trace import TICKS, Overview, Span, Trace
from rvce.replay import clocks, lanes, matching, usage, waits
from rvce.replay.clocks import Correction
from rvce.replay.lanes import Lane
from rvce.replay.matching import Traffic
from rvce.replay.usage import Process, Sample


class Split(NamedTuple):
    """Ticks spent in each way."""

    compute: int
    communicate: int
    wait: int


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
    blame: Counter[Lane]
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


def analyse(trace: Trace, near_phases: Sequence[Span] = ()) -> Replay:
    """`near_phases` are the send and the fetch, already moved onto the far end's clock."""
    overview = trace.overview
    Id.parse(overview.job)  # it will be part of a file's name
    phases = [span for span in (*overview.spans, *near_phases) if not span.step]
    run = next((span for span in phases if span.name == "run"), None)
    origin = round((run.began if run else overview.submitted) * TICKS)
    length = round(run.ended * TICKS) - origin if run else 0

    found = lanes.unpack(trace.lanes, origin)
    traffic = matching.match(found)
    corrections = clocks.align(found, traffic)
    for lane in found:
        lanes.close(lane, length)
    blame = waits.find_waits(found, traffic)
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
        [span for span in overview.spans if span.step],
        origin,
        max([length, *(lane.end for lane in found)]),
        *(found, traffic, blame, corrections, processes, combined),
    )


def _with_samples(run: Span, processes: list[Process], combined: list[Sample]) -> Span:
    """The runner's own figures miss other nodes, and samples miss the briefest processes."""
    cpu = max(run.cpu or 0, sum(process.record.cpu for process in processes))
    peaks = [*(process.record.memory for process in processes), *(each.memory for each in combined)]
    return replace(run, cpu=cpu, memory=max([run.memory or 0, *peaks]))


def split(lane: Lane) -> Split:
    """Between the library's start-up and its shut-down, for as long as there is detail."""
    overheads = lane.ready - lane.start + max(0, lane.ended[-1] - lane.done if lane.ended else 0)
    inside, wait = sum(lane.ended) - sum(lane.began) - overheads, sum(lane.waited)
    return Split(lane.done - lane.ready - inside, inside - wait, wait)
