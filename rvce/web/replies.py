"""The shape of every reply: JSON, and for a failure `{"error": {"kind", "message"}}`."""

from __future__ import annotations

import json

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from rvce.core.errors import RvceError
from rvce.core.storage import durable
from rvce.desc.document import error_to_json

_STATUS = {
    "usage": 422,
    "description": 422,
    "limit": 422,
    "not-found": 404,
    "not-allowed": 409,
    "conflict": 409,
    "workspace-busy": 409,
    "backend": 502,
    "protocol": 502,
    "link": 503,
    "login": 503,
    "disk-full": 507,
}
_KINDS = {401: "unauthorized", 403: "forbidden", 404: "not-found", 413: "limit"}


class Json(JSONResponse):
    def render(self, content: object) -> bytes:
        """In ASCII, which also carries the names of files that are not valid Unicode."""
        return json.dumps(content, separators=(",", ":")).encode()


def refusal(error: HTTPException) -> Json:
    problem = {"kind": _KINDS.get(error.status_code, "usage"), "message": error.detail}
    return Json({"error": problem}, error.status_code, error.headers)


def explain_errors(app: FastAPI) -> None:
    for kind in (RvceError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explained)


async def _explained(request: Request, error: Exception) -> Json:
    if isinstance(error, HTTPException):
        return refusal(error)
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()[:10])
        return refusal(HTTPException(422, "; ".join(faults)))
    failure = durable.explained(error)
    return Json({"error": error_to_json(failure)}, _STATUS.get(failure.kind, 500))
