"""The replay for a terminal: the findings, the phases, and a small timeline."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from rvce.core.model.trace import TICKS, Span
from rvce.core.text import printable, size_text
from rvce.replay.analysis import Replay, split
from rvce.replay.findings import findings, seconds_text
from rvce.replay.lanes import Lane
from rvce.replay.usage import Process

_COMPUTE, _COMMUNICATE, _WAIT, _OTHER = "#=.-"
_MOST_ROWS = 32


def render(replay: Replay, width: int = 80) -> str:
    overview = replay.overview
    attempt = f", attempt {overview.attempt}" if overview.attempt > 1 else ""
    blocks = [
        [f"job {overview.job} ({overview.name}){attempt}: {overview.state}"],
        [finding.text for finding in findings(replay)],
        list(_phases(replay)),
        list(_timeline(replay, width)),
    ]
    return "\n".join("".join(f"{printable(line)}\n" for line in block) for block in blocks if block)


def _phases(replay: Replay) -> Iterator[str]:
    rows = [("phase", "time", "CPU time", "peak memory")]
    for phase in replay.phases:
        rows.append(_row(phase.name, phase))
        if phase.name == "run" and len(replay.steps) > 1:
            rows += [_row(f"  {step.name}", step) for step in replay.steps[:_MOST_ROWS]]
    longest = max(len(row[0]) for row in rows)
    for name, time, cpu, memory in rows:
        yield f"{name:{longest}}  {time:>8}  {cpu:>8}  {memory:>11}".rstrip()


def _row(name: str, span: Span) -> tuple[str, str, str, str]:
    cpu = "" if span.cpu is None else seconds_text(span.cpu)
    memory = size_text(span.memory) if span.memory else ""
    return name, seconds_text(max(0, span.ended - span.began)), cpu, memory


def _timeline(replay: Replay, width: int) -> Iterator[str]:
    rows: list[Lane | Process] = [*replay.lanes, *replay.other_processes()]
    if not rows or replay.length <= 0:
        return
    shown = rows[:_MOST_ROWS]
    margin = min(24, max(len(row.label) for row in shown))
    cells = max(20, width - margin - 13)
    edges = [replay.length * cell // cells for cell in range(cells + 1)]
    yield f"{'':{margin}} 0{seconds_text(replay.length / TICKS):>{cells + 1}}"
    for row in shown:
        if isinstance(row, Process):
            yield f"{row.label[:margin]:{margin}} |{''.join(_process_cells(row, edges))}|"
        else:
            spent = split(row)
            share = f"{spent.wait / max(1, sum(spent)):4.0%} wait"
            yield f"{row.label[:margin]:{margin}} |{''.join(_lane_cells(row, edges))}| {share}"
    if len(rows) > len(shown):
        yield f"and {len(rows) - len(shown):,} more"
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
