"""What the shared code needs to know of a scheduler, and where it finds that.

A dialect builds commands and parses their output. It runs nothing, and reads no file or clock.
"""

from __future__ import annotations

import abc
import enum
import functools
import importlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from rvce.core.errors import BackendError, UsageError
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.spec import JobSpec

Command = Sequence[str]

# A submission's batch file and log are named for its token, and schedulers report those names.
TOKEN = re.compile(r"(?:rvce-|/cluster/log-)([0-9a-f]{16})\b")
DIALECT = "_RVCE_DIALECT"  # in a job, a variable that has its dialect's name
SILENT = "its batch job ended"  # starts the reason of one that the scheduler itself did not end


@dataclass(frozen=True)
class Reply:
    """What a command came back with."""

    code: int
    out: str
    err: str = ""

    @property
    def complaint(self) -> str:
        return " ".join(f"{self.err} {self.out[:500]}".split())[:800] or f"exit code {self.code}"

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self.err}\n{self.out}", re.MULTILINE))

    def error(self, command: Command) -> BackendError:
        return BackendError(f"`{' '.join(command[:2])}` failed: {self.complaint}")


@dataclass(frozen=True)
class Site:
    """What a submission must be fitted to."""

    array_limit: int  # every index of an array is below this
    array_tasks: int | None = None  # and it has at most so many
    throttles: bool = True  # an array can be told how many of its tasks may run at once
    hosts: Sequence[HostInfo] = ()


@dataclass(frozen=True)
class Request:
    """One submission, as the scheduler is asked for it."""

    spec: JobSpec
    file: Path
    log: Path
    array: Sequence[int] = ()  # in the scheduler's numbering
    throttle: int | None = None
    hold: bool = False
    begin: float | None = None
    after: Sequence[tuple[str, str]] = ()  # afterok, afternotok or afterany; the scheduler's id
    requeue: bool | None = False  # whether the scheduler may restart it; None leaves it to the site
    hosts: Sequence[HostInfo] = ()


class Phase(enum.Enum):
    """The state of a job in the scheduler."""

    WAITING = "waiting"
    HELD = "held"
    RUNNING = "running"
    SUSPENDED = "suspended"
    ENDING = "ending"
    ENDED = "ended"
    STRANGE = "strange"  # a state that rvce does not know, shown as it is


@dataclass(frozen=True)
class Entry:
    """A job, or some members of an array, as the scheduler lists it."""

    number: int  # the job's, or the whole array's
    id: str
    phase: Phase
    token: str | None = None  # "" for a job that is not rvce's; None if there is no telling
    members: str = ""
    reason: str = ""
    host: str = ""
    failure: str = "lost"  # how it ended, should it have left no exit record
    ended: float | None = None
    awaits: tuple[int, ...] = ()  # the numbers of the jobs that it is held back for
    limit: float | None = None  # on its time


class Dialect(abc.ABC):
    """The commands and the output of one scheduler. An empty command is one that it lacks."""

    name: str  # shown to people, and stored with each submission
    version_command: Command = ()  # tells the dialects of one back end apart:
    version_mark = ""  # the first whose mark is in the answer is taken
    job_variables: str  # a pattern for the names of those that it sets in a job
    node_variable = ""  # in a job, its name for the node
    cluster_variable = ""  # and for the cluster
    index_variable: str
    array_limit: int  # unless the site says otherwise
    holds_members = True  # else an array is held and released only by its own id
    loses_dependents = False  # it may drop or strand the dependents of a job that has gone
    drops_orphans = False  # even the `afterany` ones, if that job never ran
    # Patterns for the scheduler's own words about a submission that it did not take.
    no_answer: str  # a trouble that passes; the job may have been queued all the same
    queue_full: str  # a limit on the number of jobs
    bad_dependency: str
    submits_from_workspace = False  # else from the folder of the batch file
    trial_flag: str | None = None  # makes a submission only a test
    trial_excuse: str | None = None  # a failed test that says this would only have had to wait
    site_command: Command = ()
    host_command: Command
    all_hosts_command: Command  # hidden ones too, for the size of the cluster
    own_hosts_command: Command = ()  # in a job, prints the names of its nodes
    queue_commands: Sequence[Command]  # only the first must succeed

    @abc.abstractmethod
    def environment(self, login: Mapping[str, str], command: Command) -> dict[str, str]:
        """A command's variables: none that would hide a job from a listing or from a cancel."""

    @abc.abstractmethod
    def submit(self, request: Request) -> Command:
        """The command that submits. Raises UsageError for what this scheduler cannot do."""

    @abc.abstractmethod
    def submitted(self, reply: Reply) -> str | None:
        """The new job's id, wherever it stands among warnings."""

    @abc.abstractmethod
    def list_jobs(self, ids: Sequence[str] | None, cluster: str = "") -> Sequence[Command]:
        """Ways to ask after these jobs, or all: the first with a sound answer counts."""

    @abc.abstractmethod
    def entries(self, reply: Reply) -> list[Entry] | None:
        """The jobs listed. None unless the answer is whole: a job left out is taken to be gone."""

    @abc.abstractmethod
    def control(self, verb: str, ids: Sequence[str]) -> Sequence[Command]:
        """The commands for cancel, hold, release, top and start (lift the hold and begin time)."""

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

    def site(self, output: str) -> Site:
        """From what `site_command` printed."""
        return Site(self.array_limit)

    def clusters(self, spec: JobSpec, login: Mapping[str, str]) -> list[str]:
        """Those that the job may be sent to, if it is not simply for the login node's own."""
        return []

    def on(self, cluster: str, command: Command) -> Command:
        """The same command, for one of `clusters`."""
        return command

    def can_await(self, id: str, clusters: Sequence[str]) -> bool:
        """Whether a job for these `clusters` can be made to depend on `id`."""
        return list(clusters or [""]) == [cluster_of(id)]

    def refusal(self, what: str, why: str) -> UsageError:
        return UsageError(f"{self.name} cannot be given {what}: {why}")


def load(backend: str, module: str) -> ModuleType:
    """From a back end's folder: `dialect`, `allocation` or `user_script`."""
    return importlib.import_module(f"{__package__}.{backend}.{module}")


def dialects(backend: str) -> list[Dialect]:
    return [kind() for kind in load(backend, "dialect").DIALECTS]


@functools.cache
def dialect_called(name: str) -> Dialect:
    return {each.name: each for backend in CLUSTERS for each in dialects(backend)}[name]


def cluster_of(id: str) -> str:
    """The id of a job on another cluster ends in `;CLUSTER`, as sbatch prints it."""
    return id.partition(";")[2]


def number_of(id: str) -> int:
    """The number that a scheduler's id starts with, whichever way the rest is spelled."""
    found = re.match(r"\d+", id)
    return int(found[0]) if found else -1
