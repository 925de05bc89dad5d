"""Requests about jobs that exist already, and their replies."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from rvce.core.model.spec import Alteration, Command, JobSpec
from rvce.core.model.status import Cursor, Filter, JobStatus
from rvce.core.model.verbs import JobVerb


@dataclass(frozen=True)
class Await:
    """Follow a job without its output, until it ends or, with `start`, until it runs."""

    CODE: ClassVar[int] = 0x0410
    id: str
    start: bool = False


@dataclass(frozen=True)
class ReadLog:
    """Send a job's log, as following does. `tail` counts only until the cursor has moved."""

    CODE: ClassVar[int] = 0x0411
    id: str
    cursor: Cursor = field(default_factory=Cursor)
    follow: bool = False
    tail: int | None = None
    grep: str | None = None
    build: bool = False
    attempt: int | None = None
    may_skip: bool = False


@dataclass(frozen=True)
class ListJobs:
    """The jobs named, or else those that match, from the newest that is older than `before`."""

    CODE: ClassVar[int] = 0x0412
    ids: tuple[str, ...] = ()
    filter: Filter = field(default_factory=Filter)
    limit: int = 200
    before: int | None = None
    finished: int | None = None  # at most this many of them may be finished jobs
    steps: bool = False
    tasks: bool = False
    watch: bool = False  # go on sending pages, each with only the jobs that changed


@dataclass(frozen=True)
class TaskBatch:
    """Some of an array's tasks, sent ahead of its page."""

    CODE: ClassVar[int] = 0x0413
    job: str
    tasks: tuple[JobStatus, ...]


@dataclass(frozen=True)
class Page:
    """Some of a list of jobs. `before` asks for the next page, and is None on the last."""

    CODE: ClassVar[int] = 0x0414
    jobs: tuple[JobStatus, ...] = ()
    before: int | None = None
    gone: tuple[str, ...] = ()  # while watching: no longer listed
    last: bool = True


@dataclass(frozen=True)
class Control:
    """Apply a verb to the jobs named, or else to all that match. `token` makes a repeat safe."""

    CODE: ClassVar[int] = 0x0415
    verb: JobVerb
    token: str
    ids: tuple[str, ...] = ()
    filter: Filter = field(default_factory=Filter)
    actor: str = ""
    reason: str = ""
    text: str = ""
    alteration: Alteration | None = None
    force: bool = False


@dataclass(frozen=True)
class Effect:
    """What a verb did to one job. `error` is the kind of a refusal, which `text` explains."""

    id: str
    text: str
    changed: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Effects:
    CODE: ClassVar[int] = 0x0416
    effects: tuple[Effect, ...] = ()


@dataclass(frozen=True)
class ReadHistory:
    CODE: ClassVar[int] = 0x0417
    ids: tuple[str, ...]


@dataclass(frozen=True)
class HistoryEntry:
    at: float
    id: str
    action: str
    actor: str = ""
    detail: str = ""
    reason: str = ""


@dataclass(frozen=True)
class History:
    CODE: ClassVar[int] = 0x0418
    happenings: tuple[HistoryEntry, ...] = ()


@dataclass(frozen=True)
class Allocate:
    CODE: ClassVar[int] = 0x0419
    spec: JobSpec
    dir: str
    token: str
    actor: str = ""


@dataclass(frozen=True)
class Allocated:
    CODE: ClassVar[int] = 0x041A
    id: str


@dataclass(frozen=True)
class Execute:
    """Add a step to job `id`, or with none run unqueued in `dir`.

    With input, `InputWanted` comes first. Then it is answered as following is, while `Input`
    travels the other way. The near end closes with `Done`.
    """

    CODE: ClassVar[int] = 0x041B
    command: Command
    token: str
    id: str | None = None
    dir: str = ""
    actor: str = ""
    cursor: Cursor = field(default_factory=Cursor)
    cancel: bool = False  # stop the step that this token started


@dataclass(frozen=True)
class InputWanted:
    CODE: ClassVar[int] = 0x041C
    offset: int = 0


@dataclass(frozen=True)
class Input:
    CODE: ClassVar[int] = 0x041D
    offset: int = 0
    blob: bytes = b""
    last: bool = False
    size: tuple[int, int] | None = None
