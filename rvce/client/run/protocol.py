"""The near half of a run: send, submit, follow and fetch, in one flight if nothing goes wrong.

`phases.py` has the table that it follows. The far half is the agent's `run.py`.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rvce.client.outcome import Moved, Outcome
from rvce.client.remote.following import Follower
from rvce.client.remote.session import Session
from rvce.client.run.fetch_filter import FetchFilter
from rvce.client.run.journal import RunJournal, Seen, Submitted, Timing
from rvce.client.run.outgoing import Outgoing, note_fetched
from rvce.client.run.phases import TRANSITIONS, Event, Phase
from rvce.client.run.plan import RunOptions, RunPlan
from rvce.client.run.similar_files import add_similar
from rvce.client.run.sync_pair import SyncPair
from rvce.core.errors import (
    ConfigUnknownError,
    LinkError,
    MissingResultError,
    ProtocolError,
    WorkspaceBusyError,
)
from rvce.core.log import suppressed
from rvce.core.messages.run import Accepted, FetchNotes, Lookup, RunRequest
from rvce.core.messages.sync import Committed, Offer
from rvce.core.model.ids import Id
from rvce.core.model.status import Cursor, JobStatus, State
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import Progress
from rvce.core.sync.plan import Policy
from rvce.core.sync.receive.receiver import Receiver
from rvce.core.sync.send.sender import Sender
from rvce.core.text import some
from rvce.core.wire.channel import Channel

_log = logging.getLogger(__name__)


class RunProtocol:
    """Carries one run through its phases, across reconnections.

    With no `journal`, nothing is kept for `rvce resume`. With `in_doubt`, an earlier command may
    have submitted the job. With `quick`, the far end examines only the paths that have changed.
    """

    def __init__(
        self,
        session: Session,
        folder: Path,
        plan: RunPlan,
        outgoing: Outgoing,
        options: RunOptions,
        journal: RunJournal | None = None,
        *,
        in_doubt: bool = False,
        quick: bool = False,
    ) -> None:
        self._session, self._plan, self._journal = session, plan, journal
        self._outgoing, self._state = outgoing, outgoing.state
        self._detach = options.detach and bool(plan.token)
        self._full_status, self._quick = options.full_status, quick
        self.pair = SyncPair(folder, plan)
        self.job = journal.job if journal else ""
        unsubmitted = Phase.LOOK_UP if in_doubt and plan.token else Phase.SEND
        self.phase = Phase.FOLLOW if self.job else unsubmitted
        self.outcome = Outcome(job=JobStatus(self.job) if self.job else None)
        self.replaced: tuple[str, ...] = ()  # the tokens of the jobs that this run cancelled
        self.collected = False  # the results of a job that has ended are here
        self._follower = Follower(self.job, journal.cursor if journal else Cursor())
        self._unconfirmed = Moved()  # sent, but a cut came before its `Committed`
        self._best: dict[tuple[str, int], int] = {}
        self._largest = {"send": 0, "fetch": 0}  # of the transfers that were begun
        self._began = _Stopwatch()

    def run(self) -> None:
        """Go on until the run is done or detached."""
        resumed = self.phase is Phase.LOOK_UP
        if self._plan.send and self.phase is Phase.SEND:
            for note in self._outgoing.source.notes:
                self._session.observer.on_warning(note)
        try:
            self._session.converse(self._converse)
        except ConfigUnknownError:
            self.pair.note(config=b"", collected=self.pair.known.collected)
            self._session.converse(self._converse)
        except WorkspaceBusyError:
            # The job in the way may be this run's own, submitted late by the agent before a cut.
            if self._plan.token and not self.job and (resumed or self._session.reconnects):
                self._on(Event.IN_DOUBT)
                self._session.converse(self.look_up)
            if not self.job:
                raise
            self._session.converse(self._converse)

    def look_up(self, channel: Channel) -> None:
        """If it is in doubt, find out whether the job exists."""
        if self.phase is Phase.LOOK_UP:
            channel.send(Lookup(self._plan.token))
            if (reply := channel.receive(Accepted)).job:
                self._accept(reply)
            else:
                self._on(Event.NO_JOB)

    def _on(self, event: Event) -> None:
        before, self.phase = self.phase, TRANSITIONS[self.phase, event]
        _log.debug("run: %s, %s: now %s", before, event, self.phase)

    def _converse(self, channel: Channel) -> None:
        """One connection's share: a request for the phases that are left, then each in turn."""
        self.look_up(channel)
        if self.phase is not Phase.DETACHED:
            self._accept(self._ask(channel))
        if self.phase is Phase.FOLLOW:
            self._follow(channel)
        if self.phase is Phase.FETCH:
            if self._plan.fetch:
                self._fetch(channel)
            self._on(Event.FETCHED)

    def _ask(self, channel: Channel) -> Accepted:
        sending = bool(self._plan.send) and self.phase is Phase.SEND
        with self._lock("sending") if sending else contextlib.nullcontext():
            request = self._request(sending)
            try:
                channel.send(request, more=True)
                if not request.config:
                    channel.send(self.pair.config, more=True)
                if sending:
                    self._send(channel)
                reply = channel.receive(Accepted)
            except LinkError:
                # A request that had not all left cannot have been submitted.
                if request.token and not channel.backlog:
                    self._on(Event.IN_DOUBT)
                raise
        self.pair.note(config=self.pair.config.digest())
        return reply

    def _request(self, sending: bool) -> RunRequest:
        plan, known, new = self._plan, self.pair.known, self.phase is Phase.SEND
        digest = self.pair.config.digest()
        fetch = FetchKind.NOTHING if self._detach else plan.fetch
        return RunRequest(
            dir=plan.remote.dir,
            config=digest if known.order == digest else b"",
            send=sending,
            token=plan.token if new else "",
            job=self.job or plan.job,
            rerun=plan.rerun if new else None,
            force=plan.force,
            replace=plan.replace,
            replaces=plan.replaces if new else (),
            actor=plan.actor,
            follow=bool(plan.token) and not self._detach and self.phase is not Phase.FETCH,
            cursor=self._follower.cursor,
            may_skip=self._session.observer.may_skip_output,
            full_status=self._full_status,
            fetch=fetch,
            held=self._state.manifest(f"in-{self.pair.name(fetch)}").tag if fetch else b"",
            skip_chunk_lists=self._session.stalls > 1,
            collected=known.collected,
        )

    def _send(self, channel: Channel) -> None:
        sender = Sender(
            channel,
            self._state,
            self.pair.name(),
            self._progress("send"),
            quick=self._quick,
            skip_chunk_lists=self._session.stalls > 1,
            add_similar=add_similar,
        )
        try:
            sent = self._report(sender.send(self._outgoing.source, self._outgoing.scan))
        except LinkError:
            if sender.delivered and self._unconfirmed == Moved():
                self._unconfirmed = _moved_by(sender.delivered)  # now, as its base will move on
            raise
        if sent != Moved():
            self.outcome.sent, self._unconfirmed = self.outcome.sent + sent, Moved()

    def _accept(self, reply: Accepted) -> None:
        self.outcome.sent += self._unconfirmed
        self._unconfirmed = Moved()
        for notice in reply.notices:
            self._session.observer.on_notice(notice)
        self.replaced += reply.replaced
        if self.phase.accepted:
            return
        self._session.progressed()
        if self._plan.token:
            self.job = self._follower.id = self._plan.job or _checked_id(reply.job)
            self.outcome.job = JobStatus(self.job)
            self._note(Submitted(self.job), self._began.timing("send"))
        self._on(Event.SUBMITTED if self.job else Event.SYNCED)
        if self._detach:
            self._on(Event.DETACH)

    def _follow(self, channel: Channel) -> None:
        self.outcome.job = self._follower.receive(
            channel, self._session, lambda: self._note(Seen(self._follower.cursor))
        )
        self._began = _Stopwatch()
        self._on(Event.ENDED)

    def _fetch(self, channel: Channel) -> None:
        kind, notes = self._plan.fetch, FetchNotes()
        frame = channel.receive_frame()
        if frame.command == FetchNotes.CODE:
            notes, frame = frame.parse(FetchNotes), channel.receive_frame()
        first = frame.parse(Offer)
        policy = Policy(mirror=False, accepts=FetchFilter(self._plan, self.job).accepts)
        with self._lock("fetching"):
            name, progress = self.pair.name(kind), self._progress("fetch")
            committed = Receiver(channel, self._state, name, policy, progress).receive(first)
        if kind is FetchKind.RESULTS and committed.files:
            note_fetched(self._state, self._state.manifest(f"in-{name}").rows)
        self.collected = kind is FetchKind.RESULTS and not notes.unfinished
        if self.collected:
            self.pair.note(collected=self.job or self._plan.job)
        with suppressed("confirming a fetch", LinkError):  # the next request says it too
            channel.send(Committed(), more=True)
        self.outcome.fetched += self._report(committed)
        self._note(self._began.timing("fetch"))
        for warning in notes.warnings:
            self._session.observer.on_warning(warning)
        if notes.missing and not (notes.unfinished and kind is FetchKind.RESULTS):
            job = self.outcome.job
            explained = kind is not FetchKind.RESULTS or (job and job.state is not State.SUCCESS)
            hint = "" if explained else " Add `optional=yes` to an entry that may be absent."
            self.outcome.error = MissingResultError(
                f"nothing at the far end matches {some(notes.missing)}.{hint}"
            )

    def _report(self, committed: Committed) -> Moved:
        for warning in committed.warnings:
            self._session.observer.on_warning(warning)
        return Moved(committed.files, committed.size, committed.removed)

    def _progress(self, direction: str) -> Progress:
        """A progress callback that shows a transfer going on from where it was cut."""
        whole = self._largest[direction]

        def report(done: int, total: int) -> None:
            # After a cut the total is what is left, so any new figure means that bytes stuck.
            if done > self._best.get((direction, total), -1):
                self._best[direction, total] = done
                self._session.progressed()
            self._largest[direction] = max(self._largest[direction], total)
            kept = max(0, whole - total)
            self._session.observer.on_transfer(direction, kept + done, kept + total)

        return report

    def _note(self, *entries: Submitted | Seen | Timing) -> None:
        if self._journal:
            self._journal.note(*entries)

    @contextlib.contextmanager
    def _lock(self, activity: str) -> Iterator[None]:
        lock = Lock(durable.private_folder(self._state.sync) / activity)
        if not lock.take():
            self._session.observer.on_notice(f"waiting: another rvce command is {activity} here")
            lock.wait()
        try:
            yield
        finally:
            lock.release()


class _Stopwatch:
    def __init__(self) -> None:
        self._began, self._cpu = time.time(), time.process_time()

    def timing(self, name: str) -> Timing:
        cpu = time.process_time() - self._cpu
        return Timing(name, self._began, time.time(), cpu, _peak_memory())


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


def _moved_by(change: Change) -> Moved:
    removed = sum(not manifest.is_folder(change.base[path]) for path in change.removes)
    return Moved(*manifest.tally(change.puts.values()), removed)


def _checked_id(job: str) -> str:
    id = Id.read(job)
    if not id or id != Id(id.job):
        raise ProtocolError("the other end answered with something that is not a job id")
    return job
