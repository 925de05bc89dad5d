"""The back end itself: one driver for every dialect."""

from __future__ import annotations

import functools
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import BackendError, UsageError
from rvce.core.model.ids import Id
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce.core.text import duration_text
from rvce_server.backends.base import Backend, View
from rvce_server.backends.cluster import (
    backlog,
    dependencies,
    outputs,
    requests,
    submitting,
    verdicts,
)
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import Request
from rvce_server.backends.cluster.poll_cache import Listing
from rvce_server.backends.cluster.poller import Poller
from rvce_server.backends.cluster.submissions import SubmissionRecord, Submissions, last_line
from rvce_server.backends.cluster.update import attempt_key
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.store.store import Store
from rvce_server.system import login

_SUBMIT_PATIENCE = 12.0  # for a clear answer; after that any later poll finishes the submission
_QUEUE_VERBS = (JobVerb.HOLD, JobVerb.RELEASE, JobVerb.START)


class Cluster(Backend):
    """Hands jobs to the scheduler of the back end `name`."""

    def __init__(self, name: str, store: Store) -> None:
        super().__init__(name, store)
        self._poller = Poller(name, store)
        self._cached: Submissions | None = None

    @functools.cached_property
    def _scheduler(self) -> SchedulerCommands:
        return SchedulerCommands(self.name, login.capture().env)

    def check(self, spec: JobSpec, notice: Callable[[str], None]) -> JobSpec:
        for name in (*spec.after, *spec.after_any, *spec.after_fail):
            other = self.store.open(Id.parse(name).job)
            if not other.final and other.spec.backend != self.name:
                raise UsageError(f"{self.name} cannot wait for job {name}, which it does not run")
        drafts = self._drafts(spec)
        for _, request in drafts:
            self._scheduler.dialect.submit(request)  # it may refuse
        if spec.builds or spec.shape(1):  # or a refusal would come after that, or other tasks
            self._try(drafts)
        return spec

    def preview(self, spec: JobSpec) -> str:
        dialect, drafts = self._scheduler.dialect, self._drafts(spec)
        commands = [dialect.submit(request) for _, request in drafts]
        self._try(drafts)
        file = drafts[0][1].file
        folder = spec.workspace if dialect.submits_from_workspace else str(file.parent)
        lines = [f"cd {shlex.quote(folder)}", *map(shlex.join, commands), f"# {file.name}:"]
        lines += [f"#   {line}" for line in requests.batch_file(*drafts[0]).splitlines()]
        return "\n".join(lines)

    def _drafts(self, spec: JobSpec) -> list[tuple[SubmissionRecord, Request]]:
        """What would be submitted, with words in capitals for what is not known until then."""
        indices = spec.tasks.indexes() if spec.tasks else []
        begin = spec.start_at or (spec.start_in and time.time() + spec.start_in)
        waits = dependencies.look_up(self.store, spec)
        folder = self.store.home / "jobs" / "ID" / "cluster"
        scheduler, site = self._scheduler, self._scheduler.site(spec)
        drafts: list[tuple[SubmissionRecord, Request]] = []
        if not waits.can_be_told(scheduler, spec):
            waits.after = []  # it is submitted once they are met
        pieces = []
        for rest in requests.by_shape(spec, indices):
            while rest:
                size = requests.piece(site, spec, rest)
                pieces.append(rest[:size])
                del rest[:size]
        for piece in pieces or [[]]:
            draft = requests.draft(scheduler, spec, piece, 1, waits)
            record = replace(draft, number=len(drafts) + 1, token="TOKEN")
            behind = ["PREVIOUS"] if drafts and requests.chains(scheduler, spec) else []
            request = requests.request_for(record, spec, site, folder, spec.hold, begin, behind)
            drafts.append((record, request))
        return drafts

    def _try(self, drafts: list[tuple[SubmissionRecord, Request]]) -> None:
        """Ask whether the scheduler would take a submission of each shape, if it can be asked."""
        dialect, tried = self._scheduler.dialect, None
        for record, request in drafts:
            spec = request.spec
            if not dialect.trial_flag or spec.resources == tried:
                continue
            tried = spec.resources
            command = dialect.submit(replace(request, after=record.after))
            trial, first = [*command[:-1], dialect.trial_flag], next(iter(record.members))
            reply = self._scheduler.run(trial, given="#!/bin/sh\n", extra=spec.extra)
            excused = dialect.trial_excuse and dialect.trial_excuse in reply.complaint
            excused = excused or (bool(spec.dependencies) and reply.says(dialect.bad_dependency))
            if not excused and (error := submitting.refusal(dialect, reply, spec, first)):
                raise error

    def submit(self, job: Job) -> None:
        records = self._records(job)
        submitter = submitting.Submitter(self._scheduler_of(records), records)
        try:
            submitter.top_up()
        except BackendError as error:
            submitter.fail([*job.tasks.values()], error)
        deadline = time.time() + _SUBMIT_PATIENCE
        while not all(map(records.id, records.live())):
            due = max(self._poller.cache.read().next_ask, time.time() + 0.2)
            if due > deadline:
                return
            time.sleep(max(0, due - time.time()))
            self._poller.poll()
            job.refresh()
            records.refresh()

    def poll(self, jobs: Sequence[Job]) -> None:
        self._poller.poll()

    def views(self, job: Job) -> dict[int | None, View]:
        records, listing = self._records(job), self._poller.cache.read()
        views = {index: _view(records, listing, task) for index, task in job.tasks.items()}
        if (unsent := records.unsent()) and backlog.has(job):
            outside = View(reason=_why_outside(records, unsent))
            views |= {task.index: outside for task in unsent if task.state is not State.HELD}
        if None not in views and records.all:
            waiting = (views[i].reason for i, task in job.tasks.items() if task.state.waiting)
            ids = map(records.id, records.live() or reversed(records.all))
            id = _shown(next(filter(None, ids), None))
            views[None] = View(reason=next(waiting, ""), backend_id=id)
        return views

    def before_control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        records = self._records(job)
        scheduler = self._scheduler_of(records)
        if request.alteration:
            hosts, changes = scheduler.site(job.spec).hosts, []
            unfinished = (task.index for task in job.tasks.values() if not task.state.final)
            for indices in requests.by_shape(job.spec, unfinished):
                old = Request(job.spec.of_task(indices[0]), Path(), Path(), hosts=hosts)
                new = replace(old, spec=request.alteration.applied_to(old.spec))
                scheduler.dialect.submit(new)
                ids = self._ids(records, [job.tasks[index] for index in indices])
                changes += [(old, new, id) for id in ids]
            scheduler.alter(changes)
        elif request.verb in _QUEUE_VERBS:
            scheduler.dialect.control(request.verb, self._to_hold(records, tasks))  # it may refuse

    def control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        """Tell the scheduler. If it misses a cancel or a hold, the batch job obeys on starting."""
        verb, records = request.verb, self._records(job)
        if verb == JobVerb.CANCEL and not request.step:
            unstarted = [t for t in tasks if t.state is State.CANCELLED and not t.start]
            self._scheduler_of(records).try_control(verb, self._ids(records, unstarted))
            if unstarted:
                self._poller.see_to_waiting()
        elif request.alteration:  # a new nice value lifts a hold in Slurm
            held = [task for task in job.tasks.values() if task.state is State.HELD]
            self._scheduler_of(records).try_control(JobVerb.HOLD, self._to_hold(records, held))
        elif verb in _QUEUE_VERBS:
            ids = self._to_hold(records, tasks)
            self._poller.cache.forget(ids)
            scheduler = self._scheduler_of(records)
            scheduler.control(verb, ids)
            if verb == JobVerb.START:
                # Few sites allow `top`, which matters only if there was nothing else to do.
                lifted = job.spec.start_at or job.spec.hold
                (scheduler.try_control if lifted else scheduler.control)("top", ids)

    def _to_hold(self, records: Submissions, tasks: Sequence[Task]) -> list[str]:
        """The ids by which those of `tasks` that wait are held or released."""
        whole = not self._scheduler_of(records).dialect.holds_members
        return self._ids(records, [task for task in tasks if task.state.waiting], whole)

    def _ids(self, records: Submissions, tasks: Sequence[Task], whole: bool = False) -> list[str]:
        """The fewest ids that name these tasks and no other unfinished one.

        With `whole`, they may also name tasks that have started.
        """
        listing, ids, chosen = self._poller.cache.read(), [], set(tasks)
        for record in (record for record in records.all if record.only is None):
            held = [records.job.tasks[index] for index in record.members]
            held = [t for t in held if (now := records.of(t)) and now.token == record.token]
            id = records.id(record)
            if not id or chosen.isdisjoint(held) or listing.is_reused(record, id):
                continue
            others = [task.state for task in held if task not in chosen]
            if all(state.final or (whole and state.started) for state in others):
                ids.append(id)
            else:
                ids += [records.id_of(task) or id for task in held if task in chosen]
        return ids

    def await_results(self, job: Job) -> None:
        outputs.wait(job)

    def hosts(self) -> list[HostInfo]:
        dialect = self._scheduler.dialect
        return dialect.hosts(self._scheduler.output(dialect.host_command))

    def queues(self) -> list[QueueInfo]:
        dialect = self._scheduler.dialect
        first, *others = dialect.queue_commands
        details = [self._scheduler.run(command).out for command in others]
        return dialect.queues(self._scheduler.output(first), *details)

    def _records(self, job: Job) -> Submissions:
        if self._cached and self._cached.job is job:
            self._cached.refresh()
        else:
            self._cached = Submissions(job)
        return self._cached

    def _scheduler_of(self, records: Submissions) -> SchedulerCommands:
        dialect = records.all[-1].dialect if records.all else self._scheduler.dialect.name
        return SchedulerCommands.of(records.job, dialect)


