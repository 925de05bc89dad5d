"""The dashboard's routes to a job's own files, and to the difference between two jobs' files."""

from __future__ import annotations

import contextlib
import os
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from rvce.client import views
from rvce.client.browse.listing import Listed, list_folder
from rvce.client.browse.reading import Reading
from rvce.client.history import diff, submissions
from rvce.client.history.submissions import Submission
from rvce.core.errors import NotFoundError, UsageError
from rvce.core.messages.browsing import Place, Span
from rvce.core.model.ids import Id
from rvce.core.sync import manifest
from rvce.core.text import printable
from rvce.web.progress import Observed
from rvce.web.replies import Json
from rvce.web.schemas import FetchRequest, Service
from rvce.web.service import JobService

_MOST_LISTED = 1000
_MOST_READ = 32 << 20

router = APIRouter(prefix="/ui/files", include_in_schema=False)


class _EnoughError(Exception):
    """Ends a listing early."""


@router.get("")
def list_files(service: Service, job: str, path: str = "") -> Json:
    found: list[Listed] = []
    snapshot = None  # unknown, if the listing is cut short

    def keep(page: list[Listed]) -> None:
        found.extend(page)
        if len(found) > _MOST_LISTED:
            raise _EnoughError

    with service.session() as session, contextlib.suppress(_EnoughError):
        snapshot = list_folder(session, service.folder, _place(job, path), keep)
    entries = [views.listed(each) for each in found[:_MOST_LISTED]]
    return Json({"entries": entries, "more": len(found) > _MOST_LISTED, "snapshot": snapshot})


@router.get("/content")
def read_file(
    service: Service,
    progress: Observed,
    job: str,
    path: str,
    most: Annotated[int, Query(ge=1, le=_MOST_READ)],
) -> Response:
    """A file's first bytes, of a type that no browser shows or runs."""
    data = bytearray()

    def keep(piece: bytes, left: int) -> None:
        data.extend(piece)
        progress.on_transfer("fetch", len(data), len(data) + left)

    with service.session() as session:
        opened = Reading(session, Span(size=most), keep).read(_place(job, path))
    headers = {"Content-Disposition": "attachment", "X-Is-Later": str(int(opened.is_later))}
    return Response(bytes(data), media_type="application/octet-stream", headers=headers)


@router.post("/fetch")
def fetch(body: FetchRequest, service: Service, progress: Observed) -> Json:
    """Bring these paths into the project or, with none, the job's results."""
    paths = [_place(body.job, path).path or "." for path in body.paths]
    outcome = service.fetch_chosen(body.job, paths, progress)
    told = {"into": outcome._folder, "warnings": progress.warnings}
    return Json(outcome.to_json() | told)


@router.get("/diff")
def get_diff(service: Service, old: str, new: str) -> Json:
    jobs = [_submission(service, id) for id in (old, new)]
    caveats = [caveat for job in jobs for caveat in job.caveats]
    return Json(views.difference(diff.between(*jobs)) | {"caveats": caveats})


def _place(job: str, path: str) -> Place:
    if path and (fault := manifest.path_fault(os.fsencode(path))):
        raise UsageError(f"{printable(path)} {fault}")
    inside = f"./{path}" if path.startswith("~") else path  # or the far end would expand it
    return Place(inside, str(Id.parse(job).without_step))


def _submission(service: JobService, id: str) -> Submission:
    """The folder's record, which must be of the job that the page shows, as that last ran."""
    shown = service.mirror.state.jobs.get(id)
    found = submissions.of_job(service.folder, service.as_shown(id))
    if shown and shown.version and shown.version != found.version:
        raise NotFoundError(f"job {id} was last run from another folder, which has its files")
    return found
