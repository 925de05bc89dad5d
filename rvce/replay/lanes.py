"""The calls of each rank or task, unpacked into columns. Times are ticks after the run began."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress
from operator import add, sub
from typing import NamedTuple

from rvce.core.errors import FormatError
from rvce.core.model import trace
from rvce.core.model.trace import CallTotal, LaneRecord, Role

_MESSAGES = {Role.SENT.value, Role.RECEIVED.value}
_SHUT_DOWN = {"MPI_Finalize", "pvm_exit"}


class Cargo(NamedTuple):
    """For each call: its bytes, how many messages they were, and the last one's peer and tag."""

    sizes: list[int]
    messages: list[int]
    peers: list[int]
    tags: list[int]


class Split(NamedTuple):
    """Ticks spent in each way."""

    compute: int
    communicate: int
    wait: int


class PollingLoop(NamedTuple):
    """Vain polls from the call `first` to the one that succeeded, which waited `until` then."""

    first: int
    last: int
    until: int


@dataclass(eq=False, repr=False)
class Lane:
    """One rank's calls.

    `began`, `ended`, `call`, `waited` and `waited_for` have an item for each call.
    """

    record: LaneRecord
    launch: int  # lanes of one launch can exchange messages
    label: str
    events: dict[str, array[int]]
    call_of_event: list[int]
    began: list[int]
    ended: list[int]
    call: list[int]  # an index into the record's calls
    start: int
    end: int
    waited: list[int] = field(default_factory=list)  # a call waits first, and then communicates
    waited_for: list[Lane | None] = field(default_factory=list)
    loops: list[PollingLoop] = field(default_factory=list)
    last_call: int = 0  # when it entered a call that never returned, or else left its last
    vanished: bool = False  # it left no record of its end, so `end` is the latest that it can be
    alive_until: int = 0  # the latest that it is known to have lived
    failure: str = ""  # why its step did not succeed
    stopped: bool = False  # a limit or a cancel may be what ended it
    pauses: Sequence[tuple[int, int]] = ()  # of the whole job

    def total(self, index: int) -> CallTotal:
        return self.record.calls[self.call[index]]

    def cargo(self) -> Cargo:
        cargo = Cargo(*([0] * len(self.call) for _ in Cargo._fields))
        sizes, messages, peers, tags = cargo
        columns = (self.events[name] for name in ("role", "bytes", "peer", "tag"))
        for call, role, size, peer, tag in zip(self.call_of_event, *columns, strict=True):
            sizes[call] += size
            if role in _MESSAGES:
                messages[call] += 1
                peers[call], tags[call] = peer, tag
        return cargo

    def paused(self, since: int, until: int) -> int:
        """For how much of that time the job was paused."""
        return sum(max(0, min(until, ended) - max(since, began)) for began, ended in self.pauses)

    def in_a_call(self, moment: int) -> bool:
        call = bisect_right(self.began, moment) - 1
        return call >= 0 and moment < self.ended[call]

    def split(self) -> Split:
        """Between the library's start-up and its shut-down, for as long as there is detail."""
        overheads = (
            self.ready - self.start + max(0, self.ended[-1] - self.done if self.ended else 0)
        )
        inside, wait = sum(self.ended) - sum(self.began) - overheads, sum(self.waited)
        return Split(self.done - self.ready - inside, inside - wait, wait)

    def totals(self) -> list[CallTotal]:
        """By call, whatever the size cap, and with the call that never returned."""
        totals = list(self.record.calls)
        if self.stuck:
            old = totals[self.record.inside - 1]
            ticks = old.ticks + self.end - self.last_call
            totals[self.record.inside - 1] = CallTotal(old.name, old.kind, old.count + 1, ticks)
        return totals

    def ticks_past_detail(self) -> int:
        """The time in calls after the size cap, any of which may have been waiting."""
        if not self.record.cut_at:
            return 0
        return max(0, sum(it.ticks for it in self.totals()) - sum(self.ended) + sum(self.began))

    @property
    def stuck(self) -> bool:
        return bool(self.record.inside)

    @property
    def shows_stuck_call(self) -> bool:
        """Whether the last call of its detail is one that never returned."""
        return self.stuck and not self.record.cut_at

    @property
    def stuck_in(self) -> str:
        """The call that it never returned from, if any."""
        return self.record.calls[self.record.inside - 1].name if self.stuck else ""

    @property
    def threaded(self) -> bool:
        """Whether several threads made calls, so that one's may hide another's."""
        return self.record.threads > 1

    @property
    def cut_off(self) -> bool:
        """Whether it was seen to go with no exit and no fault, as at a kill or an `_exit`."""
        record = self.record
        return bool(record.gone_at) and not (record.ended or record.signal or self.finished)

    @property
    def waits_at_the_end(self) -> bool:
        polled = not self.record.cut_at and Role.POLLED in self.events["role"][-1:]
        return self.stuck_in not in ("", "MPI_Abort") or self.record.polling or polled

    @property
    def finished(self) -> bool:
        """Whether it shut the library down, and no signal ended it after that."""
        closed = any(it.name in _SHUT_DOWN and it.count for it in self.record.calls)
        return closed and bool(self.record.ended or not self.record.signal)

    @property
    def ready(self) -> int:
        """When its own work began, after the library's start-up."""
        starts_up = self.call and self.total(0).name.startswith("MPI_Init")
        return self.ended[0] if starts_up else self.start

    @property
    def done(self) -> int:
        """When its own work, or the detail of it, ended. Waiting for the others is part of it."""
        shuts_down = self.call and self.total(-1).name == "MPI_Finalize"
        return self.began[-1] + self.waited[-1] if shuts_down else self.detail_end

    @property
    def detail_end(self) -> int:
        if not self.record.cut_at and (self.stuck or not self.vanished):
            return self.end
        return self.ended[-1] if self.ended else self.start


