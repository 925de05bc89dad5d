"""The routes for hosts, queues, figures and health."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from starlette.responses import PlainTextResponse

from rvce.client import views
from rvce.client.remote import reports
from rvce.client.remote.queues import QueueClient
from rvce.core.model.ids import is_own_job
from rvce.core.model.status import State
from rvce.core.model.verbs import QueueVerb
from rvce.web.mirror import Mirror
from rvce.web.replies import Json
from rvce.web.schemas import Actor, Service, Why
from rvce.web.service import PATIENCE

router = APIRouter(tags=["machines"])
public = APIRouter(tags=["machines"])


@public.get("/health")
async def get_health(service: Service) -> Json:
    """It needs no token, and costs the link nothing. `link` is connecting, up or down."""
    return Json({"status": "ok", "link": service.mirror.link})


@router.get("/hosts")
def list_hosts(service: Service) -> Json:
    """As `rvce hosts --json` gives them."""
    with service.session() as session:
        return Json([views.host(host) for host in QueueClient(session).hosts()])


@router.get("/queues")
def list_queues(service: Service) -> Json:
    """As `rvce queue list --json` gives them."""
    with service.session() as session:
        return Json([views.queue(queue) for queue in QueueClient(session).queues()])


@router.post("/queues/{name}/{verb}")
def switch_queue(
    name: str,
    verb: Literal["start", "stop", "enable", "disable"],
    service: Service,
    actor: Actor,
    body: Why | None = None,
) -> Json:
    """A stopped queue starts no jobs, and a disabled one accepts none."""
    with service.session() as session:
        reason = body.reason if body else ""
        queue = QueueClient(session, actor).switch(QueueVerb(verb), name, reason)
    return Json(views.queue(queue))


@router.get("/metrics/summary")
def get_summary(
    service: Service,
    by: Literal["day", "week"] = "day",
    days: Annotated[int, Query(ge=1, le=3660)] = 14,
) -> Json:
    """As `rvce report --json` gives it, with a count of the unfinished jobs by state."""
    with service.session() as session:
        report = reports.report(session, by, days * 86400)
    service.mirror.settled.wait(PATIENCE)
    counts = _by_state(service.mirror)
    unfinished = {state.value: counts[state] for state in State if not state.final}
    return Json(views.report(report) | {"unfinished": unfinished})


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(service: Service) -> PlainTextResponse:
    """For Prometheus. It is read from the last known state, and costs the link nothing."""
    service.mirror.settled.wait(PATIENCE)
    text = "".join(f"{line}\n" for line in _exposition(service.mirror))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _by_state(mirror: Mirror) -> Counter[State]:
    return Counter(job.state for job in mirror.state.jobs.values() if is_own_job(job.id))


def _exposition(mirror: Mirror) -> Iterator[str]:
    hosts, queues, counts = mirror.state.hosts, mirror.state.queues, _by_state(mirror)
    yield from _gauge("link_up", "Whether the far end answers.", "", [("", mirror.link == "up")])
    yield from _gauge("state_age_seconds", "The age of these figures.", "", [("", mirror.age)])
    states = [(state.value, counts[state]) for state in State]
    yield from _gauge("jobs", "Unfinished jobs, and the latest finished ones.", "state", states)
    for name, meaning, values in (
        ("running", "Jobs and tasks that run.", [(q.name, q.running) for q in queues]),
        ("waiting", "Jobs and tasks that wait.", [(q.name, q.waiting) for q in queues]),
        ("started", "Whether it starts jobs.", [(q.name, q.settings.started) for q in queues]),
        ("enabled", "Whether it accepts jobs.", [(q.name, q.settings.enabled) for q in queues]),
    ):
        yield from _gauge(f"queue_{name}", meaning, "queue", values)
    for name, meaning, readings in (
        ("up", "Whether it is not down.", [(h.name, h.state != "down") for h in hosts]),
        ("cpus", "CPUs that jobs may have.", [(h.name, h.has.cpus) for h in hosts]),
        ("cpus_used", "CPUs that jobs hold.", [(h.name, h.used.cpus) for h in hosts]),
        ("memory_bytes", "Memory that jobs may have.", [(h.name, h.has.memory) for h in hosts]),
        ("memory_used_bytes", "Memory that jobs hold.", [(h.name, h.used.memory) for h in hosts]),
        ("load", "The load average.", [(h.name, h.load) for h in hosts]),
    ):
        yield from _gauge(f"host_{name}", meaning, "host", readings)


def _gauge(
    name: str, meaning: str, label: str, samples: Iterable[tuple[str, float | None]]
) -> Iterator[str]:
    yield f"# HELP rvce_{name} {meaning}"
    yield f"# TYPE rvce_{name} gauge"
    for which, value in samples:
        quoted = which.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        labels = f'{{{label}="{quoted}"}}' if label else ""
        if value is not None:
            yield f"rvce_{name}{labels} {value:.15g}"
