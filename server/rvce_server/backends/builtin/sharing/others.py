"""Other users' jobs, as far as the shared scheduler knows them."""

from __future__ import annotations

import socket
from collections import Counter
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import NotFoundError
from rvce.core.model.ids import job_of
from rvce.core.model.status import JobStatus, State
from rvce.core.secrets import mask_text
from rvce.core.storage import records
from rvce_server.backends.builtin.scheduler import daemon
from rvce_server.backends.builtin.scheduler.model import Grant, Request
from rvce_server.backends.builtin.scheduler.protocol import Answer, Ask, Order, View
from rvce_server.store.events import Controlled


def statuses(home: Path) -> list[JobStatus]:
    """Other users' unfinished jobs, whose ids have the form `ann/12`."""
    if not (daemon.shared_socket() and (line := daemon.connect(home))):
        return []
    view = line.call(Ask(everything=True), View)
    jobs: dict[str, tuple[list[Grant], list[Request]]] = {}
    for grant in view.running:
        jobs.setdefault(job_of(grant.id), ([], []))[0].append(grant)
    for request in view.waiting:
        jobs.setdefault(job_of(request.id), ([], []))[1].append(request)
    found = [
        _status(id, *both, view) for id, both in jobs.items() if not id.startswith(view.prefix)
    ]
    return sorted(found, key=lambda status: status.submitted or 0)


def _status(id: str, running: list[Grant], waiting: list[Request], view: View) -> JobStatus:
    counts = Counter({State.RUNNING: len(running)})
    for request in waiting:
        counts[State.HELD if request.held else State.QUEUED] += len(request.tasks) or 1
    terms = running[0].request if running else waiting[0]
    status = JobStatus(
        id,
        next(state for state in (State.RUNNING, State.QUEUED, State.HELD) if counts[state]),
        mask_text(view.why.get(waiting[0].id, "")) if waiting else "",
        name=terms.name,
        queue=terms.queue,
        priority=terms.priority,
        project=terms.project or None,
        user=terms.user,
        host=socket.gethostname() if running else None,
        submitted=terms.submitted,
        started=min((grant.started for grant in running), default=None),
    )
    is_array = any(unit.id != id for unit in running) or any(r.tasks or r.id != id for r in waiting)
    tally = {state.value: count for state, count in counts.items() if count}
    return replace(status, counts=tally) if is_array else status


def control(home: Path, id: str, request: Controlled) -> str:
    """Have the job's own launcher act, if the scheduler finds that the caller is an admin."""
    if not (daemon.shared_socket() and (line := daemon.connect(home))):
        raise NotFoundError(f"there is no job {id}: no shared scheduler runs on this machine")
    return line.call(Order(id, records.dumps(request).decode()), Answer).text
