"""What a back end does: decide when and where each attempt starts. The runner does the rest.

Job folders are the truth, so each call means "look at this job again" and is safe to repeat.
"""

from __future__ import annotations

import abc
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from rvce.core.errors import PartMissingError, RvceError, UsageError
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.storage.records import Frozen
from rvce_server.runner import shell
from rvce_server.store.events import Controlled, Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store

_MODULES = {"builtin": "builtin.backend", **dict.fromkeys(CLUSTERS, "cluster.driver")}


class View(Frozen):
    """What only the back end knows of a task. It is shown, and not stored."""

    state: State | None = None
    reason: str = ""
    backend_id: str | None = None
    host: str | None = None


class Backend(abc.ABC):
    """A way to run jobs: the builtin queue, or a cluster's scheduler."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store

    def check(self, spec: JobSpec, notice: Callable[[str], None]) -> JobSpec:
        """Refuse what can never run, and fill in defaults. It has no effect on anything."""
        return spec

    @abc.abstractmethod
    def preview(self, spec: JobSpec) -> str:
        """What `run --dry-run` says of the submission."""

    def hand_over(self, job: Job) -> None:
        """Start the job's build if that is due, or else submit it. A refusal ends the job."""
        if job.final:
            return
        try:
            shell.install_command(job)
            if job.counts[State.CREATED]:
                self.prepare(job)
            elif not job.counts[State.BUILDING]:
                self.submit(job)
        except PartMissingError:
            raise
        except RvceError as refusal:
            refuse(job, str(refusal))

    def prepare(self, job: Job) -> None:
        """Have a detached process build the job, and then hand it over again."""
        job.detach(__name__)

    @abc.abstractmethod
    def submit(self, job: Job) -> None:
        """See that each waiting task gets a runner, retries too. An RvceError fails the job."""

    @abc.abstractmethod
    def poll(self, jobs: Sequence[Job]) -> None:
        """Notice what became of these unfinished jobs: end lost attempts, revive a scheduler.

        Called before a status is given, and each second while a job is followed.
        """

    def views(self, job: Job) -> dict[int | None, View]:
        """By task, as of the last poll. In an array, None stands for waiting tasks not listed."""
        return {}

    def before_control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        """The request is about to be stored. Raise to refuse it."""
        if request.alteration:
            self.check(request.alteration.applied_to(job.spec), lambda _: None)

    @abc.abstractmethod
    def control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        """A cancel, hold, release, start or alter has been stored, and `job` shows it."""

    def hosts(self) -> list[HostInfo]:
        return []

    def queues(self) -> list[QueueInfo]:
        return []

    def await_results(self, job: Job) -> None:  # noqa: B027
        """Wait, for a bounded time, until this host sees what the job wrote."""


def load(name: str, store: Store) -> Backend:
    """Each back end's module has `backend(name, store)`."""
    if name not in _MODULES:
        *others, last = _MODULES
        raise UsageError(f"there is no back end called {name!r}: use {', '.join(others)} or {last}")
    module = importlib.import_module(f"rvce_server.backends.{_MODULES[name]}")
    backend: Backend = module.backend(name, store)
    return backend


def refuse(job: Job, reason: str) -> None:
    """End those of a job's tasks that have yet to start."""
    for task in job.tasks.values():
        if not task.state.final and not task.state.started:
            job.end(task, task.attempt, Outcome("refused", reason))


def main() -> None:
    """The detached build that `Backend.prepare` starts."""
    from rvce_server.runner import build

    store = Store(Path(sys.argv[1]))
    job = store.open(sys.argv[2])
    build.run(job, load(job.spec.backend or "builtin", store).hand_over)
