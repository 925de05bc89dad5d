"""MPI programs in simulated time, recorded as the tracer would. The truth about them is known.

A program is a generator. It yields to let the other ranks catch up, or yields a condition to block.
"""

import struct
from collections import Counter, defaultdict

from rvce.core.model import trace
from rvce.core.model.trace import TICKS, CallTotal, Kind, LaneRecord, Role
from tests.support.traces import EPOCH, MS, job

LATENCY = MS // 200
_NOT_IN_RELEASE_1 = {Role.PROBED, Role.STARTED, Role.COMPLETED}
_TRANSFERS = {"Init", "Send", "Ssend", "Isend", "Issend", "Irecv", "Iallreduce"}
_COLLECTIVES = {"Finalize", "Allreduce", "Bcast", "Reduce"}


class Rank:
    def __init__(self, world, id, pace, random):
        self.world, self.id, self.size = world, id, len(world.paces)
        self.next, self.before = (id + 1) % self.size, (id - 1) % self.size
        self._pace, self._random = pace, random
        self.clock, self.calls, self._events = 0, [], 0
        self._joined = Counter()

    def work(self, units=1):
        yield from self.sleep(units * self._pace * self._random.uniform(0.95, 1.05))

    def sleep(self, milliseconds):
        self.clock += round(milliseconds * MS)
        yield

    def call(self, name, notes=lambda: (), until=None):
        """Each note is a role, a peer, a context and the event that made its request."""
        began, first = self.clock, self._events
        yield until
        self.clock += LATENCY
        events = list(notes()) or [(Role.PLAIN, 0, 0, None)]
        events = [(*it, 0 if at is None else first + n - at) for n, (*it, at) in enumerate(events)]
        self.calls.append((name, began, self.clock, events))
        self._events += len(events)
        yield
        return first

    def send(self, to, name="Send"):
        """Gives its event, and the condition that it has been received."""
        message = [self.id]
        self.world.mail[to].append(message)

        def received():
            return not any(each is message for each in self.world.mail[to])

        until = received if name == "Ssend" else None
        return (yield from self.call(name, lambda: [(Role.SENT, to, 1, None)], until)), received

    def has_mail(self, source=None):
        return lambda: next((m for m in self.world.mail[self.id] if source in (None, *m)), None)

    def take(self, source, posted=None):
        message = self.has_mail(source)()
        self.world.mail[self.id].remove(message)
        (self.source,) = message
        return Role.RECEIVED, self.source, 1, posted

    def receive(self, source=None):
        yield from self.call("Recv", lambda: [self.take(source)], self.has_mail(source))

    def poll(self, name, ready, pause):
        """Until it is ready. With no pause the loop is one event, as the tracer makes it."""
        while not ready():
            yield from self.call(name, lambda: [(Role.POLLED, 0, 0, None)], not pause and ready)
            yield from self.sleep(pause)

    def arrive(self, context=1):
        """Gives the ranks that have reached this collective, which grows as more do."""
        self._joined[context] += 1
        arrived = self.world.arrived[context, self._joined[context]]
        arrived.add(self.id)
        return arrived

    def collective(self, name, needs=None, context=1):
        arrived, needs = self.arrive(context), set(range(self.size) if needs is None else needs)
        notes = [(Role.JOINED, 0, context, None)]
        yield from self.call(name, lambda: notes, lambda: needs <= arrived)

    def live(self, program, laps):
        yield from self.call("Init")
        yield from program(self, laps)
        yield from self.collective("Finalize", context=0)

    def record(self, cut, old):
        names = list(dict.fromkeys(name for name, *_ in self.calls))
        rows, last, counts, ticks = [], 0, Counter(), Counter()
        cut *= self.clock * self._random.uniform(0.8, 1.2)
        for name, began, ended, events in self.calls:
            counts[name] += 1
            ticks[name] += ended - began
            if cut and ended > cut:
                continue
            for n, (role, peer, context, age) in enumerate(events):
                times = (0, 0) if n else (began - last, ended - began)
                role = Role.PLAIN if old and role in _NOT_IN_RELEASE_1 else role
                call = 0 if n else names.index(name) + 1
                rows.append(struct.pack("=3q2iIH2B", *times, 8, peer, 0, context, age, role, call))
            last = ended
        planes, blob = trace.to_planes(b"".join(rows), trace.EVENT)
        start = EPOCH * TICKS
        return LaneRecord(
            *("mpi", self.id, self.size, "1.1", "n1", "solver", 100 + self.id, start),
            ended=start + self.clock,
            cut_at=start + last if last < self.clock else 0,
            calls=tuple(CallTotal(f"MPI_{it}", _kind(it), counts[it], ticks[it]) for it in names),
            planes=planes,
            blob=blob,
        )


def _kind(name):
    if name in _TRANSFERS:
        return Kind.TRANSFER
    return Kind.COLLECTIVE if name in _COLLECTIVES else Kind.WAITING


class World:
    """`paces` are the milliseconds that a unit of work takes each rank."""

    def __init__(self, paces, random):
        self.paces, self.mail, self.arrived = paces, defaultdict(list), defaultdict(set)
        self.ranks = [Rank(self, id, pace, random) for id, pace in enumerate(paces)]
        self.stopping = set()

    def run(self, program, laps):
        lives = {rank: rank.live(program, laps) for rank in self.ranks}
        blocked, now = {}, 0
        while lives:
            for rank in [rank for rank, until in blocked.items() if until()]:
                rank.clock = max(rank.clock, now)
                del blocked[rank]
            rank = min((it for it in lives if it not in blocked), key=lambda it: it.clock)
            now = rank.clock
            try:
                if until := next(lives[rank]):
                    blocked[rank] = until
            except StopIteration:
                del lives[rank]

    def trace(self, cut=0.0, old=False):
        """The detail ends near the share `cut` of the run. An `old` one is as release 1.0's."""
        length = max(rank.clock for rank in self.ranks) / MS
        return job([rank.record(cut, old) for rank in self.ranks], length, max_size=1 << 20)
