"""A run from start to finish: its journal, its session, and its effect on earlier runs."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path

from rvce.client.folder import host_key
from rvce.client.observer import Observer
from rvce.client.outcome import LinkUse, Outcome
from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import Mark, RunJournal, unfinished
from rvce.client.records.plan import RunPlan
from rvce.client.records.room import with_room
from rvce.client.records.store import tree_state
from rvce.client.records.traces import forget as forget_traces
from rvce.client.remote.session import Session
from rvce.client.run.files import RunFiles
from rvce.client.run.phases import Phase
from rvce.client.run.plan import RunOptions
from rvce.client.run.protocol import RunProtocol
from rvce.client.run.sync_pair import SyncPair
from rvce.client.scan.outgoing import Outgoing
from rvce.core.errors import (
    DiskFullError,
    LinkError,
    LoginError,
    MissingResultError,
    NotFoundError,
    RvceError,
    UsageError,
    WorkspaceBusyError,
)
from rvce.core.model.status import State
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import durable
from rvce.core.sync.manifest import Rows
from rvce.core.sync.scan import Source
from rvce.core.text import some
from rvce.core.wire.channel import Channel, Done

# After any other error a run that has no job yet is over: the user must change something.
_RESUMABLE = (LinkError, LoginError, DiskFullError)


class Run:
    """One journalled run, which `Project` makes. It releases the journal's lock when it stops.

    `warnings` is given what is about to be sent and what was sent before, to find likely mistakes.
    """

    def __init__(
        self,
        folder: Path,
        journal: RunJournal,
        observer: Observer,
        options: RunOptions,
        warnings: Callable[[Source, Rows], list[str]] | None = None,
        *,
        in_doubt: bool = False,
    ) -> None:
        self.folder, self.journal, self.plan, self.options = folder, journal, journal.plan, options
        self.session = Session(options.applied_to(self.plan.remote), observer, folder)
        self._records = JobRecords(folder)
        outgoing = Outgoing.of(tree_state(folder), self.plan)
        self._files = RunFiles(folder, self.plan, outgoing, journal, observer)
        self._protocol = RunProtocol(
            self.session, self.plan, self._files, options, journal, in_doubt=in_doubt
        )
        self.outcome, self.companions = self._protocol.outcome, self._protocol.companions
        self.rest = self._protocol.rest
        self.leads = False  # whether the caller goes on with `rest`, and releases their locks
        self._warnings = warnings
        self._awaited: tuple[str, ...] = ()

    def carry_on(self) -> Outcome:
        """Take the run as far as it goes. An error is returned in the outcome."""
        try:
            with self.session:
                with_room(self.folder, self.session.observer.on_warning, self._work)
        except (RvceError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            error = self.outcome.error = durable.explained(error, folder=self.folder)
            may_have_job = self._protocol.job or self._protocol.phase is Phase.LOOK_UP
            gone = isinstance(error, NotFoundError)
            waits_its_turn = self.plan.later and isinstance(error, WorkspaceBusyError)
            if gone or not (may_have_job or waits_its_turn or isinstance(error, _RESUMABLE)):
                self.finish()
                if self.plan.later and not self.options.later and not self._protocol.job:
                    self.session.observer.on_warning(
                        f"{self.plan.title}, which was put off, cannot go on and is dropped. "
                        "Mend the cause, and run it again."
                    )
        finally:
            self.outcome.link = LinkUse(*self.session.link_bytes, self.session.reconnects)
            for journal in (self.journal, *(() if self.leads else self.rest)):
                journal.lock.release()
        return self.outcome

    def result(self) -> Outcome:
        """`carry_on`, but raising the error. A job's own failure outranks a missing result."""
        job, error = self.carry_on().job, self.outcome.error
        failed = job and job.state.final and job.state is not State.SUCCESS
        if error and not (failed and isinstance(error, MissingResultError)):
            raise error
        return self.outcome

    def finish(self) -> None:
        """Leave nothing to resume."""
        self._records.finish(self.journal)

    @property
    def is_later_in_chain(self) -> bool:
        """Whether another run submitted its job."""
        return self.journal.path.stem != self.journal.chain_name

    @property
    def resumable(self) -> bool:
        return self.journal.path.exists()

    def _work(self) -> None:
        protocol, plan = self._protocol, self.plan
        if self.journal.superseded:
            self.session.converse(protocol.look_up)
            if not protocol.job:
                self.session.observer.on_notice("dropped a run that a later one has replaced")
                return self.finish()
        if self._has_lost_its_input:
            self._do_without_input()
        if plan.token and not plan.same and protocol.phase is Phase.SEND:
            _ = self._files.source  # now, since the link may be down for long
        if self._warnings and plan.send:
            for warning in self._warnings(self._files.source, self._files.agreed.rows):
                self.session.observer.on_warning(warning)
        if self.options.later:
            return self._put_off()
        was_submitted = bool(protocol.job)
        try:
            self._run_when_free()
        finally:
            if protocol.job and not was_submitted:
                for job in (protocol.job, *(journal.job for journal in self.rest)):
                    forget_traces(self.folder, plan.remote, job)
            if protocol.phase.accepted:
                self._close_earlier_runs(submitted=bool(protocol.job) and not plan.adopted)
        if protocol.phase is Phase.DETACHED:
            return self._ask_for_full_status()
        self.outcome._was_spared = self._was_spared()
        if protocol.job and plan.spec.trace.kinds:
            from rvce.client.remote import traces

            traces.collect(self.session, self.folder, protocol.job)
        return self.finish()

    def _was_spared(self) -> bool:
        """Whether its job was `after-fail` of one of its chain that has succeeded."""
        plan, job = self.plan, self.outcome.job
        if not (plan.chain and job and job.state is State.CANCELLED):
            return False
        keys = plan.spec.waits
        named = (it for name, it in plan.chain.earlier.items() if keys.get(name) == "after_fail")
        records = filter(None, (self._records.find(plan.remote, *it) for it in named))
        heard = filter(None, (record.last_known.read() for record in records))
        return any(it.status.state is State.SUCCESS for it in heard)

    @property
    def _has_lost_its_input(self) -> bool:
        """Whether its job's input was piped to an earlier command, which has gone."""
        console, is_own = self.plan.spec.console, self.plan.token and not self.plan.adopted
        is_own = is_own and not self.plan.rerun  # the far end refuses that, and says why
        return bool(console and not console.typed and is_own and not self.options.console)

    def _do_without_input(self) -> None:
        from rvce.client.remote import job_input

        self.session.converse(self._protocol.look_up)
        if not self._protocol.job:
            raise UsageError(
                "dropped a run whose input was piped to the command that began it, and is gone. "
                "Run that again."
            )
        job_input.abandon(self.session, self._protocol.job)

    def _put_off(self) -> None:
        if self.plan.token and (unkept := self._files.unkept()):
            self.session.observer.on_warning(
                f"there is no room to keep a copy of {some(unkept)}. If it changes before the run "
                "is sent, the run will be refused."
            )
        durable.flush_filesystem(self.journal.path.parent)

    def _run_when_free(self) -> None:
        """With `wait`, first follow and fetch the jobs that hold the workspace."""
        fruitless = 0
        while True:
            try:
                return self._protocol.run()
            except WorkspaceBusyError as busy:
                waits = self.options.wait or (self.plan.later and not self.options.detach)
                if not waits or not busy.jobs or fruitless > 20:
                    raise
                fruitless = 0 if self._wait_for(busy.jobs) else fruitless + 1
                time.sleep(0.25 * bool(fruitless))
                self._files.catch_up(interrupted=True)

    def _wait_for(self, jobs: tuple[str, ...]) -> bool:
        """Wait for these jobs. False if that may not help, as their results are another's."""
        observer = self.session.observer
        tokens = {self.session.token_of(job) for job in jobs}
        pending = [
            run for run in unfinished(self.folder) if run.job and run.plan.job_token in tokens
        ]
        again = jobs == self._awaited
        if not again:
            self._awaited = jobs
            observer.on_notice(f"waiting for job {some([self.plan.label + job for job in jobs])}")
        for journal in pending:
            if journal.take():
                run = Run(self.folder, journal, _Quiet(observer), RunOptions())
                outcome = run.carry_on()
                if outcome.error and run.resumable:
                    raise outcome.error
                observer.on_notice(outcome.summary())
            else:
                time.sleep(0.25)  # a live command is following it
        await_release(self.session, jobs, again)
        return bool(pending)

    def _ask_for_full_status(self) -> None:
        if self.options.full_status:
            from rvce.client.remote.jobs import JobClient

            self.outcome.job = JobClient(self.session).status([self._protocol.job])[0]

    def _close_earlier_runs(self, submitted: bool) -> None:
        """Finish or disarm those that this run has made pointless or overtaken."""
        mine = self.plan
        for other in unfinished(self.folder):
            theirs = other.plan
            if other.path >= self.journal.path:
                if mine.token and self._has_fetched_for(other):
                    other.if_free(functools.partial(self._records.finish, other))
            elif self._has_done_for(other):
                other.if_free(functools.partial(self._records.finish, other))
            elif submitted and not other.job and host_key(theirs.remote) == host_key(mine.remote):
                other.mark(Mark.OVERTAKEN)
                if theirs.token and self._is_same_pair(other) and self._is_same_work(other):
                    other.mark(Mark.SUPERSEDED)

    def _has_done_for(self, other: RunJournal) -> bool:
        """Whether this run has replaced that earlier one, or done all that it had left to do."""
        mine, theirs, protocol = self.plan, other.plan, self._protocol
        if theirs.token in (*protocol.replaced, *mine.replaces):
            return True
        if not self._is_same_pair(other):
            return False
        if other.job:
            fetched = protocol.collected and not mine.token
            same_job = other.job == mine.job and mine.identity in ("", theirs.job_token)
            return same_job and bool(fetched or mine.rerun)
        if theirs.token:
            return False
        if theirs.fetch:
            is_same = dataclasses.replace(theirs, force=mine.force) == mine
            return is_same or self._has_fetched_for(other)
        return bool(mine.send) and not (mine.later or mine.same)

    def _has_fetched_for(self, other: RunJournal) -> bool:
        """Whether that is a mere fetch of the results that this run has just brought."""
        mine, theirs, protocol = self.plan, other.plan, self._protocol
        is_fetch = theirs.fetch is FetchKind.RESULTS and not theirs.token and protocol.collected
        same_job = (theirs.identity, theirs.job) == (mine.job_token, protocol.job or mine.job)
        return is_fetch and same_job and bool(theirs.job)

    def _is_same_pair(self, other: RunJournal) -> bool:
        return SyncPair(self.folder, other.plan).name() == self._protocol.pair.name()

    def _is_same_work(self, other: RunJournal) -> bool:
        """A run that kept its own files is other work than one with other files."""
        theirs, mine = other.scanned, self._files.scanned
        if other.plan.later or (
            other.plan.frozen and theirs and mine and theirs.version != mine.version
        ):
            return False
        return _work_of(other.plan) == _work_of(self.plan)


def _work_of(plan: RunPlan) -> object:
    """What tells apart the jobs of one description, whichever way it has been edited."""
    spec = plan.spec
    script = spec.script is not None and (spec.name, spec.script_args)
    sections = [(each.section, each.given) for each in (spec, *plan.rest.values())]
    return spec.params, plan.overrides, plan.job, plan.command, script, plan.name, sections


def await_release(session: Session, jobs: tuple[str, ...], again: bool) -> None:
    """Wait until these jobs no longer need the workspace or, if in the way `again`, have ended."""
    from rvce.core.messages.control import AwaitRelease

    def wait(channel: Channel) -> None:
        channel.send(AwaitRelease(jobs, again))
        while not channel.poll(1, quiet=60):
            if channel.bytes_down:
                session.progressed()
        channel.receive(Done)

    session.converse(wait)


class _Quiet(Observer):
    """The observer of a job that is only waited for. Its output stays in its log."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.may_skip_output = True

    def on_warning(self, text: str) -> None:
        self._observer.on_warning(text)

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        self._observer.on_transfer(direction, done, total)
