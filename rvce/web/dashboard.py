"""The dashboard's page, and the routes under `/ui` that only it uses. They are not in the API."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from rvce import replay
from rvce.client import views
from rvce.client.browse.metrics import JobMetrics
from rvce.client.observer import Observer
from rvce.client.records.names import is_id
from rvce.core.errors import LinkError, LoginError, NotFoundError, RvceError, WorkspaceBusyError
from rvce.core.messages.control import Effect, ReadLog
from rvce.core.messages.run import Rerun
from rvce.web import documents, streams
from rvce.web.progress import Observed
from rvce.web.replies import Json
from rvce.web.schemas import Actor, ControlRequest, ForwardRequest, Service
from rvce.web.service import JobService

_ASSETS = Path(__file__).with_name("assets")
_PALETTE = Path(replay.__file__).with_name("assets") / "palette.css"
# Not from the system's table, which on Windows may call a script plain text.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_MOST_IN_DETAIL = 100

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return await asset("index.html")


@router.get("/ui/assets/{name}")
async def asset(name: str) -> Response:
    for path in (_PALETTE, *_ASSETS.iterdir()):
        if path.name == name and path.suffix in _TYPES:
            return Response(path.read_bytes(), media_type=_TYPES[path.suffix])
    raise HTTPException(404)


@router.post("/ui/session")
async def sign_in(request: Request, service: Service) -> Json:
    secret = request.app.state.keyring.exchange(request.state.secret)
    place = {
        "project": service.folder.name,
        "host": service.remote.host,
        "backend": service.remote.backend,
    }
    return Json(request.state.token.to_json() | place | {"token": secret})


@router.get("/ui/changes")
async def changes(
    request: Request,
    service: Service,
    job: Annotated[list[str], Query(max_length=_MOST_IN_DETAIL)] = [],  # noqa: B006
) -> StreamingResponse:
    for id in job:
        if not is_id(id):
            raise NotFoundError(f"there is no job {id}")
    lines = streams.changes(service, job, streams.still_welcome(request))
    return StreamingResponse(lines, media_type="application/x-ndjson")


@router.get("/ui/log")
async def log(
    request: Request,
    service: Service,
    job: str,
    tail: Annotated[int, Query(ge=1, le=10**6)],
    follow: bool = False,
    build: bool = False,
    sought: str = "",
) -> StreamingResponse:
    """The last lines of a log. With `sought`, the last of those that have it, and their count."""
    grep = f"(?i){re.escape(sought)}" if sought else None
    wanted = ReadLog(job, follow=follow, tail=tail, grep=grep, build=build, may_skip=True)
    wanted = replace(wanted, count=bool(sought))
    pieces = await streams.log(service, wanted, streams.still_welcome(request))
    return StreamingResponse(streams.as_lines(pieces), media_type="application/x-ndjson")


@router.get("/ui/curves")
def curves(service: Service, job: str) -> Json:
    """A job's metrics over time. Only the points that the folder lacks cross the link."""
    metrics = JobMetrics(service.folder, service.as_shown(job), job, None)
    with service.session() as session:
        metrics.update(session)
    return Json([documents.curve(curve) for curve in metrics.curves()])


@router.post("/ui/control")
def control(body: ControlRequest, service: Service, actor: Actor, progress: Observed) -> Json:
    progress.may_be_abandoned = False  # a verb is seen through
    if body.verb == "rerun":
        effects = list(_rerun(service, body, actor, progress))
    else:
        effects = service.control(body.verb, body.ids, actor, body.reason)
    return Json([views.effect(effect) for effect in effects])


@router.post("/ui/forward")
def forward(body: ForwardRequest, service: Service) -> Json:
    if body.stop:
        service.forwarder.close(body.job, body.port)
    else:
        wanted = {far: local for local, far in documents.declared_ports(service, body.job)}
        service.forwarder.open(body.job, wanted.get(body.port, body.port), body.port)
    service.mirror.announce()
    return Json({})


@router.post("/ui/reconnect")
def reconnect(service: Service) -> Json:
    if service.mirror.link == "down":
        service.mirror.retry()
    return Json({})


def _rerun(
    service: JobService, body: ControlRequest, actor: str, observer: Observer
) -> Iterator[Effect]:
    """An effect for each job, also if the link fails half way."""
    how = Rerun(same=True, reason=body.reason)
    for place, id in enumerate(body.ids):
        try:
            is_new = service.rerun_once(id, body.attempts.get(id), how, actor, observer)
            yield Effect(id, "submitted again" if is_new else "was run again already", is_new)
        except (LinkError, LoginError) as error:
            yield Effect(id, "the link failed before an answer came", error="in-doubt")
            yield from (
                Effect(it, "the link is down", error=error.kind) for it in body.ids[place + 1 :]
            )
            return
        except WorkspaceBusyError as error:
            yield Effect(id, _in_the_way(service, error.jobs), error=error.kind)
        except RvceError as error:
            yield Effect(id, str(error), error=error.kind)


def _in_the_way(service: JobService, ids: tuple[str, ...]) -> str:
    """The far end's own words advise flags that a page does not have."""
    if not ids:
        return "another job needs the workspace as it is"
    if service.status(ids[0]).state.final:
        return f"it would overwrite the results of job {ids[0]}. Fetch those first, on its page."
    return f"job {ids[0]} is using the same files. Run it again when that has ended."
