"""The builtin queue's side of `rvce server`, `queue`, `hosts` and `job`. It changes no job."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from rvce.core.errors import BackendError, NotAllowedError, UsageError
from rvce.core.messages.queues import ServerStatus
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.queues import Capacity, Queue
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable
from rvce_server.backends.base import Backend
from rvce_server.backends.builtin.scheduler import daemon, machine, offers
from rvce_server.backends.builtin.scheduler.daemon import Daemon
from rvce_server.backends.builtin.scheduler.model import Grant, Request
from rvce_server.backends.builtin.scheduler.protocol import Ask, Change, View
from rvce_server.backends.builtin.sharing import shared
from rvce_server.store import audit
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_STOP_WITHIN, _ASK_AGAIN = 20.0, 3.0


def view(store: Store) -> View:
    """The scheduler's own or, when it is not running, one made from the job folders."""
    if line := daemon.connect(store.home):
        return line.call(Ask(everything=True), View)
    running: list[Grant] = []
    waiting: list[Request] = []
    for job in store.each(store.active()):
        if job.submission.by.is_here and job.spec.backend in (None, "builtin"):
            tasks = job.tasks.values()
            started = (task.id for task in tasks if task.state.started)
            running += [Grant(str(id), offers.terms(job, id.task), 0) for id in started]
            waiting += offers.requests(job, [task for task in tasks if task.state.waiting], "")
    config = machine.in_force(machine.stored_config(store.home))
    return View(config, running=tuple(running), waiting=tuple(waiting))


def host(store: Store) -> HostInfo:
    seen = view(store)
    has, held = seen.config.resources, [grant.request.resources for grant in seen.running]
    used = Capacity(
        cpus=sum(one.total_cpus for one in held),
        memory=sum(one.memory or 0 for one in held),
        disk=sum(one.disk or 0 for one in held),
        gpus=sum(one.gpus or 0 for one in held),
        licenses={name: sum(one.licenses.get(name, 0) for one in held) for name in has.licenses},
    )
    load = round(os.getloadavg()[0], 2)
    state = "full" if (used.cpus or 0) >= (has.cpus or 0) else "busy" if held else "idle"
    reason = f"the load is over {has.max_load:g}" if load > (has.max_load or load) else ""
    return HostInfo(socket.gethostname(), state, has, used, load, reason)


def queues(store: Store) -> list[QueueInfo]:
    seen = view(store)
    running = Counter(grant.request.queue for grant in seen.running)
    waiting: Counter[str] = Counter()
    for request in seen.waiting:
        waiting[request.queue] += len(request.tasks) or 1
    dropped = sorted((running + waiting).keys() - seen.config.queues.keys())
    known = {**seen.config.queues, **dict.fromkeys(dropped, Queue(enabled=False))}
    return [QueueInfo(name, queue, running[name], waiting[name]) for name, queue in known.items()]


def status(home: Path) -> ServerStatus:
    seen, launcher = view(Store(home)), Daemon(home, "launcher").find()
    if daemon.stop_mark(home).exists():
        state = "stopped"
    elif seen.pid:
        state = "running"
    else:
        state = "away" if daemon.shared_socket() or (launcher and launcher.socket) else "idle"
    return ServerStatus(
        *(socket.gethostname(), str(home), state, seen.pid or None),
        launcher_pid=launcher.process.pid if launcher else None,
        shared_by=seen.shared_by or None,
        role=seen.role if seen.shared_by else None,
        running=len(seen.running),
        waiting=sum(len(request.tasks) or 1 for request in seen.waiting),
    )


def start(home: Path, share: bool) -> None:
    before = status(home)
    daemon.stop_mark(home).unlink(missing_ok=True)
    if share and not Daemon(home, "shared").find():
        folder = shared.own_folder()
        if before.shared_by:
            raise NotAllowedError(f"you already share this machine from another home, at {folder}")
        Daemon(home, "shared").ensure()
        audit.record(home, "server start", "", f"shared at {folder}")
    elif before.state != "running":
        audit.record(home, "server start", "")
    daemon.start(home)
    if not daemon.shared_socket():
        Daemon(home, "scheduler").ensure()


def stop(home: Path) -> None:
    before, sharing = status(home), Daemon(home, "shared")
    if before.shared_by and not sharing.find():
        raise NotAllowedError(
            f"this machine's scheduler is shared by {before.shared_by}, and only they can stop it. "
            "`rvce job hold` keeps your own jobs from starting."
        )
    if before.state != "stopped" or before.pid:
        durable.private_folder(daemon.host_folder(home))
        daemon.stop_mark(home).touch(0o600)
        audit.record(home, "server stop", "")
    # The launcher goes first, or it would start another scheduler.
    for each in (Daemon(home, "launcher"), Daemon(home, "scheduler"), sharing):
        _end(each)


def change(home: Path, request: Change) -> View:
    if not daemon.shared_socket():
        Daemon(home, "scheduler").ensure()
    if not (line := daemon.connect(home)):
        raise BackendError("the scheduler is not running: see `rvce server status`")
    return line.call(request, View)


def _end(one: Daemon) -> None:
    address, asked_at = one.find(), -_ASK_AGAIN
    began = time.monotonic()
    while address and not address.process.is_dead():
        waited = time.monotonic() - began
        if waited > _STOP_WITHIN:
            raise BackendError(f"the {one.name}, process {address.process.pid}, will not stop")
        # The exit that a signal raises is lost in a finalizer, and can strand a lock just taken.
        if waited >= asked_at + _ASK_AGAIN:
            asked_at = waited
            with contextlib.suppress(ProcessLookupError):
                os.kill(address.process.pid, signal.SIGTERM)
        time.sleep(0.01)


def check_control(
    backend: Backend, job: Job, request: Controlled, is_admin: Callable[[], bool]
) -> None:
    if request.verb == JobVerb.START and not is_admin():
        raise NotAllowedError("on a shared machine only an admin may put a job first")
    if request.alteration:
        altered = request.alteration.applied_to(job.spec)
        if _time_limits(backend.check(altered, lambda _: None)) != _time_limits(altered):
            raise UsageError(f"queue {altered.queue} has a time limit: alter `time` as well")


def _time_limits(spec: JobSpec) -> list[float | None]:
    return [own.resources.time for own in spec.shapes().values()]
