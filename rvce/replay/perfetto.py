"""The replay as Chrome trace JSON: a process for each node, a thread for each lane.

Times are microseconds after the earliest thing in it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

from rvce.core.model.trace import TICKS
from rvce.replay.analysis import Replay
from rvce.replay.findings import fate, findings
from rvce.replay.lanes import Lane
from rvce.replay.usage import Process

_PER_MICROSECOND = TICKS / 1e6
_HAIR = 0.001  # keeps a flow's end inside its slice


def render(replay: Replay) -> str:
    events = ",\n".join(_Writer(replay).events())
    return f'{{"displayTimeUnit":"ms","traceEvents":[\n{events}\n]}}\n'


def _event(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


class _Writer:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        rows: list[Lane | Process] = [*replay.lanes, *replay.processes]
        starts = [replay.ticks(span.began) for span in replay.phases]
        self._zero = min([0, *starts, *(each.start for each in rows)])
        nodes = {each.record.node for each in rows}
        self._pids = {node: pid for pid, node in enumerate(sorted(nodes), 2)}
        self._tids = {lane: tid for tid, lane in enumerate(replay.lanes, 1)}
        self._places = {
            lane: f'"pid":{self._pids[lane.record.node]},"tid":{tid}'
            for lane, tid in self._tids.items()
        }

    def events(self) -> Iterator[str]:
        for name, pid in {f"job {self._replay.overview.job}": 1, **self._pids}.items():
            yield _event(ph="M", name="process_name", pid=pid, args={"name": name})
        yield from self._findings()
        yield from self._spans()
        for lane in self._replay.lanes:
            yield from self._calls(lane)
        yield from self._flows()
        yield from self._counters()

    def _at(self, ticks: int) -> float:
        return (ticks - self._zero) / _PER_MICROSECOND

    def _findings(self) -> Iterator[str]:
        replay, overview = self._replay, self._replay.overview
        state = ": ".join(filter(None, [overview.state, overview.reason]))
        texts = [f"job {overview.job} {state}", *(each.text for each in findings(replay))]
        for text in texts:
            yield _event(ph="i", s="p", cat="finding", name=text, pid=1, ts=self._at(replay.length))

    def _spans(self) -> Iterator[str]:
        replay = self._replay
        # Phases overlap in one round trip, and steps run side by side, so each has a thread.
        for tid, span in enumerate([*replay.phases, *replay.steps], len(replay.lanes) + 1):
            kind = "step" if span.step else "phase"
            yield _event(
                ph="M", name="thread_name", pid=1, tid=tid, args={"name": f"{kind} {span.name}"}
            )
            yield _event(
                ph="X",
                cat=kind,
                name=span.name,
                pid=1,
                tid=tid,
                ts=self._at(replay.ticks(span.began)),
                dur=round(max(0, span.ended - span.began) * 1e6, 1),
                args={"cpu_seconds": span.cpu, "peak_memory": span.memory}
                | ({"failure": span.failure} if span.failure else {}),
            )

    def _calls(self, lane: Lane) -> Iterator[str]:
        pid, tid, place = self._pids[lane.record.node], self._tids[lane], self._places[lane]
        yield _event(ph="M", name="thread_name", pid=pid, tid=tid, args={"name": lane.label})
        heads = [
            f'{{"ph":"X","cat":{json.dumps(lane.record.model)},"name":{json.dumps(total.name)},{place}'
            for total in lane.record.calls
        ]
        last = len(lane.call) - 1 if lane.shows_stuck_call else None
        for call, (size, messages, peer, tag) in enumerate(zip(*lane.cargo(), strict=True)):
            began, length = self._slice(lane, call)
            waited = lane.waited[call] / _PER_MICROSECOND
            partner = f',"peer":{peer},"tag":{tag}' if messages == 1 else ""
            if (cause := lane.waited_for[call]) and waited:
                partner += f',"waited_for":{cause.record.id}'
            if call == last:
                partner += ',"returned":false'
            yield (
                f'{heads[lane.call[call]]},"ts":{began},"dur":{length},'
                f'"args":{{"bytes":{size}{partner},"wait_us":{waited}}}}}'
            )
        if name := fate(lane):
            yield _event(ph="i", cat="end", name=name, pid=pid, tid=tid, ts=self._at(lane.end))

    def _slice(self, lane: Lane, call: int) -> tuple[float, float]:
        length = (lane.ended[call] - lane.began[call]) / _PER_MICROSECOND
        return self._at(lane.began[call]), max(length, 2 * _HAIR)

    def _flows(self) -> Iterator[str]:
        for number, message in enumerate(self._replay.traffic.messages, 1):
            left = self._at(message.sender.began[message.send])
            arrived = max(
                left, round(sum(self._slice(message.receiver, message.receive)) - _HAIR, 3)
            )
            shared = f'"cat":"message","name":"message","id":{number}'
            details = f'"args":{{"bytes":{message.size},"tag":{message.tag}}}'
            yield f'{{"ph":"s",{shared},{self._places[message.sender]},"ts":{left},{details}}}'
            yield f'{{"ph":"f","bp":"e",{shared},{self._places[message.receiver]},"ts":{arrived}}}'

    def _counters(self) -> Iterator[str]:
        for process in self._replay.processes:
            pid, since = self._pids[process.record.node], process.start
            args = {"command": process.command, "peak_memory": process.record.memory}
            yield _event(
                ph="i",
                s="p",
                cat="process",
                name=process.label,
                pid=pid,
                ts=self._at(since),
                args=args,
            )
            for until, cpus, memory, io in [*process.samples, (0, 0, 0, 0)]:
                used = {"CPUs": round(cpus, 2), "memory": memory, "I/O per second": round(io)}
                yield _event(ph="C", name=process.label, pid=pid, ts=self._at(since), args=used)
                since = until
