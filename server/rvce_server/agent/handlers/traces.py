"""Sends a job's trace.

The last packing is kept, since a running job's trace changes, and a transfer that was cut must go
on from the same bytes.
"""

from __future__ import annotations

import hashlib

from rvce.core.log import suppressed
from rvce.core.messages.traces import TraceFollows, WantTrace
from rvce.core.storage import durable
from rvce.core.wire import resumable
from rvce_server.agent.context import Context, Handlers
from rvce_server.jobs.manage.packed_trace import pack


def _send_trace(request: WantTrace, context: Context) -> None:
    jobs = context.jobs
    kept = jobs.open(request.job).folder / "packed-trace"
    packed = b""
    if request.held.offset > 0:
        with suppressed("reading the trace that was last sent", OSError):
            packed = kept.read_bytes()
    if _digest(packed) != request.held.log:
        packed = pack(jobs, request.job)
        with suppressed("keeping a trace", OSError):  # on a full disk it can still be sent
            durable.write_file(kept, packed, flush=False)
    context.channel.send(TraceFollows(_digest(packed), len(packed)), more=True)
    context.channel.send_data(packed[resumable.resume_at(request.held, _digest(packed)) :])


def _digest(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:16]


HANDLERS: Handlers = {WantTrace: _send_trace}
