"""What requests may hold, and what the OpenAPI document says of replies."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends, Header, Request
from pydantic import BaseModel, ConfigDict, Field

from rvce.core.errors import UsageError
from rvce.core.model.status import State
from rvce.desc.compose import compose
from rvce.desc.model import Description
from rvce.web.sandbox import DescriptionSandbox
from rvce.web.service import JobService


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Submission(_Request):
    """With neither `description` nor `file`, it is the project's own description."""

    description: str | dict[str, Any] | None = Field(
        default=None,
        description="A description's text, or a mapping of its titles to their entries.",
    )
    file: str | None = Field(default=None, description="A description in the project's folder.")
    params: dict[str, str] = Field(default={}, description="As `--set` gives them.")
    job: str = Field(default="", description="A named job, which brings the jobs that it is after.")

    def described(self, sandbox: DescriptionSandbox) -> Description:
        if self.description is None:
            return sandbox.from_file(self.file or sandbox.file, self.params, self.job)
        if self.file is not None:
            raise UsageError("give `description` or `file`, not both")
        given = self.description
        text = given if isinstance(given, str) else compose(given)
        return sandbox.from_text(text, self.params, self.job)


class Batch(_Request):
    jobs: list[Submission] = Field(max_length=1000)


class Why(_Request):
    reason: str = Field(
        default="", max_length=1000, description="For the history and the audit log."
    )


class Again(Why):
    from_step: str | None = Field(
        default=None, description="Keep what the steps before this one made."
    )
    failed: bool = Field(default=False, description="Only the tasks that did not succeed.")


class ControlRequest(Why):
    verb: Literal["pause", "resume", "stop", "rerun"]
    ids: list[str] = Field(max_length=10_000)
    attempts: dict[str, int] = {}  # by id, the attempt that the page showed


class FetchRequest(_Request):
    job: str
    paths: list[str] = Field(default=[], max_length=1000)


class ForwardRequest(_Request):
    job: str
    port: int = Field(ge=1, le=65535)
    stop: bool = False


class Step(BaseModel, extra="allow"):
    id: str
    name: str
    state: State
    exit_code: int | None


class Job(Step):
    """As `rvce status --json` gives it."""

    reason: str | None = Field(description="Why it waits, or why it ended.")
    attempt: int
    queue: str | None
    priority: int
    project: str | None
    user: str
    host: str | None
    backend_id: str | None
    stage: str | None
    params: dict[str, str]
    metrics: dict[str, str]
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    steps: list[Step]
    tasks: list[Job] = Field(default=[], description="Only `GET /jobs/{id}` lists them.")


class Problem(BaseModel, extra="allow"):
    kind: str
    message: str


class Failure(BaseModel):
    error: Problem


class Submitted(BaseModel):
    job: Job | None
    error: Problem | None


async def _service(request: Request) -> JobService:
    service: JobService = request.app.state.service
    return service


async def _actor(request: Request) -> str:
    actor: str = request.state.token.actor
    return actor


Service = Annotated[JobService, Depends(_service)]
Actor = Annotated[str, Depends(_actor)]
Key = Annotated[
    str, Header(alias="Idempotency-Key", description="A repeat with the same key acts only once.")
]