def _view(records: Submissions, listing: Listing, task: Task) -> View:
    record, view = records.of(task), View()
    if not record or task.state.final:
        return View(backend_id=_shown(records.id_of(task)))
    if not (id := records.id(record)):
        trouble = last_line(records.path("unanswered", record))
        return View(reason=trouble and f"not yet accepted by {record.dialect}: {trouble}")
    if attempt_key(task) in listing.doubts and task.state.waiting:
        view = View(State.UNKNOWN, f"{record.dialect} no longer has it in its queue")
    elif entry := listing.find(record, id, task.index):
        view = verdicts.view(entry, task.state)
    reason = view.reason
    if task.state is State.QUEUED and not view.state:
        reason = reason or f"waiting for {record.dialect}"
    if listing.error:
        heard = duration_text(time.time() - max(listing.answered, records.job.submission.at))
        silence = f"no answer from {record.dialect} for {heard}: {listing.error}"
        reason = "; ".join(filter(None, [reason, silence]))
    return replace(view, reason=reason, backend_id=_shown(records.id_of(task)))


def _why_outside(records: Submissions, tasks: Sequence[Task]) -> str:
    if unmet := dependencies.of(records.job, tasks).unmet:
        return unmet
    said = [f"waits for room in the queue: {each.complaint}" for each in records.refusals()]
    return next(iter(said), "waits for its turn to be submitted")


def _shown(id: str | None) -> str | None:
    """As the scheduler's own commands take it, without the cluster's name."""
    return id and id.partition(";")[0]


backend = Cluster
