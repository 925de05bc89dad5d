"""The replay for a terminal: the findings, the phases, and a small timeline."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from rvce.core.model.trace import TICKS, Span
from rvce.core.text import printable, size_text
from rvce.replay.analysis import Replay
from rvce.replay.findings import fate, findings, seconds_text
from rvce.replay.lanes import Lane
from rvce.replay.usage import Process, heaviest

_COMPUTE, _COMMUNICATE, _WAIT, _OTHER = "#=.-"
_MOST_ROWS, _MOST_PROCESSES = 32, 8


def render(replay: Replay, width: int = 80) -> str:
    overview = replay.overview
    attempt = f", attempt {overview.attempt}" if overview.attempt > 1 else ""
    reason = f": {overview.reason}" if overview.reason else ""
    blocks = [
        [f"job {overview.job} ({overview.name}){attempt}: {overview.state}{reason}"],
        [finding.text for finding in findings(replay)],
        list(_phases(replay)),
        list(_heaviest(replay)),
        list(_timeline(replay, width)),
    ]
    return "\n".join("".join(f"{printable(line)}\n" for line in block) for block in blocks if block)


def _phases(replay: Replay) -> Iterator[str]:
    rows = [("phase", "time", "CPU time", "peak memory", "")]
    for phase in replay.phases:
        rows.append(_row(phase.name, phase))
        if phase.name == "run" and len(replay.steps) > 1:
            rows += [_row(f"  {step.name}", step) for step in replay.steps[:_MOST_ROWS]]
    longest = max(len(row[0]) for row in rows)
    for name, time, cpu, memory, failure in rows:
        yield f"{name:{longest}}  {time:>8}  {cpu:>8}  {memory:>11}  {failure}".rstrip()


def _row(name: str, span: Span) -> tuple[str, str, str, str, str]:
    cpu = "" if span.cpu is None else seconds_text(span.cpu)
    memory = size_text(span.memory) if span.memory else ""
    failure = span.failure if span.step else ""  # the heading has the build's
    return name, seconds_text(max(0, span.ended - span.began)), cpu, memory, failure


def _heaviest(replay: Replay) -> Iterator[str]:
    rows = [("pid", "peak memory", "CPU time", "read", "written", "command")]
    for process in heaviest(replay.processes, _MOST_PROCESSES):
        it = process.record
        moved = size_text(it.read), size_text(it.written)
        cpu = seconds_text(it.cpu) if it.cpu else "0"
        rows.append((str(it.pid), size_text(it.memory), cpu, *moved, process.command))
    for pid, memory, cpu, read, written, command in rows if replay.processes else ():
        yield f"{pid:>7}  {memory:>11}  {cpu:>8}  {read:>10}  {written:>10}  {command}"
    if (lighter := len(replay.processes) - _MOST_PROCESSES) > 0:
        yield f"and {lighter:,} more"


def _timeline(replay: Replay, width: int) -> Iterator[str]:
    rows: list[Lane | Process] = [*replay.lanes, *replay.process_lanes()]
    if not rows or replay.length <= 0:
        return
    named = replay.singled_out()
    kept = set(sorted(rows, key=lambda row: row not in named)[:_MOST_ROWS])
    shown = [row for row in rows if row in kept]
    margin = min(24, max(len(row.label) for row in shown))
    cells = max(20, width - margin - 13)
    edges = [replay.length * cell // cells for cell in range(cells + 1)]
    yield f"{'':{margin}} 0{seconds_text(replay.length / TICKS):>{cells + 1}}"
    for row in shown:
        if isinstance(row, Process):
            yield f"{row.label[:margin]:{margin}} |{''.join(_process_cells(row, edges))}|"
        else:
            spent = row.split()
            share = f"{spent.wait / max(1, sum(spent)):4.0%} wait {fate(row)}".rstrip()
            yield f"{row.label[:margin]:{margin}} |{''.join(_lane_cells(row, edges))}| {share}"
    if more := len(replay.lanes) + len(replay.other_processes()) - len(shown):
        yield f"and {more:,} more"
    other = f"  {_OTHER} start-up, shut-down or no detail" if replay.lanes else ""
    yield f"{_COMPUTE} compute  {_COMMUNICATE} communicate  {_WAIT} wait{other}"


def _lane_cells(lane: Lane, edges: list[int]) -> Iterator[str]:
    """Each cell shows what took most of its time."""
    for left, right in pairwise(edges):
        left, right = max(left, lane.start), min(right, lane.end)
        if left >= right or left >= lane.done or right <= lane.ready:
            yield " " if left >= right else _OTHER
            continue
        inside = waiting = 0
        for call in range(bisect_left(lane.ended, left), bisect_left(lane.began, right)):
            began = max(left, lane.began[call])
            inside += min(right, lane.ended[call]) - began
            waiting += max(0, min(right, lane.began[call] + lane.waited[call]) - began)
        yield max(
            (right - left - inside, _COMPUTE), (inside - waiting, _COMMUNICATE), (waiting, _WAIT)
        )[1]


def _process_cells(process: Process, edges: list[int]) -> Iterator[str]:
    times = [sample.until for sample in process.samples]
    for left, right in pairwise(edges):
        if right <= process.start or left >= times[-1]:
            yield " "
        else:
            sample = process.samples[min(len(times) - 1, bisect_left(times, (left + right) // 2))]
            yield _COMPUTE if sample.cpus >= 0.5 else _WAIT
