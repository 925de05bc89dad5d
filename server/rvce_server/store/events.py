"""The records in a job folder. They are stored, so fields may be added but never changed.

A job with no array is one task, whose index is None. An event about an attempt names it, so one
that is read late or twice changes nothing.
"""

from __future__ import annotations

import time
from dataclasses import field

from rvce.core.model.origin import Origin
from rvce.core.model.spec import Alteration, Command, JobSpec
from rvce.core.model.status import State
from rvce.core.storage.process import Process
from rvce.core.storage.records import Frozen, Record


class Submission(Record, kind="submission"):
    """What was asked for in one round: the first submit, or a rerun."""

    at: float
    spec: JobSpec
    token: str
    user: str
    by: Process
    actor: str = ""
    prepare: bool = False  # a build or a snapshot comes before the queue
    from_step: str | None = None
    clock: int | None = None  # the time on the workspace's filesystem, in nanoseconds
    origin: Origin | None = None


class Description(Record, kind="description"):
    text: str


class Outcome(Frozen):
    """How an attempt ended: success, failed, timeout, memory, lost, cancelled or refused."""

    kind: str
    reason: str = ""
    exit_code: int | None = None
    line: str = ""  # where a shell section failed, as `job.desc:7`
    pipefail: bool = False  # the last command of that pipeline succeeded
    requeued: bool = False  # a cluster's scheduler starts it again, whatever `retries` says
    restart: int = 0  # the number of the restart that is to follow, from 1

    @property
    def state(self) -> State:
        return State.FAILED if self.kind in ("memory", "lost", "refused") else State(self.kind)


class Event(Record):
    """Something that happened to a job."""

    at: float = 0  # now, unless it is given

    def __post_init__(self) -> None:
        if not self.at:
            object.__setattr__(self, "at", round(time.time(), 6))


class Building(Event, kind="building"):
    round: int = 1
    runner: Process | None = None


class Built(Event, kind="built"):
    round: int = 1
    outcome: Outcome = Outcome("success")
    cpu_seconds: float | None = None
    peak_memory: int | None = None


class Controlled(Event, kind="controlled"):
    """Somebody's request, for the `tasks` named or else for all. Runners act on what they read."""

    verb: str = ""
    tasks: tuple[int, ...] = ()
    step: int | None = None
    token: str = ""
    actor: str = ""
    reason: str = ""
    text: str = ""  # a note, a signal's name, or what was altered
    alteration: Alteration | None = None
    command: Command | None = None


class Reran(Event, kind="reran"):
    """A new round begins, with attempt `attempts[i]` of task `tasks[i]`."""

    round: int = 2
    tasks: tuple[int, ...] = ()
    attempts: tuple[int, ...] = ()
    token: str = ""
    actor: str = ""
    reason: str = ""


class Warned(Event, kind="warned"):
    """Something that the job relies on has changed under it."""

    round: int = 1
    text: str = ""


class AttemptEvent(Event):
    task: int | None = None
    attempt: int = 1


class Started(AttemptEvent, kind="started"):
    """A runner has the attempt. This is also the content of its claim."""

    runner: Process | None = None
    host: str = ""


class Noticed(AttemptEvent, kind="noticed"):
    """A change that neither starts nor ends the attempt, or with no `state` a line of history."""

    state: State | None = None
    reason: str = ""


class StepChanged(AttemptEvent, kind="step"):
    step: int = 1
    name: str = "run"
    state: State = State.RUNNING
    token: str = ""  # of the `rvce exec` that asked for it
    exit_code: int | None = None
    reason: str = ""
    cpu_seconds: float | None = None
    peak_memory: int | None = None


class Measured(AttemptEvent, kind="measured"):
    metrics: dict[str, str] = field(default_factory=dict)


class Ended(AttemptEvent, kind="ended"):
    """The attempt is over. This is also the content of its exit record."""

    outcome: Outcome = Outcome("success")
    retry_at: float | None = None
    output: int = 0  # the log's length, for readers that NFS keeps behind


EVENTS: tuple[type[Event], ...] = (
    *(Building, Built, Controlled, Reran, Warned),
    *(Started, Noticed, StepChanged, Measured, Ended),
)
