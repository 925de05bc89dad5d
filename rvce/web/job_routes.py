"""The routes under `/jobs`. Each asks the far end, so that a caller reads its own writes."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Body, Query, Request
from pydantic import BeforeValidator
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.responses import HTMLResponse, StreamingResponse

from rvce.client import replays, views
from rvce.client.remote.jobs import JobClient
from rvce.core.errors import LinkError, LoginError, RvceError, UsageError
from rvce.core.messages.control import ListJobs, ReadLog
from rvce.core.messages.results import ListOwnResults, OwnResults
from rvce.core.messages.run import Rerun
from rvce.core.model.filter import Filter
from rvce.core.model.status import State
from rvce.desc.decode import decode
from rvce.desc.document import error_to_json
from rvce.replay.page import render
from rvce.web import archives, schemas, streams
from rvce.web.progress import Observed
from rvce.web.replies import Json
from rvce.web.schemas import Actor, Again, Key, Service, Submission, Why

_RESULTS_LISTED = 500


class _JobId(StringConvertor):
    regex = r"(?:[^/]+/(?=[0-9]))?[^/]+"  # on a shared machine, another user's job is `ann/12`


def _from_text(body: object) -> object:
    """A body that is not JSON is a description's text."""
    return {"description": decode(body, Path("description"))} if isinstance(body, bytes) else body


def _from_list(body: object) -> object:
    return {"jobs": body} if isinstance(body, list) else body


def _split(words: list[str]) -> list[str]:
    return [word for text in words for word in text.split(",") if word]


register_url_convertor("job", _JobId())
router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post("", status_code=201, response_model=schemas.Job)
def submit(
    body: Annotated[Submission, BeforeValidator(_from_text), Body()],
    service: Service,
    actor: Actor,
    key: Key = "",
) -> Json:
    """Send the files and submit. The results arrive in the project's folder when the job ends."""
    job = service.submit(functools.partial(body.described, service.sandbox), actor, key)
    return Json(job.to_json(), 201, {"Location": f"/jobs/{job.id}"})


@router.post("/batch", status_code=201, response_model=list[schemas.Submitted])
def submit_batch(
    body: Annotated[schemas.Batch, BeforeValidator(_from_list), Body()],
    service: Service,
    actor: Actor,
    key: Key = "",
) -> Json:
    """Check them all, then submit in order. It answers 207 if the far end refused any."""
    for number, each in enumerate(body.jobs):
        try:
            each.described(service.sandbox)
        except RvceError as error:
            error.args = (f"jobs.{number}: {error}",)
            raise
    replies: list[dict[str, Any]] = []
    for number, each in enumerate(body.jobs):
        try:
            describe = functools.partial(each.described, service.sandbox)
            job = service.submit(describe, actor, key and f"{key}\n{number}")
            replies.append({"job": job.to_json(), "error": None})
        except RvceError as error:
            left = len(body.jobs) - number if isinstance(error, LinkError | LoginError) else 1
            replies += [{"job": None, "error": error_to_json(error)}] * left
            if len(replies) == len(body.jobs):
                break
    return Json(replies, 207 if any(reply["error"] for reply in replies) else 201)


@router.get("", response_model=list[schemas.Job])
def list_jobs(
    request: Request,
    service: Service,
    state: Annotated[list[State], BeforeValidator(_split), Query()] = [],  # noqa: B006
    tag: Annotated[list[str], Query()] = [],  # noqa: B006
    project: str | None = None,
    name: Annotated[str | None, Query(description="It may be a glob.")] = None,
    queue: str | None = None,
    user: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[int | None, Query(description="Only ids below this one.")] = None,
) -> Json:
    """Newest first. If there are more, the `Link` header has the address of the next page."""
    wanted = Filter(tuple(state), project, tuple(tag), name, queue, user)
    with service.session() as session:
        page = JobClient(session).page(ListJobs((), wanted, limit, before, steps=True))
    following = request.url.include_query_params(before=page.before)
    link = {"Link": f'<{following}>; rel="next"'} if page.before else {}
    return Json([job.to_json() for job in reversed(page.jobs)], headers=link)


