"""The far half of a run: receive the tree, submit, follow, and send the results."""

from __future__ import annotations

import contextlib
import dataclasses

from rvce.core.errors import NotFoundError
from rvce.core.messages.run import (
    Accepted,
    AwaitRelease,
    FetchNotes,
    Lookup,
    Preview,
    RunConfig,
    RunRequest,
)
from rvce.core.messages.sync import Offer
from rvce.core.model.ids import is_own_job
from rvce.core.model.verbs import FetchKind
from rvce.core.sync.plan import Policy
from rvce.core.sync.receive import commit
from rvce.core.sync.receive.receiver import Receiver
from rvce.core.sync.rules import Selection
from rvce.core.sync.send.sender import Sender
from rvce.core.wire.channel import Done
from rvce_server.agent.context import Context, Handlers
from rvce_server.backends.builtin.scheduler import daemon
from rvce_server.jobs import follow
from rvce_server.workspace.folder import Workspace, resolve
from rvce_server.workspace.leases import Leases
from rvce_server.workspace.results import Results


class _Run:
    def __init__(self, request: RunRequest, context: Context) -> None:
        self._request, self._channel = request, context.channel
        self._jobs = context.jobs
        self._workspace = workspace = Workspace(request.dir)
        self._state = workspace.state
        if request.config:
            self._config = workspace.recall(request.config)
        else:
            self._config = workspace.remember(self._channel.receive(RunConfig))
        self._spec = dataclasses.replace(self._config.spec, workspace=str(workspace.path))
        self._leases = Leases(self._state.folder, self._jobs, request)
        self._notices: list[str] = []

    def run(self) -> None:
        request, job = self._request, self._request.job
        self._note_fetched(request.collected, late=True)
        if request.token:
            self._check_job()
        if request.send or request.token:
            self._workspace.make_folders(self._config.mkdir)
        if request.send:
            self._receive_tree()
        if request.token:
            job = self._submit()
        replaced = self._leases.replaced
        notices = (*(f"job {old} was replaced" for old in replaced.values()), *self._notices)
        self._channel.send(Accepted(job, notices, tuple(replaced)), more=True)
        if job and request.follow:
            follow.follow(
                self._jobs,
                job,
                request.cursor,
                self._channel,
                may_skip=request.may_skip,
                full=request.full_status,
            )
        if request.fetch and (self._spec.fetch or request.fetch == FetchKind.ARCHIVE):
            self._send_results(job)
        elif request.follow:
            self._note_fetched(job)

    def _check_job(self) -> None:
        """Refuse now what `_submit` would, before the sync has cost or changed anything."""
        request = self._request
        if self._jobs.find(request.token):
            return
        if request.rerun:
            from rvce_server.jobs.manage import rerun

            if request.token not in self._jobs.open(request.job).tokens:  # else it was half made
                rerun.check(self._jobs, request.job, request.rerun, self._spec)
            if request.rerun.same:
                self._spec = self._jobs.open(request.job).spec
        else:
            if self._spec.backend == "builtin":
                daemon.warm_up(self._jobs.store.home)  # it starts while the files arrive
            self._jobs.check(self._spec)
        with commit.locked(self._state):
            for token in request.replaces:
                self._leases.forget(token)
            self._leases.guard_job(self._spec)

    def _receive_tree(self) -> None:
        config, force = self._config, self._request.force
        self._workspace.check_source_folder(config, force)
        policy = Policy(
            mirror=True,
            force=force,
            comes_back=Selection(config.spec.fetch or config.results).covers,
            guard=lambda paths: self._leases.guard_files(paths, config.spec.description),
        )
        receiver = Receiver(self._channel, self._state, config.pair_name(), policy)
        self._channel.send(receiver.receive(self._channel.receive(Offer)), more=True)

    def _submit(self) -> str:
        request, text = self._request, self._config.text
        with commit.locked(self._state):
            if not self._jobs.find(request.token):
                self._leases.guard_job(self._spec)
                self._leases.add(request.token, self._spec)
            if request.rerun:
                from rvce_server.jobs.manage import rerun

                return rerun.submit(self._jobs, request, self._spec, text)
            return self._jobs.submit(
                self._spec, request.token, text, actor=request.actor, notice=self._notices.append
            )

    def _send_results(self, job: str) -> None:
        request = self._request
        rules = self._config.spec.fetch
        results = Results(self._state, self._jobs, self._leases, job, request.fetch, rules)
        source = results.scan()
        notes = results.notes(source)
        if notes != FetchNotes():
            self._channel.send(notes, more=True)
        pair = self._config.pair_name(request.fetch)
        sender = Sender(self._channel, self._state, pair, skip_chunk_lists=request.skip_chunk_lists)
        sender.memory.note_codecs(self._config.codecs)
        if not sender.memory.catch_up(request.held) and not request.held:
            sender.memory.forget()
        sender.send(source, results.scan)
        if request.fetch == FetchKind.RESULTS and not notes.unfinished:
            self._note_fetched(job)

    def _note_fetched(self, id: str, *, late: bool = False) -> None:
        """`late` news may be of an earlier round, so it does not count after a rerun."""
        if not id or self._jobs.was_fetched(id):
            return
        with contextlib.suppress(NotFoundError, OSError):
            job = self._jobs.open(id)
            # A task that was run again was all that its job still owed.
            whole = is_own_job(id) or (
                self._request.follow and self._jobs.was_fetched(id, rounds_ago=1)
            )
            if job.final and whole and not (late and job.round > 1):
                self._jobs.mark_fetched(id)


def _lookup(request: Lookup, context: Context) -> Accepted:
    return Accepted(context.jobs.find(request.token) or "")


def _preview(request: Preview, context: Context) -> Accepted:
    spec = dataclasses.replace(request.spec, workspace=str(resolve(request.dir)))
    return Accepted(notices=(context.jobs.preview(spec),))


def _await_release(request: AwaitRelease, context: Context) -> Done:
    jobs = context.jobs
    for job in request.jobs:
        while jobs.holds_workspace(job):
            jobs.await_end(job, 1)
            context.channel.poll()  # raises once nobody is waiting
    return Done()


HANDLERS: Handlers = {
    RunRequest: lambda request, context: _Run(request, context).run(),
    Lookup: _lookup,
    Preview: _preview,
    AwaitRelease: _await_release,
}
