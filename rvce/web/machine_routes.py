"""The routes for hosts, queues, figures and health."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from starlette.responses import PlainTextResponse

from rvce.client.remote import reports
from rvce.client.remote.queues import QueueClient
from rvce.core.model.status import State
from rvce.web.mirror import Mirror
from rvce.web.replies import Json
from rvce.web.schemas import Actor, TheDesk, Why
from rvce.web.service import PATIENCE

router = APIRouter(tags=["machines"])
public = APIRouter(tags=["machines"])


@public.get("/health")
async def get_health(desk: TheDesk) -> Json:
    """It needs no token, and costs the link nothing. `link` is connecting, up or down."""
    return Json({"status": "ok", "link": desk.mirror.link})


@router.get("/hosts")
def list_hosts(desk: TheDesk) -> Json:
    """As `rvce hosts --json` gives them."""
    with desk.session() as session:
        return Json([host.to_json() for host in QueueClient(session).hosts()])


@router.get("/queues")
def list_queues(desk: TheDesk) -> Json:
    """As `rvce queue list --json` gives them."""
    with desk.session() as session:
        return Json([queue.to_json() for queue in QueueClient(session).queues()])


@router.post("/queues/{name}/{verb}")
def switch_queue(
    name: str,
    verb: Literal["start", "stop", "enable", "disable"],
    desk: TheDesk,
    actor: Actor,
    body: Why | None = None,
) -> Json:
    """A stopped queue starts no jobs, and a disabled one accepts none."""
    with desk.session() as session:
        queue = QueueClient(session, actor).switch(verb, name, body.reason if body else "")
    return Json(queue.to_json())


@router.get("/metrics/summary")
def get_summary(
    desk: TheDesk,
    by: Literal["day", "week"] = "day",
    days: Annotated[int, Query(ge=1, le=3660)] = 14,
) -> Json:
    """As `rvce report --json` gives it, with a count of the unfinished jobs by state."""
    with desk.session() as session:
        report = reports.report(session, by, days * 86400)
    desk.mirror.settled.wait(PATIENCE)
    counts = _by_state(desk.mirror)
    unfinished = {state.value: counts[state] for state in State if not state.final}
    return Json(report.to_json() | {"unfinished": unfinished})


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(desk: TheDesk) -> PlainTextResponse:
    """For Prometheus. It is read from the last known state, and costs the link nothing."""
    desk.mirror.settled.wait(PATIENCE)
    text = "".join(f"{line}\n" for line in _exposition(desk.mirror))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _by_state(mirror: Mirror) -> Counter[State]:
    return Counter(job.state for job in mirror.picture.jobs.values() if job.id.isdigit())


def _exposition(mirror: Mirror) -> Iterator[str]:
    hosts, queues, counts = mirror.picture.hosts, mirror.picture.queues, _by_state(mirror)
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
