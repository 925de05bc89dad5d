"""A run from start to finish: its journal, its session, and its effect on earlier runs."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.outcome import LinkUse, Outcome
from rvce.client.remote.session import Session
from rvce.client.run.journal import RunJournal, of_job, unfinished
from rvce.client.run.outgoing import Outgoing, tree_state
from rvce.client.run.phases import Phase
from rvce.client.run.plan import RunOptions, RunPlan
from rvce.client.run.protocol import RunProtocol
from rvce.client.run.sync_pair import SyncPair
from rvce.core.errors import (
    DiskFullError,
    LinkError,
    LoginError,
    MissingResultError,
    NotFoundError,
    RvceError,
    WorkspaceBusyError,
)
from rvce.core.messages.run import AwaitRelease
from rvce.core.model.status import State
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
        remote = self.plan.remote
        if options.retry_for is not None:
            remote = dataclasses.replace(remote, retry_for=options.retry_for)
        self.session = Session(remote, observer)
        self._outgoing = Outgoing.of(tree_state(folder), self.plan)
        self._protocol = RunProtocol(
            self.session, folder, self.plan, self._outgoing, options, journal, in_doubt=in_doubt
        )
        self.outcome = self._protocol.outcome
        self._warnings = warnings
        self._awaited: tuple[str, ...] = ()

    def carry_on(self) -> Outcome:
        """Take the run as far as it goes. An error is returned in the outcome."""
        try:
            with self.session:
                self._work()
        except (RvceError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            error = self.outcome.error = durable.explained(error)
            may_have_job = self._protocol.job or self._protocol.phase is Phase.LOOK_UP
            gone = isinstance(error, NotFoundError)
            if gone or not (may_have_job or isinstance(error, _RESUMABLE)):
                self.journal.finish()
        finally:
            self.outcome.link = LinkUse(*self.session.link_bytes, self.session.reconnects)
            self.journal.lock.release()
        return self.outcome

    def result(self) -> Outcome:
        """`carry_on`, but raising the error. A job's own failure outranks a missing result."""
        job, error = self.carry_on().job, self.outcome.error
        failed = job and job.state.final and job.state is not State.SUCCESS
        if error and not (failed and isinstance(error, MissingResultError)):
            raise error
        return self.outcome

    @property
    def resumable(self) -> bool:
        return self.journal.path.exists()

    def _work(self) -> None:
        protocol, plan = self._protocol, self.plan
        if self.journal.superseded:
            self.session.converse(protocol.look_up)
            if not protocol.job:
                self.session.observer.on_notice("dropped a run that a later one has replaced")
                return self.journal.finish()
        if self._warnings and plan.send:
            sent = self._outgoing.state.manifest(f"out-{protocol.pair.name()}").rows
            for warning in self._warnings(self._outgoing.source, sent):
                self.session.observer.on_warning(warning)
        if plan.rerun:
            from rvce.client.remote import traces

            traces.forget(self.folder, plan.remote, plan.job)
        try:
            self._run_when_free()
        finally:
            if protocol.phase.accepted:
                self._close_earlier_runs()
        if protocol.phase is Phase.DETACHED:
            return self._describe_job()
        if protocol.job and plan.spec.trace.kinds:
            from rvce.client.remote import traces

            traces.collect(self.session, self.folder, protocol.job)
        return self.journal.finish()

    def _run_when_free(self) -> None:
        """With `wait`, first follow and fetch the jobs that hold the workspace."""
        fruitless = 0
        while True:
            try:
                return self._protocol.run()
            except WorkspaceBusyError as busy:
                if not self.options.wait or not busy.jobs or fruitless > 20:
                    raise
                fruitless = 0 if self._wait_for(busy.jobs) else fruitless + 1
                time.sleep(0.25 * bool(fruitless))
                if self.plan.send:
                    self._outgoing.scan()

    def _wait_for(self, jobs: tuple[str, ...]) -> bool:
        """Wait for these jobs. False if that may not help, as their results are another's."""
        observer = self.session.observer
        theirs = [of_job(self.folder, self.plan.remote, job) for job in jobs]
        pending = [journal for journal in theirs if journal and journal.path.suffix == ".run"]
        if jobs != self._awaited:
            self._awaited = jobs
            observer.on_notice(f"waiting for job {some(jobs)}")
        for journal in pending:
            if journal.take():
                run = Run(self.folder, journal, _Quiet(observer), RunOptions())
                outcome = run.carry_on()
                if outcome.error and run.resumable:
                    raise outcome.error
                observer.on_notice(outcome.summary())
            else:
                time.sleep(0.25)  # a live command is following it
        await_release(self.session, jobs)
        return bool(pending)

    def _describe_job(self) -> None:
        if self.options.full_status:
            from rvce.client.remote.jobs import JobClient

            self.outcome.job = JobClient(self.session).status([self._protocol.job])[0]

    def _close_earlier_runs(self) -> None:
        """Finish or supersede those that this run has made pointless."""
        for other in unfinished(self.folder):
            if other.path < self.journal.path and (close := self._way_to_close(other)):
                other.if_free(close)

    def _way_to_close(self, other: RunJournal) -> Callable[[], None] | None:
        mine, theirs, protocol = self.plan, other.plan, self._protocol
        if theirs.token in (*protocol.replaced, *mine.replaces):
            return other.finish
        if SyncPair(self.folder, theirs).name() != protocol.pair.name():
            return None
        if other.job:
            fetched = protocol.collected and not mine.token
            return other.finish if other.job == mine.job and (fetched or mine.rerun) else None
        if theirs.token:
            return other.supersede if mine.token and _work_of(theirs) == _work_of(mine) else None
        if theirs.fetch:
            return other.finish if dataclasses.replace(theirs, force=mine.force) == mine else None
        return other.finish if mine.send else None


def _work_of(plan: RunPlan) -> object:
    """What tells apart the jobs of one description, whichever way it has been edited."""
    spec = plan.spec
    script = spec.script is not None and (spec.name, spec.script_args)
    return spec.params, plan.overrides, plan.job, plan.command, script


def await_release(session: Session, jobs: tuple[str, ...]) -> None:
    """Wait until these jobs no longer need the workspace's files."""

    def wait(channel: Channel) -> None:
        channel.send(AwaitRelease(jobs))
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
