"""The replay as one HTML file, which loads nothing else.

Small things go in as JSON. Calls and messages go in as columns of byte planes in one compressed
blob, which the page's script unpacks straight into typed arrays.
"""

from __future__ import annotations

import base64
import html
import json
import zlib
from array import array
from collections.abc import Iterable
from importlib import resources
from operator import sub
from string import Template

from rvce.core.model import trace
from rvce.core.model.trace import Span
from rvce.core.text import printable
from rvce.replay.analysis import Replay
from rvce.replay.findings import fate, findings
from rvce.replay.lanes import Lane
from rvce.replay.matching import by_launch
from rvce.replay.usage import Process, Sample, heaviest

_SCRIPTS = ("data", "canvas", "timeline", "pointer", "cursor", "panels", "matrix", "controls")
_MOST_PROCESSES = 45
_STYLES = ("palette.css", "page.css")
_Json = dict[str, object]


def render(replay: Replay) -> str:
    columns = _Columns()
    facts = _facts(replay, columns)
    assets = resources.files(__package__) / "assets"
    overview = replay.overview
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(f"{overview.name} · job {overview.job}")),
        style="".join((assets / name).read_text("utf-8") for name in _STYLES),
        script="".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
        facts=json.dumps(facts, separators=(",", ":")).replace("<", "\\u003c"),
        columns=base64.b64encode(zlib.compress(columns.blob, 1)).decode(),
    )


class _Columns:
    def __init__(self) -> None:
        self.blob = bytearray()

    def add(self, values: Iterable[int]) -> tuple[int, int, int]:
        """Store numbers that are not negative. Gives their place, count and planes."""
        column, start = array("q", values), len(self.blob)
        planes, data = trace.to_planes(column.tobytes(), {"value": "q"})
        self.blob += data
        return start, len(column), planes


def _facts(replay: Replay, columns: _Columns) -> _Json:
    overview = replay.overview
    index = {lane: number for number, lane in enumerate(replay.lanes)}
    processes = {(p.record.node, p.record.pid): p for p in replay.processes}
    launches = by_launch(replay.lanes)
    named = replay.singled_out()
    shown = replay.process_lanes()
    return {
        **{name: getattr(overview, name) for name in ("job", "name", "state", "attempt", "final")},
        "reason": printable(overview.reason),
        "asked": {"cpus": overview.cpus, "memory": overview.memory},
        "length": replay.length,
        "findings": findings(replay),
        "phases": [_span(replay, span) for span in replay.phases],
        "steps": [_span(replay, span) for span in replay.steps],
        "lanes": [
            _lane(lane, index, launches[lane.launch], columns)
            | {"process": _process(processes.get((lane.record.node, lane.record.pid)))}
            | {"named": lane in named}
            for lane in replay.lanes
        ],
        "processes": [_process(process) for process in shown],
        "lighter": len(replay.other_processes()) - len(shown),
        "heaviest": [_totals(process) for process in heaviest(replay.processes, _MOST_PROCESSES)],
        "sampled": len(replay.processes),
        "usage": _rounded(replay.usage),
        "messages": _messages(replay, index, columns),
        "spawns": [
            (index[parent], call, index[child]) for parent, call, child in replay.traffic.spawns
        ],
        "flows": [(index[a], index[b], count, size) for a, b, count, size in replay.flows()],
        "calls": replay.call_totals(),
    }


def _span(replay: Replay, span: Span) -> _Json:
    start, end = replay.ticks(span.began), replay.ticks(max(span.began, span.ended))
    used = {"cpu": span.cpu, "memory": span.memory}
    return {"label": span.name, "start": start, "end": end, "failure": span.failure, **used}


def _lane(lane: Lane, index: dict[Lane, int], peers: dict[int, Lane], columns: _Columns) -> _Json:
    """Columns name a lane by its place plus one, so that 0 is none."""
    cargo = lane.cargo()
    numbers = {peer: index[peers[peer]] + 1 if peer in peers else 0 for peer in set(cargo.peers)}
    return {
        "label": lane.label,
        "node": lane.record.node,
        "start": lane.start,
        "ready": lane.ready,
        "done": lane.done,
        "end": lane.end,
        "detailEnd": lane.detail_end,
        "split": lane.split(),
        "cut": bool(lane.record.cut_at),
        "stuck": lane.shows_stuck_call,
        "fate": fate(lane),
        "vanished": lane.vanished,
        "names": [total.name for total in lane.record.calls],
        "gap": columns.add(map(sub, lane.began, [lane.start, *lane.ended])),
        "duration": columns.add(map(sub, lane.ended, lane.began)),
        "waited": columns.add(lane.waited),
        "call": columns.add(lane.call),
        "cause": columns.add(index[cause] + 1 if cause else 0 for cause in lane.waited_for),
        "size": columns.add(cargo.sizes),
        "messages": columns.add(cargo.messages),
        "peer": columns.add(map(numbers.__getitem__, cargo.peers)),
        "tag": columns.add(cargo.tags),
    }


def _process(process: Process | None) -> _Json | None:
    if process is None:
        return None
    return _totals(process) | {"start": process.start, "samples": _rounded(process.samples)}


def _rounded(samples: list[Sample]) -> list[tuple[int, float, int, int]]:
    return [(at, round(cpus, 2), memory, round(io)) for at, cpus, memory, io in samples]


def _totals(process: Process) -> _Json:
    names = ("pid", "node", "cpu", "memory", "read", "written")
    return {
        "label": printable(process.label),
        "command": printable(process.command),
        **{name: getattr(process.record, name) for name in names},
    }


def _messages(replay: Replay, index: dict[Lane, int], columns: _Columns) -> _Json:
    messages = sorted(replay.traffic.messages, key=lambda m: m.sender.began[m.send])
    return {
        "sender": columns.add(index[m.sender] for m in messages),
        "receiver": columns.add(index[m.receiver] for m in messages),
        "send": columns.add(m.send for m in messages),
        "receive": columns.add(m.receive for m in messages),
        "size": columns.add(m.size for m in messages),
        "tag": columns.add(m.tag for m in messages),
    }
