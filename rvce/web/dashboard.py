"""The dashboard's page, and the routes under `/ui` that only it uses. They are not in the API."""

from __future__ import annotations

from pathlib import Path

from fastapi import APIRouter, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from rvce import replay
from rvce.client import views
from rvce.client.records.names import is_id
from rvce.core.errors import LinkError, LoginError, NotFoundError, RvceError
from rvce.core.messages.control import Effect
from rvce.core.messages.run import Rerun
from rvce.web import streams
from rvce.web.replies import Json
from rvce.web.schemas import Actor, ControlRequest, Service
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
async def changes(request: Request, service: Service, job: str | None = None) -> StreamingResponse:
    if job is not None and not is_id(job):
        raise NotFoundError(f"there is no job {job}")
    lines = streams.changes(service.mirror, job, streams.still_welcome(request))
    return StreamingResponse(lines, media_type="application/x-ndjson")


@router.post("/ui/control")
def control(body: ControlRequest, service: Service, actor: Actor) -> Json:
    if body.verb == "rerun":
        effects = [_rerun(service, id, actor, body.reason) for id in body.ids]
    else:
        effects = service.control(body.verb, body.ids, actor, body.reason)
    return Json([views.effect(effect) for effect in effects])


@router.post("/ui/reconnect")
def reconnect(service: Service) -> Json:
    if service.mirror.link == "down":
        service.mirror.retry()
    return Json({})


def _rerun(service: JobService, id: str, actor: str, reason: str) -> Effect:
    try:
        service.rerun(id, Rerun(same=True, reason=reason), actor)
    except (LinkError, LoginError):
        raise
    except RvceError as error:
        return Effect(id, str(error), error=error.kind)
    return Effect(id, "submitted again", changed=True)
