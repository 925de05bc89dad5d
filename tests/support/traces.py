"""Traces written by hand, for what no real run on one machine shows: skewed clocks, exact times."""

import struct

from rvce.core.model import trace
from rvce.core.model.trace import TICKS, CallTotal, Kind, LaneRecord, Overview, Role, Span, Trace

EPOCH = 1_800_000_000
MS = TICKS // 1000
_KINDS = {"MPI_Send": Kind.TRANSFER, "MPI_Recv": Kind.WAITING, "MPI_Barrier": Kind.COLLECTIVE}
_ROLES = {"MPI_Send": Role.SENT, "MPI_Recv": Role.RECEIVED, "MPI_Barrier": Role.JOINED}


def lane(rank, size, calls, node="n1", clock=lambda ms: ms, **fields):
    """`calls` are (name, began, ended, peer, bytes), in true milliseconds that `clock` distorts."""
    start = last = round(clock(0) * MS)
    rows, sent = b"", {}
    for name, began, ended, peer, length in calls:
        began, ended = round(clock(began) * MS), round(clock(ended) * MS)
        event = (began - last, ended - began, length, peer, 0, 1, 0, _ROLES[name])
        rows += struct.pack("=3q2iIH2B", *event, list(_KINDS).index(name) + 1)
        last = ended
        if name == "MPI_Send":
            sent.setdefault(peer, []).append(length)
    planes, blob = trace.to_planes(rows, trace.EVENT)
    totals = []
    for name, kind in _KINDS.items():
        times = [ended - began for called, began, ended, *_ in calls if called == name]
        totals.append(CallTotal(name, kind, len(times), round(sum(times) * MS)))
    return LaneRecord(
        *("mpi", rank, size, "1.1", node, "solver", 100 + rank, EPOCH * TICKS + start),
        **{"ended": EPOCH * TICKS + last} | fields,
        calls=tuple(totals),
        sent=tuple((peer, len(sizes), sum(sizes)) for peer, sizes in sent.items()),
        planes=planes,
        blob=blob,
    )


def job(lanes, milliseconds, name="solver", processes=(), **fields):
    run = Span("run", EPOCH, EPOCH + milliseconds / 1000)
    spans = (Span("queue", EPOCH - 1, EPOCH), run, Span("run", run.began, run.ended, step=True))
    overview = Overview("7", name, "success", EPOCH - 1, spans=spans, kinds=("mpi",), **fields)
    return Trace(overview, lanes, processes)


def ping_pong(rounds, period=10, **far):
    """Rank 0 computes for half of each period, then asks rank 1, which answers at once."""
    asks, answers = [], []
    for at in range(0, rounds * period, period):
        sent = at + period / 2
        asks += [("MPI_Send", sent, sent + 0.1, 1, 1024), ("MPI_Recv", sent + 0.1, sent + 2, 1, 8)]
        answers += [("MPI_Recv", at, sent + 1, 0, 1024), ("MPI_Send", sent + 1, sent + 1.1, 0, 8)]
    return [lane(0, 2, asks), lane(1, 2, answers, **far)]
