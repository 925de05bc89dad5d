"""The far half of a run: receive the tree, submit, follow, and send the results."""

from __future__ import annotations

import contextlib
import dataclasses

from rvce.core.errors import AskAgainError, DiskFullError, LinkError, NotFoundError
from rvce.core.messages.run import (
    Accepted,
    FetchNotes,
    Lookup,
    RunConfig,
    RunRequest,
)
from rvce.core.messages.sync import Offer
from rvce.core.model.ids import Id, is_own_job
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import durable
from rvce.core.sync.receive.receiver import Receiver
from rvce.core.sync.scan import Source
from rvce.core.sync.send.sender import Sender
from rvce_server.agent.context import Context, Handlers
from rvce_server.jobs import follow
from rvce_server.workspace.folder import Workspace
from rvce_server.workspace.intake import Intake
from rvce_server.workspace.results import Results


class _Run:
    def __init__(self, request: RunRequest, context: Context, workspace: Workspace) -> None:
        self._request, self._channel = request, context.channel
        self._jobs = context.jobs
        self._workspace = workspace
        self._state = workspace.state
        if request.config:
            self._config = workspace.recall(request.config)
        else:
            self._config = workspace.remember(self._channel.receive(RunConfig))

    def run(self) -> None:
        request, channel = self._request, self._channel
        self._note_collected(request.collected)
        kind = Intake
        if request.token and self._config.chain:
            from rvce_server.workspace.chains.intake import ChainIntake

            kind = ChainIntake
        intake = kind(self._workspace, self._jobs, request, self._config)
        intake.check()
        if request.send or request.token:
            self._workspace.make_folders(self._config.mkdir)
        if request.send:
            pair = self._config.pair_name()
            receiver = Receiver(channel, self._state, pair, intake.policy, gate=intake)
            channel.send(receiver.receive(channel.receive(Offer)), more=True)
        accepted = intake.conclude()
        channel.send(accepted, more=True)
        id, pair, sender = accepted.job, self._config.pair_name(request.fetch), None
        if id and request.places:
            channel.send(follow.places(self._jobs.open(id)), more=True)
        if request.live:
            from rvce_server.workspace.live.following import follow_live

            sender = follow_live(self._state, self._jobs, request, id, self._config, channel)
        elif id and request.follow:
            skip, full = request.may_skip, request.full_status
            follow.follow(self._jobs, id, request.cursor, channel, may_skip=skip, full=full)
        if request.fetch and (self._config.spec.fetch or request.fetch == FetchKind.ARCHIVE):
            if not sender:
                skip = request.skip_chunk_lists
                sender = Sender(channel, self._state, pair, skip_chunk_lists=skip)
                sender.meet(self._config.codecs, request.held)
            self._send_results(id, sender)
        elif request.follow and id and not self._jobs.open(id).spec.fetch:
            self._mark(id, "fetched")

    def _send_results(self, id: str, sender: Sender) -> None:
        request, channel, kind = self._request, self._channel, Results
        if id and self._jobs.open(id).chain:
            from rvce_server.workspace.chains.results import ChainResults

            kind = ChainResults
        elif request.chosen:
            from rvce_server.workspace.choosing.chosen import ChosenResults

            kind = ChosenResults
        results = kind(self._state, self._jobs, request, id, self._config.spec.fetch)
        source, notes = results.scan(), results.notes()
        final = bool(id) and request.fetch == FetchKind.RESULTS and not notes.unfinished
        if final and not request.follow:
            ending = follow.ending(self._jobs, self._jobs.open(id), Id.parse(id))
            notes = dataclasses.replace(notes, ending=ending)
        if notes != FetchNotes():
            channel.send(notes, more=True)

        def scan_again() -> Source:
            again = results.scan()
            if final and results.notes().lost != notes.lost:  # the near end must hear of it
                raise LinkError("the results changed while they were sent")
            return again

        sender.send(source, scan_again)
        if results.conclude() and final and not notes.partial:
            self._mark(id, "salvaged" if notes.lost or notes.left else "fetched")

    def _note_collected(self, name: str) -> None:
        """Late news counts only for the round whose token it names."""
        id, _, mark = name.partition("@")
        with contextlib.suppress(NotFoundError):
            if mark and self._jobs.open(id).submission.token.startswith(mark):
                self._mark(id, "fetched")

    def _mark(self, id: str, name: str) -> None:
        with contextlib.suppress(NotFoundError, OSError):
            job = self._jobs.open(id)
            # A task that was run again was all that its job still owed.
            rest_came = self._request.follow and job.is_marked("fetched", rounds_ago=1)
            if job.final and (is_own_job(id) or rest_came) and not job.is_marked(name):
                job.mark(name)


def _run(request: RunRequest, context: Context) -> None:
    workspace = Workspace(request.dir)
    try:
        _Run(request, context, workspace).run()
    except (OSError, DiskFullError) as error:
        failure = durable.explained(error, folder=workspace.path)
        if durable.is_full(error) and workspace.state.store.make_room():
            raise AskAgainError(str(failure)) from None
        raise failure from None


def _lookup(request: Lookup, context: Context) -> Accepted:
    id = context.jobs.find(request.token) or ""
    origin = (
        context.jobs.open(id).submission.origin if id and context.jobs.store.has(int(id)) else None
    )
    rest = []
    if id and request.chain:
        from rvce_server.runner.chains import members

        rest = members.ids(context.jobs.store, request.token)
    return Accepted(id, version=origin.version if origin else None, rest=tuple(rest))


HANDLERS: Handlers = {
    RunRequest: _run,
    Lookup: _lookup,
}
