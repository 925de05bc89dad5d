"""The records in a job folder. They are stored, so fields may be added but never changed.

A job with no array is one task, whose index is None. An event about an attempt names it, so one
that is read late or twice changes nothing.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import ClassVar

from rvce.core.model.spec import Alteration, Command, JobSpec
from rvce.core.model.status import State
from rvce.core.storage.process import Process


@dataclass(frozen=True)
class Submission:
    """What was asked for in one round: the first submit, or a rerun."""

    KIND: ClassVar[str] = "submission"
    at: float
    spec: JobSpec
    token: str
    user: str
    by: Process
    actor: str = ""
    prepare: bool = False  # a build or a snapshot comes before the queue
    from_step: str | None = None
    clock: int | None = None  # the time on the workspace's filesystem, in nanoseconds


@dataclass(frozen=True)
class Description:
    KIND: ClassVar[str] = "description"
    text: str


@dataclass(frozen=True)
class Outcome:
    """`kind` is success, failed, timeout, memory, lost, cancelled, or refused by the back end."""

    kind: str
    reason: str = ""
    exit_code: int | None = None

    @property
    def state(self) -> State:
        return State.FAILED if self.kind in ("memory", "lost", "refused") else State(self.kind)


@dataclass(frozen=True)
class Event:
    KIND: ClassVar[str]
    at: float = 0  # now, unless it is given

    def __post_init__(self) -> None:
        if not self.at:
            object.__setattr__(self, "at", round(time.time(), 6))


@dataclass(frozen=True)
class Building(Event):
    KIND: ClassVar[str] = "building"
    round: int = 1
    runner: Process | None = None


@dataclass(frozen=True)
class Built(Event):
    KIND: ClassVar[str] = "built"
    round: int = 1
    outcome: Outcome = Outcome("success")
    cpu_seconds: float | None = None
    peak_memory: int | None = None


@dataclass(frozen=True)
class Controlled(Event):
    """Somebody's request, for the `tasks` named or else for all. Runners act on what they read."""

    KIND: ClassVar[str] = "controlled"
    verb: str = ""
    tasks: tuple[int, ...] = ()
    step: int | None = None
    token: str = ""
    actor: str = ""
    reason: str = ""
    text: str = ""  # a note, a signal's name, or what was altered
    alteration: Alteration | None = None
    command: Command | None = None


@dataclass(frozen=True)
class Reran(Event):
    """A new round begins, with attempt `attempts[i]` of task `tasks[i]`."""

    KIND: ClassVar[str] = "reran"
    round: int = 2
    tasks: tuple[int, ...] = ()
    attempts: tuple[int, ...] = ()
    token: str = ""
    actor: str = ""
    reason: str = ""


@dataclass(frozen=True)
class AttemptEvent(Event):
    task: int | None = None
    attempt: int = 1


@dataclass(frozen=True)
class Started(AttemptEvent):
    """Also the content of the attempt's claim."""

    KIND: ClassVar[str] = "started"
    runner: Process | None = None
    host: str = ""


@dataclass(frozen=True)
class Noticed(AttemptEvent):
    """A change that neither starts nor ends the attempt, or with no `state` a line of history."""

    KIND: ClassVar[str] = "noticed"
    state: State | None = None
    reason: str = ""


@dataclass(frozen=True)
class StepChanged(AttemptEvent):
    KIND: ClassVar[str] = "step"
    step: int = 1
    name: str = "run"
    state: State = State.RUNNING
    token: str = ""  # of the `rvce exec` that asked for it
    exit_code: int | None = None
    reason: str = ""
    cpu_seconds: float | None = None
    peak_memory: int | None = None


@dataclass(frozen=True)
class Measured(AttemptEvent):
    KIND: ClassVar[str] = "measured"
    metrics: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ended(AttemptEvent):
    """Also the content of the exit record."""

    KIND: ClassVar[str] = "ended"
    outcome: Outcome = Outcome("success")
    retry_at: float | None = None
    output: int = 0  # the log's length, for readers that NFS keeps behind


EVENTS: tuple[type[Event], ...] = (
    *(Building, Built, Controlled, Reran),
    *(Started, Noticed, StepChanged, Measured, Ended),
)
