"""What became of a job: its states, the changes between them that are legal, and its status.

Times are seconds since the epoch, on the far end's clock.
"""

from __future__ import annotations

from dataclasses import field

from rvce.core.model.ids import Id
from rvce.core.model.origin import Git
from rvce.core.model.spec import Resources
from rvce.core.model.verbs import StrEnum
from rvce.core.storage.records import Frozen
from rvce.core.text import plural


class State(StrEnum):
    CREATED = "created"
    BUILDING = "building"
    QUEUED = "queued"
    HELD = "held"
    DISPATCHED = "dispatched"
    RUNNING = "running"
    PAUSED = "paused"
    RETRYING = "retrying"
    UNKNOWN = "unknown"
    SUCCESS = "success"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"

    @property
    def final(self) -> bool:
        return self in _FINAL

    @property
    def waiting(self) -> bool:
        """Built, and in need of a runner."""
        return self in _WAITING

    @property
    def started(self) -> bool:
        """A runner has it."""
        return self in _STARTED


_FINAL = {State.SUCCESS, State.FAILED, State.CANCELLED, State.TIMEOUT}
_WAITING = {State.QUEUED, State.HELD, State.DISPATCHED, State.RETRYING}
_STARTED = {State.RUNNING, State.PAUSED, State.UNKNOWN}
_ENDINGS = _FINAL | {State.RETRYING}

#: Where each state may lead. A final state leads back to `created` only through a rerun.
CHANGES = {
    State.CREATED: {State.BUILDING, State.QUEUED, State.HELD} | _ENDINGS,
    State.BUILDING: {State.QUEUED, State.HELD} | _ENDINGS,
    **{state: _WAITING | {State.RUNNING} | _ENDINGS for state in _WAITING},
    **dict.fromkeys(_STARTED, _STARTED | _ENDINGS),
    **{state: {State.CREATED} for state in _FINAL},
}


class StepStatus(Frozen):
    """A step, or the build."""

    id: str
    name: str
    state: State = State.QUEUED
    exit_code: int | None = None
    reason: str = ""
    started: float | None = None
    ended: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None

    def to_json(self) -> dict[str, object]:
        from rvce.core.model import documents

        return documents.of_step(self)


class JobStatus(Frozen):
    """A job or a task. For an array, `counts` has the number of tasks in each state."""

    id: str = ""
    state: State = State.CREATED
    reason: str = ""
    exit_code: int | None = None
    attempt: int = 1
    stage: str | None = None
    metrics: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    # Following leaves these out, to spare the link.
    name: str = ""
    queue: str | None = None
    priority: int = 0
    project: str | None = None
    account: str | None = None
    tags: tuple[str, ...] = ()
    params: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    user: str = ""
    host: str | None = None
    backend: str = "builtin"
    backend_id: str | None = None
    submitted: float | None = None
    queued: float | None = None
    started: float | None = None
    ended: float | None = None
    build: StepStatus | None = None
    steps: tuple[StepStatus, ...] = ()
    tasks: tuple[JobStatus, ...] = ()
    warnings: tuple[str, ...] = ()  # what changed under it; following sends these too
    version: str | None = None
    git: Git | None = None
    results: str | None = None  # only the near end knows it
    _mark: str = field(default="", repr=False)  # the start of its token
    _resources: Resources | None = field(default=None, repr=False)
    failed_at: str | None = None  # the description's line, as `job.desc:7`
    _pipefail: bool = field(default=False, repr=False)
    after: tuple[str, ...] = ()  # the ids that it waits for, however they are to end
    chain: tuple[str, ...] = ()  # the jobs that were submitted together, if it is one of several
    restart: int = 0  # how many of its `restarts` it has used; following sends both
    restarts: int | None = None
    _before: float = field(default=0, repr=False)  # seconds that its earlier segments ran

    def summary(self) -> str:
        id = Id.read(self.id.rpartition(":")[2])
        noun = id.noun if id else "job"
        line = f"{noun} {self.id} {self.state}"
        if self.restart:
            line += f" (restart {self.restart} of {self.restarts})"
        elif self.attempt > 1 and not self.counts:
            line += f" (attempt {self.attempt})"
        details = [self.reason, self.tally(), f"stage {self.stage}" if self.stage else ""]
        return f"{line}: {'; '.join(filter(None, details))}" if any(details) else line

    def tally(self) -> str:
        if not self.counts:
            return ""
        states = ", ".join(f"{count:,} {state}" for state, count in self.counts.items())
        return f"{plural(sum(self.counts.values()), 'task')}: {states}"

    def exit_status(self) -> int:
        """What rvce exits with, once the job has ended."""
        if self.state is State.FAILED and self.exit_code:
            return self.exit_code
        return {State.SUCCESS: 0, State.TIMEOUT: 124}.get(self.state, 125)

    def to_json(self) -> dict[str, object]:
        from rvce.core.model import documents

        return documents.of_job(self)


class Cursor(Frozen):
    """How much of a job's output has been seen. The default is the start of its latest run."""

    log: str = ""
    offset: int = 0
