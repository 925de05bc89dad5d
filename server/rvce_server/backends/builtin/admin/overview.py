"""The builtin queue's answers to `rvce hosts` and `rvce queue list`. It starts nothing."""

from __future__ import annotations

import os
import socket
from collections import Counter

from rvce.core.model.queues import Capacity, HostInfo, Queue, QueueInfo
from rvce_server.backends.builtin.scheduler import daemon, machine, offers
from rvce_server.backends.builtin.scheduler.model import Grant, Request
from rvce_server.backends.builtin.scheduler.protocol import Ask, View
from rvce_server.store.store import Store


def view(store: Store) -> View:
    """The scheduler's own or, when it is not running, one made from the job folders."""
    if line := daemon.connect(store.home):
        return line.call(Ask(everything=True), View)
    running: list[Grant] = []
    waiting: list[Request] = []
    for job in store.each(store.active()):
        if job.submission.by.is_here and job.spec.backend in (None, "builtin"):
            tasks, terms = job.tasks.values(), offers.terms(job)
            running += [Grant(str(task.id), terms, 0) for task in tasks if task.state.started]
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