def unpack(records: Sequence[LaneRecord], origin: int) -> list[Lane]:
    """In the order that they are shown: by launch, then by rank."""
    seen: Counter[object] = Counter()
    launches: dict[object, int] = {}
    numbered = []
    for record in sorted(records, key=lambda record: record.began):
        # A step may launch alike many times, so each rank's nth life belongs to the nth launch.
        alike = (record.model, record.launch, record.size)
        seen[alike, record.id] += 1
        launch = launches.setdefault((alike, seen[alike, record.id]), len(launches))
        numbered.append((launch, record))
    numbered.sort(key=lambda pair: (pair[0], pair[1].id))
    return [_lane(record, launch, len(launches) > 1, origin) for launch, record in numbered]


def _lane(record: LaneRecord, launch: int, several: bool, origin: int) -> Lane:
    label = f"rank {record.id}" if record.model == "mpi" else f"{record.program} t{record.id:x}"
    events = trace.from_planes(record.planes, record.blob, trace.EVENT)
    calls, start = events["call"], record.began - origin
    if max(record.inside, max(calls, default=0)) > len(record.calls) or (calls and not calls[0]):
        raise FormatError(f"the trace of {label} is damaged")
    durations = list(compress(events["duration"], calls))
    ended = list(accumulate(map(add, compress(events["gap"], calls), durations), initial=start))[1:]
    return Lane(
        record,
        launch,
        f"{label} #{launch + 1}" if several else label,
        events,
        call_of_event=list(accumulate(map(bool, calls), initial=-1))[1:],
        began=list(map(sub, ended, durations)),
        ended=ended,
        call=[call - 1 for call in calls if call],
        start=start,
        end=max([(record.ended or record.signalled_at) - origin, start, *ended[-1:]]),
    )


def close(lane: Lane, latest: int, *, final: bool) -> None:
    """A lane with no end of its own lasts until `latest`, inside the call that it had entered."""
    record = lane.record
    last = lane.ended[-1] if lane.ended else lane.start
    entered = lane.start + record.inside_since - record.began
    lane.last_call = max(last, entered) if lane.stuck or record.cut_at else last
    has_end = bool(record.ended or record.signal)
    lane.vanished = final and not (has_end or record.gone_at)
    lane.end = lane.alive_until = max(lane.end, lane.last_call)
    if not has_end:
        shift = lane.start - record.began
        lane.alive_until = max(lane.end, record.alive_at + shift)
        lane.end = max(lane.end, min(latest, record.gone_at + shift) if record.gone_at else latest)
    if lane.shows_stuck_call:
        lane.began.append(lane.last_call)
        lane.ended.append(lane.end)
        lane.call.append(record.inside - 1)
