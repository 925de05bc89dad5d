"""CPU, memory and I/O over time, from the samples. Times are ticks after the run began."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from rvce.core.model import trace
from rvce.core.model.trace import TICKS, ProcessRecord
from rvce.replay.clocks import Correction


class Sample(NamedTuple):
    """What was used from the sample before until this one."""

    until: int
    cpus: float
    memory: int
    io: float  # bytes a second, read and written


@dataclass(frozen=True)
class Process:
    record: ProcessRecord
    start: int
    samples: list[Sample]

    @property
    def label(self) -> str:
        return f"{self.record.name} {self.record.pid}"


_SHORTEST = 50  # milliseconds; CPU time is counted in tens, so a briefer sample would be noise


def unpack(record: ProcessRecord, origin: int, correction: Correction) -> Process:
    columns = trace.from_planes(record.planes, record.blob, trace.SAMPLE)
    start = moment = round(record.began * 1000) * TICKS // 1000 - origin
    samples = []
    changes = zip(columns["at"], columns["cpu"], columns["read"], columns["written"], strict=True)
    for (span, cpu, read, written), memory in zip(
        changes, accumulate(columns["memory"]), strict=True
    ):
        moment += max(0, span) * TICKS // 1000
        span = max(span, _SHORTEST)
        io = (read + written) * 1024_000 / span
        samples.append(Sample(correction.apply(moment), cpu / span, memory << 10, io))
    return Process(record, correction.apply(start), samples)


def combine(processes: Sequence[Process]) -> list[Sample]:
    """The whole job's CPUs and I/O, and its fullest node's memory, as that is asked for by node."""
    changes: dict[int, list[tuple[str, float, int, float]]] = defaultdict(list)
    for process in processes:
        node, since = process.record.node, process.start
        for until, cpus, memory, io in process.samples:
            changes[since].append((node, cpus, memory, io))
            changes[until].append((node, -cpus, -memory, -io))
            since = until
    combined = []
    all_cpus = all_io = 0.0
    on_node: dict[str, int] = defaultdict(int)
    for moment in sorted(changes):
        fullest = max(on_node.values(), default=0)
        combined.append(Sample(moment, max(0, all_cpus), fullest, max(0, all_io)))
        for node, cpus, memory, io in changes[moment]:
            all_cpus, all_io = all_cpus + cpus, all_io + io
            on_node[node] += memory
    return combined
