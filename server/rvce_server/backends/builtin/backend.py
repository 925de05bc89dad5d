"""The builtin back end: a queue for one machine, whose daemons start when they are needed.

A job belongs to the host that accepted it. Other hosts that share the home leave notes for that
host's launcher, and never start or judge its jobs.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from rvce.core.errors import BackendError, NotAllowedError
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.storage import durable
from rvce.core.text import plural
from rvce_server.backends.base import Backend, View
from rvce_server.backends.builtin.scheduler import admission, daemon, machine, mailbox, protocol
from rvce_server.runner import lost
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store
from rvce_server.system import parts

_WHY_PATIENCE = 5.0
_SHARED_AWAY = "this machine's shared scheduler is not running"


class Builtin(Backend):
    def __init__(self, name: str, store: Store) -> None:
        super().__init__(name, store)
        self.under_orders = False  # from a shared machine's admin
        self._why: dict[str, str] = {}

    def check(self, spec: JobSpec, notice: Callable[[str], None]) -> JobSpec:
        terms = self._terms()
        if terms.role == "viewer":
            raise NotAllowedError(f"you may only view the queue that {terms.shared_by} shares here")
        if spec.rehearsal:
            from rvce_server.backends.builtin import rehearsal

            spec = rehearsal.cut_down(spec, terms.config.resources, notice)
        workspace = Path(spec.workspace or self.store.home)
        existing = next(folder for folder in (workspace, *workspace.parents) if folder.exists())
        disk = shutil.disk_usage(existing).total
        if spec.shape(1):
            from rvce_server.backends.builtin import shapes

            return shapes.admit(spec, terms.config, disk, self.store.home)
        return admission.admit(spec, terms.config, disk)

    def preview(self, spec: JobSpec) -> str:
        cpus = plural(spec.resources.total_cpus, "CPU")
        return f"builtin queue {spec.queue}, with {cpus}"

    def prepare(self, job: Job) -> None:
        self.submit(job)

    def submit(self, job: Job) -> None:
        # A round is handed over again after its build, or a cut. Only the first time is it new.
        if job.submission.by.is_here and not mailbox.is_pinned(job):
            daemon.stop_mark(self.store.home).unlink(missing_ok=True)
            mailbox.pin_agent(job)
        self._tell(job)

    def before_control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        from rvce_server.backends.builtin import admin

        admin.check_control(
            self, job, request, lambda: self.under_orders or self._terms().role == "admin"
        )

    def control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        if parts.has_room(self.store.home):  # or else the launcher finds out on its patrol
            with durable.if_there_is_room():
                self._tell(job)

    def poll(self, jobs: Sequence[Job]) -> None:
        mine = [job for job in jobs if job.submission.by.is_here]
        for job in mine:
            if any(count and state.started for state, count in job.counts.items()):
                lost.check(job)
        waiting = tuple({id for job in mine for id in _to_ask_after(job).values()})
        if daemon.stop_mark(self.store.home).exists():
            self._why = dict.fromkeys(waiting, "the scheduler is stopped until `rvce server start`")
        elif not parts.has_room(self.store.home):
            self._why = dict.fromkeys(waiting, f"waits for room in {self.store.home}")
        elif not all(job.final for job in mine):
            try:
                shared = daemon.start(self.store.home).socket
                self._why = self._ask_why(waiting, shared) if waiting else {}
            except BackendError as error:  # a failed poll is not a failed job
                self._why = dict.fromkeys(waiting, str(error))

    def views(self, job: Job) -> dict[int | None, View]:
        accepted = job.submission.by
        away = "" if accepted.is_here else f"waits on {accepted.host}"
        return {
            i: View(reason=away or self._why.get(id, "")) for i, id in _to_ask_after(job).items()
        }

    def hosts(self) -> list[HostInfo]:
        from rvce_server.backends.builtin import admin

        return [admin.host(self.store)]

    def queues(self) -> list[QueueInfo]:
        from rvce_server.backends.builtin import admin

        return admin.queues(self.store)

    def _tell(self, job: Job) -> None:
        mailbox.post(job)
        if job.submission.by.is_here and not daemon.stop_mark(self.store.home).exists():
            with contextlib.suppress(ProcessLookupError):
                os.kill(daemon.start(self.store.home).process.pid, daemon.WAKE)

    def _ask_why(self, ids: tuple[str, ...], shared: str) -> dict[str, str]:
        home = self.store.home
        if line := protocol.SchedulerSocket.to(shared, home) if shared else daemon.connect(home):
            line.socket.settimeout(_WHY_PATIENCE)
            return line.call(protocol.Ask(ids), protocol.View).why
        return dict.fromkeys(ids, _SHARED_AWAY) if shared else {}

    def _terms(self) -> protocol.View:
        """The configuration that is in force, and this user's role."""
        if not (address := daemon.shared_socket()):
            return protocol.View(machine.in_force(machine.stored_config(self.store.home)))
        parts.require("rvce_server.jobs.manage")  # the launcher will need it, to obey an admin
        if not (line := protocol.SchedulerSocket.to(address, self.store.home)):
            raise BackendError(
                f"{_SHARED_AWAY}: ask the owner of {address} for `rvce server start --shared`"
            )
        return line.call(protocol.Ask(), protocol.View)


def _to_ask_after(job: Job) -> dict[int | None, str]:
    """By task, as in `views`: whose reason for waiting is also its own."""
    if not job.counts[State.QUEUED] + job.counts[State.RETRYING]:
        return {}
    if not job.spec.shape(1):
        return {None: job.id}
    from rvce_server.backends.builtin import shapes

    return {None: job.id, **shapes.to_ask_after(job)}


backend = Builtin
