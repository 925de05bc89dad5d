"""A run from start to finish: its journal, its session, and its effect on earlier runs."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rvce.client.folder import remember_remote
from rvce.client.observer import Observer
from rvce.client.outcome import LinkUse, Outcome
from rvce.client.remote.session import Session
from rvce.client.run.journal import RunJournal, RunPlan, Superseded, of_job, unfinished
from rvce.client.run.outgoing import Outgoing, located, tree_state
from rvce.client.run.protocol import RunProtocol
from rvce.client.run.sync_pair import SyncPair
from rvce.core.errors import (
    DiskFullError,
    LinkError,
    LoginError,
    NotFoundError,
    RvceError,
    WorkspaceBusyError,
)
from rvce.core.messages.run import AwaitRelease
from rvce.core.model.status import JobStatus
from rvce.core.storage import durable
from rvce.core.sync import manifest
from rvce.core.text import some
from rvce.core.wire.channel import Channel, Done

if TYPE_CHECKING:
    from rvce.desc.model import Description

# After any other error a run that has no job yet is over: the user must change something.
_RESUMABLE = (LinkError, LoginError, DiskFullError)


class Run:
    """Holds its journal's claim from when it is made until `carry_on` returns."""

    def __init__(
        self, folder: Path, journal: RunJournal, observer: Observer, retry_for: float | None = None
    ) -> None:
        self.folder, self.journal = folder, journal
        self.outcome = Outcome(job=JobStatus(journal.job) if journal.job else None)
        intent = journal.intent
        remote = intent.remote
        if retry_for is not None:
            remote = dataclasses.replace(remote, retry_for=retry_for)
        self.session = Session(remote, observer)
        self._outgoing = Outgoing.of(tree_state(folder), intent)
        self._cycle = RunProtocol(
            self.session, folder, intent, self._outgoing, journal, self.outcome
        )
        self._description: Description | None = None
        self._awaited: tuple[str, ...] = ()

    @classmethod
    def begin(
        cls,
        folder: Path,
        intent: RunPlan,
        observer: Observer,
        retry_for: float | None = None,
        description: Description | None = None,
    ) -> Run:
        """With the `description`, what is about to be sent is checked for likely mistakes."""
        remember_remote(folder, intent.remote)
        run = cls(folder, RunJournal.begin(folder, intent), observer, retry_for)
        run._description = description
        return run

    @classmethod
    def resumed(
        cls, folder: Path, journal: RunJournal, observer: Observer, retry_for: float | None = None
    ) -> Run | None:
        """None if a live command has it."""
        if not journal.take():
            return None
        run = cls(folder, journal, observer, retry_for)
        run._cycle.in_doubt = bool(journal.intent.token) and not journal.job
        return run

    def carry_on(
        self, *, detach: bool = False, wait: bool = False, full_status: bool = False
    ) -> Outcome:
        """Errors are returned in the outcome. With `wait`, jobs in the way are seen through."""
        self._cycle.follow = not (detach and self.journal.intent.token)
        self._cycle.full_status = full_status
        try:
            with self.session:
                self._work(wait)
        except (RvceError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            error = self.outcome.error = durable.explained(error)
            gone = isinstance(error, NotFoundError)
            if gone or not (
                self._cycle.job or self._cycle.in_doubt or isinstance(error, _RESUMABLE)
            ):
                self.journal.finish()
        finally:
            self.outcome.link = LinkUse(*self.session.link_bytes, self.session.reconnects)
            self.journal.claim.release()
        return self.outcome

    @property
    def resumable(self) -> bool:
        return self.journal.path.exists()

    def _work(self, wait: bool) -> None:
        cycle, intent = self._cycle, self.journal.intent
        if self.journal.superseded:
            self.session.converse(cycle.find_job)
            if not cycle.job:
                self.session.observer.on_notice("dropped a run that a later one has replaced")
                return self.journal.finish()
        self._warn_of_mistakes()
        if intent.rerun:
            from rvce.client.remote import traces

            traces.forget(self.folder, intent.remote, intent.job)
        try:
            self._run_cycle(wait)
        finally:
            if cycle.accepted:
                self._settle_others()
        if not cycle.follow:
            return self._describe_job()
        if cycle.job and intent.spec.trace.kinds:
            from rvce.client.remote import traces

            traces.collect(self.session, self.folder, cycle.job)
        return self.journal.finish()

    def _run_cycle(self, wait: bool) -> None:
        fruitless = 0
        while True:
            try:
                return self._cycle.run()
            except WorkspaceBusyError as busy:
                if not wait or not busy.jobs or fruitless > 20:
                    raise
                fruitless = 0 if self._see_through(busy.jobs) else fruitless + 1
                time.sleep(0.25 * bool(fruitless))
                if self.journal.intent.send:
                    self._outgoing.scan()

    def _see_through(self, jobs: tuple[str, ...]) -> bool:
        """Wait for these jobs. False if that may not help, as their results are another's."""
        observer, remote = self.session.observer, self.journal.intent.remote
        theirs = [of_job(self.folder, remote, job) for job in jobs]
        pending = [journal for journal in theirs if journal and journal.path.suffix == ".run"]
        if jobs != self._awaited:
            self._awaited = jobs
            observer.on_notice(f"waiting for job {some(jobs)}")
        for journal in pending:
            if run := Run.resumed(self.folder, journal, _Quiet(observer)):
                outcome = run.carry_on()
                if outcome.error and run.resumable:
                    raise outcome.error
                observer.on_notice(outcome.summary())
            else:
                time.sleep(0.25)  # a live command is following it
        await_release(self.session, jobs)
        return bool(pending)

    def _warn_of_mistakes(self) -> None:
        if self._description is None or not self.journal.intent.send:
            return
        from rvce.client.check import pitfalls

        source = self._outgoing.source
        sent = self._outgoing.state.manifest(f"out-{self._cycle.pairing.name()}").rows
        changed = {
            path: row
            for path, row in source.rows.items()
            if sent.get(path) != row and pitfalls.could_matter(path, manifest.mode_of(row))
        }
        for warning in pitfalls.warnings(self._description, located(source, changed)):
            self.session.observer.on_warning(warning)

    def _describe_job(self) -> None:
        if self._cycle.full_status:
            from rvce.client.remote.jobs import JobClient

            self.outcome.job = JobClient(self.session).status([self._cycle.job])[0]

    def _settle_others(self) -> None:
        """Close the earlier runs that this one has made pointless."""
        for other in unfinished(self.folder):
            if other.path < self.journal.path and (verdict := self._verdict_on(other)):
                with _claimed(other) as taken:
                    if taken and verdict == "done":
                        other.finish()
                    elif taken and not other.superseded:
                        other.note(Superseded())

    def _verdict_on(self, other: RunJournal) -> str | None:
        mine, theirs, cycle = self.journal.intent, other.intent, self._cycle
        if theirs.token in (*cycle.replaced, *mine.replaces):
            return "done"
        if SyncPair(self.folder, theirs).name() != cycle.pairing.name():
            return None
        if other.job:
            fetched = cycle.collected and not mine.token
            return "done" if other.job == mine.job and (fetched or mine.rerun) else None
        if theirs.token:
            return "superseded" if mine.token and _work_of(theirs) == _work_of(mine) else None
        if theirs.fetch:
            return "done" if dataclasses.replace(theirs, force=mine.force) == mine else None
        return "done" if mine.send else None


def _work_of(intent: RunPlan) -> object:
    """What tells apart the jobs of one description, whichever way it has been edited."""
    spec = intent.spec
    script = spec.script is not None and (spec.name, spec.script_args)
    return spec.params, intent.overrides, intent.job, intent.command, script


def await_release(session: Session, jobs: tuple[str, ...]) -> None:
    def wait(channel: Channel) -> None:
        channel.send(AwaitRelease(jobs))
        while not channel.poll(1, quiet=60):
            if channel.bytes_down:
                session.progressed()
        channel.receive(Done)

    session.converse(wait)


@contextlib.contextmanager
def _claimed(journal: RunJournal) -> Iterator[bool]:
    taken = journal.take()
    try:
        yield taken
    finally:
        if taken:
            journal.claim.release()


class _Quiet(Observer):
    """For another job than the one that was asked for: its output stays in its log."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.may_skip_output = True

    def on_warning(self, text: str) -> None:
        self._observer.on_warning(text)

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        self._observer.on_transfer(direction, done, total)
