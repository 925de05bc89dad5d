"""The back end itself: one driver for every dialect."""

from __future__ import annotations

import functools
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import UsageError
from rvce.core.model.ids import Id
from rvce.core.model.queues import HostInfo, QueueInfo
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.model.units import duration_text
from rvce_server.backends.base import Backend, View
from rvce_server.backends.cluster import dependencies, outputs, submitting, verdicts
from rvce_server.backends.cluster.dialect import Command, Request
from rvce_server.backends.cluster.poll_cache import Listing
from rvce_server.backends.cluster.poller import Poller, attempt_key
from rvce_server.backends.cluster.scheduler import Scheduler
from rvce_server.backends.cluster.submissions import SubmissionRecord, Submissions, last_line
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store
from rvce_server.system import login

_SUBMIT_PATIENCE = 12.0  # for a clear answer; after that any later poll finishes the submission


class Cluster(Backend):
    def __init__(self, name: str, store: Store) -> None:
        super().__init__(name, store)
        self._watch = Poller(name, store)
        self._cached: Submissions | None = None

    @functools.cached_property
    def _scheduler(self) -> Scheduler:
        return Scheduler(self.name, login.capture().env)

    def check(self, spec: JobSpec, notice: Callable[[str], None]) -> JobSpec:
        for name in (*spec.after, *spec.after_any, *spec.after_fail):
            other = self.store.open(Id.parse(name).job)
            if not other.final and other.spec.backend != self.name:
                raise UsageError(f"{self.name} cannot wait for job {name}, which it does not run")
        commands = [self._scheduler.dialect.submit(request) for _, request in self._drafts(spec)]
        if spec.build:  # or a refusal would come only after it
            self._try(commands[0])
        return spec

    def preview(self, spec: JobSpec) -> str:
        dialect, drafts = self._scheduler.dialect, self._drafts(spec)
        commands = [dialect.submit(request) for _, request in drafts]
        self._try(commands[0])
        file = drafts[0][1].file
        folder = spec.workspace if dialect.submits_from_workspace else str(file.parent)
        lines = [f"cd {shlex.quote(folder)}", *map(shlex.join, commands), f"# {file.name}:"]
        lines += [f"#   {line}" for line in submitting.batch_file(*drafts[0]).splitlines()]
        return "\n".join(lines)

    def _drafts(self, spec: JobSpec) -> list[tuple[SubmissionRecord, Request]]:
        """What would be submitted, with words in capitals for what is not known until then."""
        indices = spec.tasks.indexes() if spec.tasks else []
        begin = spec.start_at or (spec.start_in and time.time() + spec.start_in)
        waits = dependencies.look_up(self.store, spec)
        folder = self.store.home / "jobs" / "ID" / "cluster"
        drafts = []
        for n, draft in enumerate(submitting.plan(self._scheduler, spec, indices, 1, waits)):
            ticket, behind = replace(draft, number=n + 1, token="TOKEN"), "PREVIOUS" * bool(n)
            request = submitting.request_for(ticket, spec, folder, spec.hold, begin, behind)
            drafts.append((ticket, request))
        return drafts

    def _try(self, command: Command) -> None:
        """Ask whether the scheduler would take a submission, where it can be asked."""
        if flag := self._scheduler.dialect.trial_flag:
            reply = self._scheduler.run([*command[:-1], flag], given="#!/bin/sh\n")
            error = submitting.refusal(self._scheduler, reply)
            # A trial also fails for nodes that are only down, which a real job would wait for.
            if error and "not available" not in reply.complaint:
                raise error

    def submit(self, job: Job) -> None:
        tickets = self._tickets(job)
        submitting.Submitter(self._scheduler_of(tickets), tickets).submit([*job.tasks.values()])
        deadline = time.time() + _SUBMIT_PATIENCE
        while not all(map(tickets.id, tickets.live())):
            due = max(self._watch.board.read().next_ask, time.time() + 0.2)
            if due > deadline:
                return
            time.sleep(max(0, due - time.time()))
            self._watch.poll()
            job.refresh()
            tickets.refresh()

    def poll(self, jobs: Sequence[Job]) -> None:
        self._watch.poll()

    def views(self, job: Job) -> dict[int | None, View]:
        tickets, listing = self._tickets(job), self._watch.board.read()
        views = {index: _view(tickets, listing, task) for index, task in job.tasks.items()}
        if None not in views and tickets.all:
            waiting = (views[i].reason for i, task in job.tasks.items() if task.state.waiting)
            latest = next(iter(tickets.live()), tickets.all[-1])
            views[None] = View(reason=next(waiting, ""), backend_id=tickets.id(latest))
        return views

    def before_control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        tickets = self._tickets(job)
        scheduler = self._scheduler_of(tickets)
        if request.alteration:
            old = Request(job.spec, Path(), Path())
            new = replace(old, spec=request.alteration.applied_to(job.spec))
            scheduler.dialect.submit(new)
            for id in self._ids(tickets, [t for t in job.tasks.values() if not t.state.final]):
                for command in scheduler.dialect.alter(old, new, id):
                    scheduler.insist(command)
        elif request.verb in ("hold", "release", "start"):
            waiting = [task for task in tasks if task.state.waiting]
            scheduler.dialect.control(request.verb, self._ids(tickets, waiting))  # it may refuse

    def control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        """If the scheduler misses a cancel or a hold, the batch job obeys it on starting."""
        verb, tickets = request.verb, self._tickets(job)
        if verb == "cancel" and not request.step:
            unstarted = [t for t in tasks if t.state is State.CANCELLED and not t.start]
            self._scheduler_of(tickets).suggest(verb, self._ids(tickets, unstarted))
        elif request.alteration:  # a new nice value lifts a hold in Slurm
            held = [task for task in job.tasks.values() if task.state is State.HELD]
            self._scheduler_of(tickets).suggest("hold", self._ids(tickets, held))
        elif verb in ("hold", "release", "start"):
            ids = self._ids(tickets, [task for task in tasks if task.state.waiting])
            self._watch.board.forget(ids)
            scheduler = self._scheduler_of(tickets)
            scheduler.tell(verb, ids)
            if verb == "start":  # few sites allow this, which matters only if it was all to do
                lifted = job.spec.start_at or job.spec.hold
                (scheduler.suggest if lifted else scheduler.tell)("top", ids)

    def _ids(self, tickets: Submissions, tasks: Sequence[Task]) -> list[str]:
        """The fewest ids that name these tasks and no other unfinished one."""
        listing, ids, chosen = self._watch.board.read(), [], set(tasks)
        for ticket in (ticket for ticket in tickets.all if ticket.only is None):
            held = [tickets.job.tasks[index] for index in ticket.members]
            held = [t for t in held if (now := tickets.of(t)) and now.token == ticket.token]
            id = tickets.id(ticket)
            if not id or chosen.isdisjoint(held) or listing.is_reused(ticket, id):
                continue
            if all(task in chosen or task.state.final for task in held):
                ids.append(id)
            else:
                ids += [tickets.id_of(task) or id for task in held if task in chosen]
        return ids

    def await_results(self, job: Job) -> None:
        outputs.wait(job)

    def hosts(self) -> list[HostInfo]:
        dialect = self._scheduler.dialect
        return dialect.hosts(self._scheduler.insist(dialect.host_command))

    def queues(self) -> list[QueueInfo]:
        dialect = self._scheduler.dialect
        first, *others = dialect.queue_commands
        details = [self._scheduler.run(command).out for command in others]
        return dialect.queues(self._scheduler.insist(first), *details)

    def _tickets(self, job: Job) -> Submissions:
        if self._cached and self._cached.job is job:
            self._cached.refresh()
        else:
            self._cached = Submissions(job)
        return self._cached

    def _scheduler_of(self, tickets: Submissions) -> Scheduler:
        dialect = tickets.all[-1].dialect if tickets.all else self._scheduler.dialect.name
        return Scheduler(self.name, tickets.job.login().env, dialect)


def _view(tickets: Submissions, listing: Listing, task: Task) -> View:
    ticket, view = tickets.of(task), View()
    if not ticket or task.state.final:
        return View(backend_id=tickets.id_of(task))
    if not (id := tickets.id(ticket)):
        trouble = last_line(tickets.path("unanswered", ticket))
        return View(reason=trouble and f"not yet accepted by {ticket.dialect}: {trouble}")
    if attempt_key(task) in listing.doubts and task.state.waiting:
        view = View(State.UNKNOWN, f"{ticket.dialect} no longer has it in its queue")
    elif entry := listing.find(ticket, id, task.index):
        view = verdicts.view(entry, task.state)
    reason = view.reason
    if task.state is State.QUEUED and not view.state:
        reason = reason or f"waiting for {ticket.dialect}"
    if listing.error:
        heard = duration_text(time.time() - max(listing.answered, tickets.job.submission.at))
        silence = f"no answer from {ticket.dialect} for {heard}: {listing.error}"
        reason = "; ".join(filter(None, [reason, silence]))
    return replace(view, reason=reason, backend_id=tickets.id_of(task))
