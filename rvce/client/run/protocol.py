"""The near half of a run: send, submit, follow and fetch, in one flight if nothing goes wrong.

`phases.py` has the table that it follows. The far half is the agent's `run.py`.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from rvce.client.observer import wants_places
from rvce.client.outcome import Moved, Outcome, failed_line, logs_hint
from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import Mark, RunJournal, Seen, Submitted, Timing
from rvce.client.records.last_known import with_results
from rvce.client.records.plan import RunPlan
from rvce.client.records.sent import SentToHost
from rvce.client.remote.following import Follower
from rvce.client.remote.session import InStepError, Session
from rvce.client.run.fetching import Fetching, WrongFolderError, load_ahead
from rvce.client.run.files import RunFiles
from rvce.client.run.phases import TRANSITIONS, Event, Phase
from rvce.client.run.plan import RunOptions
from rvce.client.run.similar_files import add_similar
from rvce.client.scan.order import WriteOrder
from rvce.core.errors import (
    ConfigUnknownError,
    FileError,
    FilesNeededError,
    LinkError,
    PartMissingError,
    ProtocolError,
    PythonNeededError,
    WorkspaceBusyError,
)
from rvce.core.log import suppressed
from rvce.core.messages.run import Accepted, Lookup, RunConfig, RunRequest
from rvce.core.messages.sync import Committed
from rvce.core.model.ids import Id, is_own_job, job_of
from rvce.core.model.status import Cursor, JobStatus
from rvce.core.model.verbs import Aside, FetchKind
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.packs import Progress
from rvce.core.sync.scan import SourceChangedError
from rvce.core.sync.send.sender import Sender
from rvce.core.text import some
from rvce.core.wire.channel import Channel

_log = logging.getLogger(__name__)
_WORTH_SHOWING = 1 << 20

#: Something that goes on while a job is followed, across cuts. It is given the job's id.
Companion = Callable[[Session, str], contextlib.AbstractContextManager[object]]


class RunProtocol:
    """Carries one run through its phases, across reconnections.

    With no `journal`, nothing is kept for `rvce resume`. With `in_doubt`, an earlier command may
    have submitted the job. With `quick`, the far end examines only the paths that have changed.
    """

    def __init__(
        self,
        session: Session,
        plan: RunPlan,
        files: RunFiles,
        options: RunOptions,
        journal: RunJournal | None = None,
        *,
        in_doubt: bool = False,
        quick: bool = False,
    ) -> None:
        self._session, self._plan, self._journal = session, plan, journal
        self._files, self._state, self.pair = files, files.state, files.pair
        self._records = JobRecords(self._state.folder.parent)
        pair = self.pair.name(plan.fetch)
        self._fetching = Fetching(self._records, self._state, plan, pair, session.observer)
        self._detach = options.detach and bool(plan.token)
        self._full_status, self._quick = options.full_status, quick
        self.job = journal.job if journal else ""
        unsubmitted = Phase.LOOK_UP if in_doubt and plan.token else Phase.SEND
        submitted = Phase.DETACHED if self._detach else Phase.FOLLOW
        self.phase = submitted if self.job else unsubmitted
        self.rest: list[RunJournal] = []  # those of its chain, locked, once they are submitted
        self.outcome = Outcome(job=JobStatus(self.job) if self.job else None, _label=plan.label)
        self.outcome._name = plan.spec.section if plan.chain else ""
        self.replaced: tuple[str, ...] = ()  # the tokens of the jobs that this run cancelled
        self.collected = False  # the results of a job that has ended are here
        self._follower = self._new_follower(journal.cursor if journal else Cursor())
        self._sends = bool(plan.send) and not plan.same  # `--same` waits to be asked for files
        self._connections = 0  # as of the last scan
        self._unconfirmed = Moved()  # sent, but a cut came before its `Committed`
        self._best: dict[tuple[str, int], int] = {}
        self._live_best = (0, 0)
        self._largest = {"send": 0, "fetch": 0}  # of the transfers that were begun
        self._began = _Stopwatch()
        self.companions: list[Companion] = []
        self._company = contextlib.ExitStack()

    def run(self) -> None:
        """Go on until the run is done or detached."""
        if self.phase is Phase.DETACHED:
            return
        fetching = self._fetching
        fetching.begin(self._plan.is_live and not self._detach)
        live = fetching.live
        with self._company, self._lock("following the job", live.lock) if live else nullcontext():
            if live:
                live.open()
            try:
                self._run()
            finally:
                self.outcome.fetched = fetching.moved

    def _run(self) -> None:
        resumed = self.phase is Phase.LOOK_UP
        if self._sends and self.phase is Phase.SEND:
            for note in self._files.source.notes:
                self._session.observer.on_warning(note)
        try:
            self._converse_until_understood()
        except WorkspaceBusyError:
            # The job in the way may be this run's own, submitted late by the agent before a cut.
            if self._plan.token and not self.job and (resumed or self._session.reconnects):
                self._on(Event.IN_DOUBT)
                self._session.converse(self.look_up)
            if not self.job:
                raise
            self._converse_until_understood()

    def _converse_until_understood(self) -> None:
        """Ask again, with what the far end turned out to lack. Once for each connection."""
        seen = set()
        while True:
            try:
                return self._session.converse(self._converse)
            except (ConfigUnknownError, FilesNeededError, WrongFolderError) as error:
                if (asked := (type(error), self._session.reconnects)) in seen:
                    raise ProtocolError("the other end keeps asking for the same thing") from None
                seen.add(asked)
                if isinstance(error, ConfigUnknownError):
                    self.pair.forget_config()
                elif isinstance(error, FilesNeededError):
                    self._offer_old_files()

    def _offer_old_files(self) -> None:
        if not self._files.scanned or self._plan.adopted:
            raise FileError(
                f"job {self._plan.label}{self._plan.job} was last run from another folder, which "
                "has its files. Run it again from there, or without --same."
            )
        self._sends = True

    def look_up(self, channel: Channel) -> None:
        """If it is in doubt, find out whether the job exists."""
        if self.phase is Phase.LOOK_UP:
            channel.send(Lookup(self._plan.token, bool(self._plan.rest)))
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
            self._accept(self._ask_with_python(channel))
        if self.phase is Phase.FOLLOW:
            self._follow(channel)
        elif self.phase is Phase.FETCH and self._fetching.live:
            self._await_end(channel)
        if self.phase is Phase.FETCH:
            if self._plan.fetch:
                self._fetch(channel)
            self._on(Event.FETCHED)

    def _ask_with_python(self, channel: Channel) -> Accepted:
        """The far end asks for packages after the sync, so the same agent can go on."""
        try:
            return self._ask(channel)
        except PythonNeededError as needed:
            from rvce.client.python.supply import Supplier

            files, plan, folder = self._files, self._plan, self._state.folder.parent
            git = files.scanned.git if files.scanned else None
            supplier = Supplier(
                self._session, folder, plan.spec, lambda: files.source, git, plan.actor
            )
            self.replaced += supplier.settle(channel, needed, plan.replace)
        return self._ask(channel)

    def _ask(self, channel: Channel) -> Accepted:
        sending = self._sends and self.phase is Phase.SEND
        with self._lock("sending") if sending else nullcontext(False) as waited:
            if sending:
                self._files.catch_up(waited or self._session.reconnects > self._connections)
                self._connections = self._session.reconnects
            config, request = self._request(sending)
            if request.fetch:
                load_ahead()
            try:
                self._session.expect(channel, self._jobs_meant())
                channel.send(request, more=True)
                if not request.config:
                    channel.send(config, more=True)
                if sending:
                    self._send(channel)
                reply = channel.receive(Accepted)
            except LinkError:
                # A request that had not all left cannot have been submitted.
                if request.token and not channel.backlog:
                    self._on(Event.IN_DOUBT)
                raise
        self.pair.note(config=config)
        return reply

    def _jobs_meant(self) -> list[str]:
        plan, own = self._plan, self.job or self._plan.job
        if own and (token := plan.token if self.job else plan.identity):
            self._session.tokens[job_of(own)] = token
        self._session.tokens |= plan.after
        before = plan.dependencies if plan.token and not (self.job or plan.same) else ()
        return [*filter(None, [own]), *before]

    def _request(self, sending: bool) -> tuple[RunConfig, RunRequest]:
        plan, known, new = self._plan, self.pair.known, self.phase is Phase.SEND
        if new and plan.token and not plan.same:
            _ = self._files.source  # a resumed run has not scanned yet
        git = self._files.scanned.git if self._files.scanned else known.git
        config = self.pair.config(git)
        fetch = FetchKind.NOTHING if self._detach else plan.fetch
        armed = not (self._journal and self._journal.has(Mark.OVERTAKEN))
        return config, RunRequest(
            dir=plan.remote.dir,
            config=known.order if known.order == config.digest() else b"",
            send=sending,
            token=plan.token if new else "",
            job=self.job or plan.job,
            rerun=plan.rerun if new else None,
            force=plan.force and armed,
            replace=plan.replace and armed,
            replaces=plan.replaces if new else (),
            actor=plan.actor,
            follow=bool(plan.token) and not self._detach and self.phase is not Phase.FETCH,
            cursor=self._follower.cursor,
            may_skip=self._session.observer.may_skip_output,
            full_status=self._full_status,
            fetch=fetch,
            held=self._state.manifest(f"in-{self._fetching.pair}").tag if fetch else b"",
            skip_chunk_lists=self._session.stalls > 1,
            collected=known.collected,
            dirty=bool(new and plan.token and git and git.dirty),
            aside=self._files.aside if sending else Aside.IF_REFUSED,
            label=plan.label,
            into=self._fetching.pattern(self.job or plan.job) if fetch else "{}",
            apart=plan.apart,
            live=self._fetching.live.mark if self._fetching.live else "",
            chosen=plan.chosen or any(rule.max_size for rule in plan.spec.fetch),
            places=bool(plan.token) and not self._detach and wants_places(self._session.observer),
        )

    def _send(self, channel: Channel) -> None:
        host, order = SentToHost(self._plan.remote), WriteOrder(self._state, self.pair.name())
        sender = Sender(
            channel,
            self._state,
            self.pair.name(),
            self._progress("send"),
            quick=self._quick,
            skip_chunk_lists=self._session.stalls > 1,
            has_parts=True,
            add_similar=add_similar,
            recall=host.recall,
            order=order.of,
        )
        try:
            committed = sender.send(self._files.source, self._files.scan_again)
        except LinkError:
            if sender.delivered and self._unconfirmed == Moved():
                self._unconfirmed = _moved_by(sender.delivered)  # now, as its base will move on
            raise
        host.add(sender.committed.values())
        if not committed.aside:
            self._files.note_sent()
            order.note_sent()
        if self._plan.token and (restless := self._files.restless()):
            self._session.observer.on_warning(
                f"{some(restless)} keeps changing, and the job has it as it was at one moment"
            )
        if (sent := self._report(committed)) != Moved():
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
            self.job = self._plan.job or _checked_id(reply.job)
            self.outcome.job = JobStatus(self.job)
            self._record_job(reply)
        self._on(Event.SUBMITTED if self.job else Event.SYNCED)
        if self._detach:
            self._on(Event.DETACH)

    def _record_job(self, reply: Accepted) -> None:
        timing = self._began.timing("send")
        self._files.note_submitted(reply.version)
        self._records.add(self._plan, self.job, self._files.scanned)
        if self._plan.rest:  # first, since only this run's journal could find them again
            self._record_chain([self.job, *map(_checked_id, reply.rest)])
        self._note(Submitted(self.job), timing)
        self._follower = self._new_follower(Cursor())

    def _record_chain(self, ids: list[str]) -> None:
        from rvce.client.run import chain

        assert self._journal
        plans, scanned = [*chain.plans_after(self._plan, ids)], self._files.scanned
        for number, (id, plan) in enumerate(zip(ids[1:], plans, strict=False), 1):
            self._records.add(plan, id, scanned)
            progress = [*filter(None, [scanned]), Submitted(id)]
            self.rest += filter(None, [self._journal.add_to_chain(number, plan, *progress)])
        named = (
            f"{it.label}{id} ({it.spec.section or it.spec.name})"
            for id, it in zip(ids, [self._plan, *plans], strict=False)
        )
        self._session.observer.on_notice(f"submitted jobs {', '.join(named)}")

    def _new_follower(self, cursor: Cursor) -> Follower:
        record = self._records.of_run(self._plan, self.job) if is_own_job(self.job) else None
        return Follower(self.job, cursor, last_known=record.last_known if record else None)

    def _follow(self, channel: Channel) -> None:
        while self.companions:
            self._company.enter_context(self.companions.pop(0)(self._session, self.job))
        job = self.outcome.job = self._attend(
            channel, self._follower, lambda: self._note(Seen(self._follower.cursor))
        )
        self._company.close()
        for warning in job.warnings if job.counts else ():  # any other job's output has them
            self._session.observer.on_warning(f"job {self._plan.label}{job.id}: {warning}")
        if line := failed_line(job):
            self._session.observer.on_notice(line)
        if hint := logs_hint(job, self._plan.label):
            self._session.observer.on_notice(hint)
        self._began = _Stopwatch()
        self._on(Event.ENDED)

    def _await_end(self, channel: Channel) -> None:
        """A live fetch with no output to show. The job's failure is not the fetch's."""
        job = self._attend(channel, Follower(self.job or self._plan.job), None)
        if self._plan.choices.follow:
            self._session.observer.on_status(job)

    def _attend(
        self, channel: Channel, follower: Follower, on_advance: Callable[[], None] | None
    ) -> JobStatus:
        if not self._fetching.live:
            return follower.receive(channel, self._session, on_advance)
        from rvce.client.run.live import LiveResults

        live = LiveResults(channel, self._session, follower, self._fetching, self._state)
        try:
            return live.receive(self._live_progress, on_advance)
        except PartMissingError as missing:
            raise InStepError(str(missing)) from None

    def _live_progress(self, done: int, total: int) -> None:
        """Most such transfers are over too soon to be worth showing among the output."""
        if total != self._live_best[0] or done > self._live_best[1]:
            self._live_best = (total, done)
            self._session.progressed()
        self._session.transferring(False, done, total)
        if total > _WORTH_SHOWING:
            self._session.observer.on_transfer("fetch", done, total)

    def _fetch(self, channel: Channel) -> None:
        fetching, job = self._fetching, self.job or self._plan.job
        progress = self._progress("fetch")
        try:
            committed = fetching.receive(channel, job, progress, lambda: self._lock("fetching"))
        except PartMissingError as missing:
            raise InStepError(str(missing)) from None
        self.collected = fetching.is_complete
        if receipt := fetching.receipt(job):
            self.pair.note(collected=receipt)
        with suppressed("confirming a fetch", LinkError):  # the next request says it too
            channel.send(Committed(), more=True)
        outcome = self.outcome
        self._report(committed)
        outcome._folder = fetching.destination
        if outcome.job:
            outcome.job = with_results(outcome.job, fetching.name or ".")
        self._note(self._began.timing("fetch"))
        for warning in fetching.notes.warnings:
            self._session.observer.on_warning(warning)
        outcome.error = fetching.error(outcome.job) or outcome.error

    def _report(self, committed: Committed) -> Moved:
        for warning in committed.warnings:
            self._session.observer.on_warning(warning)
        if committed.unsteady:
            self.outcome.error = FileError(
                f"{SourceChangedError(*committed.unsteady)} All the other files have arrived."
            )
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
            self._session.transferring(direction == "send", done, total)
            kept = max(0, whole - total)
            self._session.observer.on_transfer(direction, kept + done, kept + total)

        return report

    def _note(self, *entries: Submitted | Seen | Timing) -> None:
        if self._journal:
            self._journal.note(*entries)

    @contextlib.contextmanager
    def _lock(self, activity: str, name: str = "") -> Iterator[bool]:
        """Gives whether it had to wait."""
        lock = Lock(durable.private_folder(self._state.sync) / (name or activity))
        if waited := not lock.take():
            self._session.observer.on_notice(f"waiting: another rvce command is {activity} here")
            lock.wait()
        try:
            yield waited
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