@router.get("/{id:job}", response_model=schemas.Job)
def get_job(id: str, service: Service) -> Json:
    """A job, task or step, with its steps and tasks."""
    return Json(service.status(id, tasks=True).to_json())


@router.get("/{id:job}/logs", response_class=StreamingResponse)
async def get_logs(
    id: str,
    request: Request,
    service: Service,
    follow: Annotated[bool, Query(description="Go on until the job ends.")] = False,
    tail: Annotated[int | None, Query(ge=0, le=10**9)] = None,
    grep: Annotated[str | None, Query(description="Filtered at the far end.")] = None,
    build: bool = False,
    skip: Annotated[bool, Query(description="Skip ahead if the link falls behind.")] = False,
) -> StreamingResponse:
    """The job's stdout and stderr, as plain text, streamed."""
    try:
        re.compile(grep or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"grep is not a regular expression: {error}") from None
    wanted = ReadLog(id, follow=follow, tail=tail, grep=grep, build=build, may_skip=skip)
    pieces = await streams.log(service, wanted, streams.still_welcome(request))
    text = (piece async for piece in pieces if isinstance(piece, bytes))
    return StreamingResponse(text, media_type="text/plain")


@router.get("/{id:job}/archive", response_class=StreamingResponse)
def get_archive(
    id: str, service: Service, progress: Observed, results: bool = True
) -> StreamingResponse:
    """A tar.gz of the logs, description, history, trace and results."""
    with service.session(progress) as session:
        file, notes = archives.pack(session, service.folder, id, results)
    saved = {"Content-Disposition": f'attachment; filename="job-{id}.tar.gz"'}
    saved["X-Notes"] = json.dumps([note[:500] for note in notes[:5]])  # for the dashboard
    return StreamingResponse(_blocks(file), media_type="application/gzip", headers=saved)


@router.get("/{id:job}/history")
def get_history(id: str, service: Service) -> Json:
    """What happened to the job, and who asked for it."""
    with service.session() as session:
        entries = JobClient(session).history([id])
    return Json([views.history_entry(it) for it in entries])


@router.get("/{id:job}/results")
def get_results(id: str, service: Service) -> Json:
    """The first 500 files that `[fetch]` matches at the far end."""
    with service.session() as session:
        listed = session.call(ListOwnResults(id, _RESULTS_LISTED), OwnResults, [id])
    files = [{"path": path, "bytes": n, "source": far} for path, (n, far) in listed.files.items()]
    totals = {"count": listed.count, "bytes": listed.size, "fetched": listed.fetched}
    return Json({"files": files, **totals, "notes": listed.notes, "lost": listed.lost})


@router.get("/{id:job}/trace", response_class=HTMLResponse)
def get_trace(id: str, service: Service, progress: Observed) -> HTMLResponse:
    """The replay, as one page that loads nothing else."""
    with service.session(progress) as session:
        return HTMLResponse(render(replays.of_a_job(session, service.folder, id)))


@router.post("/{id:job}/rerun", response_model=schemas.Job)
def rerun(
    id: str, service: Service, actor: Actor, body: Again | None = None, key: Key = ""
) -> Json:
    """A new attempt, with the same files and description. An unfinished job is left as it is."""
    body = body or Again()
    how = Rerun(True, body.from_step, body.failed, body.reason)
    return Json(service.rerun(id, how, actor, key).to_json())


def _add_control(verb: Literal["pause", "resume", "stop"], description: str) -> None:
    @router.post(
        f"/{{id:job}}/{verb}", name=verb, description=description, response_model=schemas.Job
    )
    def control(id: str, service: Service, actor: Actor, body: Why | None = None) -> Json:
        return Json(service.control_one(verb, id, actor, body.reason if body else "").to_json())


_add_control("pause", "Stop a running job's processes, or hold one that is waiting.")
_add_control("resume", "Undo a pause or a hold.")
_add_control("stop", "Cancel the job, if it has not ended.")


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(functools.partial(file.read, 1 << 18), b"")
