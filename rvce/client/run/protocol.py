"""The near half of a run: send, submit, follow and fetch, in one flight if nothing goes wrong.

After a cut, the same request is made again for whatever phases are left.
"""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rvce.client.outcome import Moved, Outcome
from rvce.client.remote.following import Follower
from rvce.client.remote.session import Session
from rvce.client.run.fetch_filter import FetchFilter
from rvce.client.run.journal import Phase, RunJournal, RunPlan, Seen, Submitted
from rvce.client.run.outgoing import Outgoing, note_fetched
from rvce.client.run.similar_files import add_similar
from rvce.client.run.sync_pair import SyncPair
from rvce.core.errors import (
    ConfigUnknownError,
    LinkError,
    MissingResultError,
    ProtocolError,
    WorkspaceBusyError,
)
from rvce.core.messages.run import Accepted, FetchNotes, Lookup, RunRequest
from rvce.core.messages.sync import Committed, Offer
from rvce.core.model.status import Cursor, JobStatus, State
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


class RunProtocol:
    """With no `journal`, nothing is kept for `rvce resume`."""

    def __init__(
        self,
        session: Session,
        folder: Path,
        intent: RunPlan,
        outgoing: Outgoing,
        journal: RunJournal | None = None,
        outcome: Outcome | None = None,
    ) -> None:
        self._session, self._intent, self._journal = session, intent, journal
        self._outgoing, self._state = outgoing, outgoing.state
        self.pairing = SyncPair(folder, intent)
        self.outcome = outcome or Outcome()
        self.job = journal.job if journal else ""
        self.replaced: tuple[str, ...] = ()
        self.collected = False  # the results of a job that has ended are here
        self.in_doubt = False  # the far end may have a job that is not known here
        self.follow, self.full_status, self.quick = True, False, False
        self.accepted = bool(self.job)
        self._follower: Follower | None = None
        self._unconfirmed = Moved()  # sent, but a cut came before its `Committed`
        self._best: dict[tuple[str, int], int] = {}
        self._largest = {"send": 0, "fetch": 0}  # of the transfers that were begun
        self._began = _Stopwatch()

    def run(self) -> None:
        resumed = self.in_doubt
        if self._intent.send and not self.accepted and not resumed:
            for note in self._outgoing.source.notes:
                self._session.observer.on_warning(note)
        try:
            self._session.converse(self._converse)
        except ConfigUnknownError:
            self.pairing.note(order=b"", collected=self.pairing.known.collected)
            self._session.converse(self._converse)
        except WorkspaceBusyError:
            # The job in the way may be this run's own, submitted late by the agent before a cut.
            self.in_doubt = bool(self._intent.token) and (resumed or self._session.reconnects > 0)
            if self.in_doubt:
                self._session.converse(self.find_job)
            if not self.job:
                raise
            self._session.converse(self._converse)

    def find_job(self, channel: Channel) -> None:
        """Ask about the token before anything is synced under a job that may be running."""
        if self.in_doubt:
            channel.send(Lookup(self._intent.token))
            if (reply := channel.receive(Accepted)).job:
                self._accept(reply)
            self.in_doubt = False

    def _converse(self, channel: Channel) -> None:
        self.find_job(channel)
        if self.accepted and not self.follow:
            return
        sending = bool(self._intent.send) and not self.accepted
        with self._lock("sending") if sending else contextlib.nullcontext():
            request = self._request(sending)
            try:
                channel.send(request, more=True)
                if not request.order:
                    channel.send(self.pairing.order, more=True)
                if sending:
                    self._send(channel)
                reply = channel.receive(Accepted)
            except LinkError:
                # A request that had not all left cannot have been submitted.
                self.in_doubt = bool(request.token) and not channel.backlog
                raise
        self.pairing.note(order=self.pairing.order.digest())
        self._accept(reply)
        if self.job and request.follow:
            self._follow(channel)
        if request.fetch:
            self._fetch(channel)

    def _request(self, sending: bool) -> RunRequest:
        intent, known, new = self._intent, self.pairing.known, not self.accepted
        digest = self.pairing.order.digest()
        fetch = intent.fetch if self.follow else ""
        ended = self.outcome.job is not None and self.outcome.job.state.final
        return RunRequest(
            dir=intent.remote.dir,
            order=digest if known.order == digest else b"",
            send=sending,
            token=intent.token if new else "",
            job=self.job or intent.job,
            rerun=intent.rerun if new else None,
            force=intent.force,
            replace=intent.replace,
            replaces=intent.replaces if new else (),
            actor=intent.actor,
            follow=self.follow and bool(intent.token) and not ended,
            cursor=self._cursor(),
            may_skip=self._session.observer.may_skip_output,
            full_status=self.full_status,
            fetch=fetch,
            held=self._state.manifest(f"in-{self.pairing.name(fetch)}").tag if fetch else b"",
            skip_chunk_lists=self._session.stalls > 1,
            collected=known.collected,
        )

    def _cursor(self) -> Cursor:
        if self._follower:
            return self._follower.cursor
        return self._journal.cursor if self._journal else Cursor()

    def _send(self, channel: Channel) -> None:
        sender = Sender(
            channel,
            self._state,
            self.pairing.name(),
            self._progress("send"),
            quick=self.quick,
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
        if not self.accepted:
            self._session.progressed()
        self.outcome.sent += self._unconfirmed
        self._unconfirmed = Moved()
        for notice in reply.notices:
            self._session.observer.on_notice(notice)
        self.replaced += reply.replaced
        if self._intent.token and not self.job:
            self.job = self._intent.job or _checked_id(reply.job)
            self.outcome.job = JobStatus(self.job)
            self._note(Submitted(self.job), self._began.phase("send"))
        self.accepted = True

    def _follow(self, channel: Channel) -> None:
        follower = self._follower = self._follower or Follower(self.job, self._cursor())
        self.outcome.job = follower.receive(
            channel, self._session, lambda: self._note(Seen(follower.cursor))
        )
        self._began = _Stopwatch()

    def _fetch(self, channel: Channel) -> None:
        kind, remarks = self._intent.fetch, FetchNotes()
        frame = channel.receive_frame()
        if frame.command == FetchNotes.CODE:
            remarks, frame = frame.parse(FetchNotes), channel.receive_frame()
        first = frame.parse(Offer)
        policy = Policy(mirror=False, accepts=FetchFilter(self._intent, self.job).accepts)
        with self._lock("fetching"):
            name, progress = self.pairing.name(kind), self._progress("fetch")
            committed = Receiver(channel, self._state, name, policy, progress).receive(first)
        if kind == "results" and committed.files:
            note_fetched(self._state, self._state.manifest(f"in-{name}").rows)
        self.collected = kind == "results" and not remarks.unfinished
        if self.collected:
            self.pairing.note(collected=self.job or self._intent.job)
        with contextlib.suppress(LinkError):  # the next request says it too
            channel.send(Committed(), more=True)
        self.outcome.fetched += self._report(committed)
        self._note(self._began.phase("fetch"))
        for warning in remarks.warnings:
            self._session.observer.on_warning(warning)
        if remarks.missing and not (remarks.unfinished and kind == "results"):
            job = self.outcome.job
            explained = kind != "results" or (job is not None and job.state is not State.SUCCESS)
            hint = "" if explained else " Add `optional=yes` to an entry that may be absent."
            self.outcome.error = MissingResultError(
                f"nothing at the far end matches {some(remarks.missing)}.{hint}"
            )

    def _report(self, committed: Committed) -> Moved:
        for warning in committed.warnings:
            self._session.observer.on_warning(warning)
        return Moved(committed.files, committed.size, committed.removed)

    def _progress(self, direction: str) -> Progress:
        """People are shown a transfer going on from where it was cut, not starting afresh."""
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

    def _note(self, *entries: Submitted | Seen | Phase) -> None:
        if self._journal:
            self._journal.note(*entries)

    @contextlib.contextmanager
    def _lock(self, activity: str) -> Iterator[None]:
        claim = Lock(durable.private_folder(self._state.sync) / activity)
        if not claim.take():
            self._session.observer.on_notice(f"waiting: another rvce command is {activity} here")
            claim.wait()
        try:
            yield
        finally:
            claim.release()


class _Stopwatch:
    def __init__(self) -> None:
        self._began, self._cpu = time.time(), time.process_time()

    def phase(self, name: str) -> Phase:
        return Phase(
            name, self._began, time.time(), time.process_time() - self._cpu, _peak_memory()
        )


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
    if not re.fullmatch(r"[0-9]{1,15}", job):
        raise ProtocolError("the other end answered with something that is not a job id")
    return job
