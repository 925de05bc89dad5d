"""CPU, memory and I/O over time, from the samples. Times are ticks after the run began."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, zip_longest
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


@dataclass(frozen=True, eq=False)
class Process:
    record: ProcessRecord
    start: int
    samples: list[Sample]

    @property
    def label(self) -> str:
        return f"{self.record.name} {self.record.pid}"

    @property
    def command(self) -> str:
        command = self.record.command
        name, earlier = self.record.name, self.record.earlier
        if _OWN_HELPER in command:
            return "rvce's own helper"
        if _STEP_SCRIPT.search(command):
            return f"{name} (a step's shell)" if name.endswith("sh") else f"{name} (starts a step)"
        if earlier and not (_OWN_HELPER in earlier or _STEP_SCRIPT.search(earlier)):
            return f"{earlier}, then {command}"
        return command or name


_SHORTEST = 50  # milliseconds; CPU time is counted in tens, so a briefer sample would be noise
_OWN_HELPER = " -I -S -X utf8 -c 'import sys;sys.path+="  # how the far end starts its modules
_STEP_SCRIPT = re.compile(r"/step-\d+\.start'?$")
_WEIGHTS: tuple[Callable[[ProcessRecord], float], ...] = (
    lambda record: record.memory,
    lambda record: record.cpu,
    lambda record: record.read + record.written,
)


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
    """The whole job's CPUs and I/O, and its fullest node's memory, as that is asked for by node.

    Shares of memory add up only within one round of a node's sampler, so rounds are kept apart.
    """
    changes: dict[int, list[tuple[float, float]]] = defaultdict(list)
    rounds: dict[str, Counter[int]] = defaultdict(Counter)
    lives: Counter[int] = Counter()  # how many began at a moment, less those that ended
    for process in processes:
        since = process.start
        for until, cpus, memory, io in process.samples:
            changes[since].append((cpus, io))
            changes[until].append((-cpus, -io))
            rounds[process.record.node][until] += memory
            since = until
        lives[process.start] += 1
        lives[since] -= 1
    nodes = [(sorted(used), used) for used in rounds.values()]
    combined = []
    all_cpus = all_io = 0.0
    living = 0
    for moment in sorted(changes):
        held = (used[at[bisect_left(at, moment)]] for at, used in nodes if moment <= at[-1])
        fullest = max(held, default=0) if living else 0
        combined.append(Sample(moment, max(0, all_cpus), fullest, max(0, all_io)))
        for cpus, io in changes[moment]:
            all_cpus, all_io = all_cpus + cpus, all_io + io
        living += lives[moment]
    return combined


def heaviest(processes: Sequence[Process], most: int) -> list[Process]:
    """The leaders in memory, CPU time and I/O, taken in turn. The largest in memory comes first."""
    rankings = (
        sorted((it for it in processes if weigh(it.record)), key=lambda it: -weigh(it.record))
        for weigh in _WEIGHTS
    )
    in_turn = filter(None, chain.from_iterable(zip_longest(*rankings)))
    chosen = list(dict.fromkeys(chain(in_turn, processes)))[:most]
    return sorted(chosen, key=lambda process: -process.record.memory)
