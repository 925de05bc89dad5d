"""What the driver needs to know of a scheduler.

A dialect builds commands and parses their output. It runs nothing, and reads no file or clock.
"""

from __future__ import annotations

import abc
import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rvce.core.errors import UsageError
from rvce.core.model.queues import HostInfo, QueueInfo
from rvce.core.model.spec import JobSpec

Command = Sequence[str]

# A submission's batch file is named for its token, and schedulers report that name.
TOKEN = re.compile(r"rvce-([0-9a-f]{16})\.sh")


@dataclass(frozen=True)
class Reply:
    """What a command came back with."""

    code: int
    out: str
    err: str = ""

    @property
    def complaint(self) -> str:
        return " ".join(f"{self.err} {self.out[:500]}".split())[:800] or f"exit code {self.code}"


@dataclass(frozen=True)
class Request:
    """One submission."""

    spec: JobSpec
    file: Path
    log: Path
    array: Sequence[int] = ()  # in the scheduler's numbering
    throttle: int | None = None
    hold: bool = False
    begin: float | None = None
    after: Sequence[tuple[str, str]] = ()  # afterok, afternotok or afterany; the scheduler's id

    @property
    def requeue(self) -> bool:
        """Whether the scheduler is to start it again when its node dies."""
        return self.spec.retry.count > 0 and "lost" in self.spec.retry.on


class Phase(enum.Enum):
    WAITING = "waiting"
    HELD = "held"
    RUNNING = "running"
    SUSPENDED = "suspended"
    ENDING = "ending"
    ENDED = "ended"
    STRANGE = "strange"  # a state that rvce does not know, shown as it is


@dataclass(frozen=True)
class Entry:
    """A scheduler's word on a job, or on some members of an array."""

    number: int  # the job's, or the whole array's
    id: str
    phase: Phase
    token: str | None = None  # "" for a job that is not rvce's; None if there is no telling
    members: str = ""
    reason: str = ""
    host: str = ""
    failure: str = "lost"  # how it ended, should it have left no exit record
    ended: float | None = None


class Dialect(abc.ABC):
    name: str  # for people
    index_variable: str
    array_limit: int  # every index of an array is below this, unless the site says otherwise
    submits_from_workspace = False  # else from the folder of the batch file
    trial_flag: str | None = None  # makes a submission only a test
    limits_command: Command = ()
    host_command: Command
    queue_commands: Sequence[Command]  # only the first must succeed

    @abc.abstractmethod
    def submit(self, request: Request) -> Command:
        """Raises UsageError for what this scheduler cannot be asked for."""

    @abc.abstractmethod
    def submitted(self, reply: Reply) -> str | None:
        """The new job's id, wherever it stands among warnings."""

    @abc.abstractmethod
    def list_jobs(self, ids: Sequence[str] | None) -> Sequence[Command]:
        """Ways to ask after these jobs, or all: the first with a sound answer counts."""

    @abc.abstractmethod
    def entries(self, reply: Reply) -> list[Entry] | None:
        """None unless the answer is whole, since a job left out of it is taken to be gone."""

    @abc.abstractmethod
    def control(self, verb: str, ids: Sequence[str]) -> Sequence[Command]:
        """For cancel, hold, release, start (lift the hold and the begin time) and top."""

    @abc.abstractmethod
    def alter(self, old: Request, new: Request, id: str) -> Sequence[Command]: ...

    @abc.abstractmethod
    def member(self, id: str, index: int) -> str:
        """The id of one member of an array."""

    @abc.abstractmethod
    def own_id(self, env: Mapping[str, str]) -> tuple[str, int | None]:
        """Inside a job: the id that its submission was given, and its index if in an array."""

    @abc.abstractmethod
    def hosts(self, output: str) -> list[HostInfo]: ...

    @abc.abstractmethod
    def queues(self, output: str, /, *details: str) -> list[QueueInfo]: ...

    def takes_array(self, indices: Sequence[int]) -> bool:
        """Whether these indices can be asked for as they are."""
        return True

    def array_limit_in(self, output: str) -> int:
        """The site's limit, from what `limits_command` printed."""
        return self.array_limit

    def refusal(self, what: str, why: str) -> UsageError:
        return UsageError(f"{self.name} cannot be given {what}: {why}")


def number_of(id: str) -> int:
    """PBS spells one id in several ways, which all start with the same number."""
    found = re.match(r"\d+", id)
    return int(found[0]) if found else -1


def megabytes(size: int) -> int:
    return -(-size // (1 << 20))
