"""What goes into the policy and what comes out of it.

A unit is what runs: a job, or one task of an array. A request stands for all the waiting units of a
job that wait on the same terms, so that an array costs what one job does.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, Union

from rvce.core.model.queues import QueueConfig
from rvce.core.model.spec import Resources


@dataclass(frozen=True)
class Request:
    id: str  # a job's, or that of a task which waits on terms of its own
    resources: Resources = field(default_factory=Resources)
    tasks: tuple[int, ...] = ()
    throttle: int | None = None
    name: str = ""
    user: str = ""
    project: str = ""
    queue: str = "default"
    priority: int = 0
    submitted: float = 0
    urgent: bool = False  # `rvce job start`
    not_before: float = 0
    blocked: str = ""  # why it may not start yet: a hold, or a dependency
    held: bool = False
    volume: str = ""  # the workspace's filesystem,
    room: int = 0  # and the bytes that are free there


@dataclass(frozen=True)
class Grant:
    """The resources that one job or task has been given."""

    id: str
    request: Request
    started: float
    gpus: tuple[int, ...] = ()
    backfilled: bool = False


class Submitted(NamedTuple):
    """Replaces any request with the same id."""

    request: Request


class Withdrawn(NamedTuple):
    """Nothing of this job waits any more."""

    job: str


class Declared(NamedTuple):
    """An earlier scheduler made this grant, and it still runs."""

    grant: Grant


class Ended(NamedTuple):
    id: str
    outcome: str | None = None  # "success" or how it failed; None if that is no news of the job


class Configured(NamedTuple):
    config: QueueConfig


class Loaded(NamedTuple):
    load: float


class Paused(NamedTuple):
    """Nothing starts, for this reason, until one comes with none."""

    reason: str


Event = Union[Submitted, Withdrawn, Declared, Ended, Configured, Loaded, Paused]


@dataclass(frozen=True)
class Start:
    id: str
    gpus: tuple[int, ...] = ()


@dataclass(frozen=True)
class Hold:
    id: str
    reason: str


Action = Union[Start, Hold]
