"""A launcher acts on an admin's order. An order can control a job, and never run anything in it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rvce.core.errors import NotAllowedError, RvceError
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import records
from rvce_server.backends.builtin.backend import Builtin
from rvce_server.backends.builtin.scheduler.protocol import Answer, Order
from rvce_server.jobs.manage import control
from rvce_server.jobs.service import Jobs
from rvce_server.store.events import Controlled

# Listed, so that a new verb is only the owner's until it is added here.
_ALLOWED = {
    *(JobVerb.CANCEL, JobVerb.HOLD, JobVerb.RELEASE, JobVerb.START, JobVerb.PAUSE),
    *(JobVerb.UNPAUSE, JobVerb.SIGNAL, JobVerb.CHECKPOINT, JobVerb.ALTER, JobVerb.NOTE),
}


def obey(order: Order, home: Path) -> Answer:
    try:
        asked = records.loads(Controlled, order.control.encode())
        if asked.verb not in _ALLOWED:
            raise NotAllowedError(f"only its owner can {asked.verb} a job")
        if asked.alteration and asked.alteration.snapshot:
            raise NotAllowedError("only its owner can give a job a snapshot")
        named = asked.actor not in ("", order.actor)
        request = Controlled(verb=asked.verb, token=asked.token, reason=asked.reason)
        request = replace(request, text=asked.text, alteration=asked.alteration)
        request = replace(request, actor=f"{asked.actor} ({order.actor})" if named else order.actor)
        jobs = Jobs(home)
        backend = jobs.backend("builtin")
        assert isinstance(backend, Builtin)
        backend.under_orders = True
        job = jobs.open(order.id)
        if job.spec.backend != "builtin" or not job.submission.by.is_here:
            raise NotAllowedError(f"job {order.id} is not in this machine's queue")
        return Answer(control.apply(jobs, order.id, request).text, ticket=order.ticket)
    except RvceError as error:
        return Answer(str(error), error.kind, order.ticket)
    except OSError as error:
        return Answer(f"its owner's files: {error.strerror}", RvceError.kind, order.ticket)
