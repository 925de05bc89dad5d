"""The one way to assemble a run, for the commands, the Python API, DRMAA, web and watch."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rvce.client.folder import remember_remote
from rvce.client.observer import Observer
from rvce.client.outcome import Outcome
from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.journal import RunJournal, Submitted, unfinished, without_a_job
from rvce.client.records.plan import Choices, RunPlan
from rvce.client.records.room import with_room
from rvce.client.records.store import tree_state
from rvce.client.remote.session import Session
from rvce.client.run import plan
from rvce.client.run.files import RunFiles
from rvce.client.run.lifecycle import Run
from rvce.client.run.plan import Program, RunOptions
from rvce.client.run.protocol import RunProtocol
from rvce.client.scan.outgoing import Outgoing, located
from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.messages.run import Rerun
from rvce.core.model.ids import Id, is_foreign
from rvce.core.model.verbs import FetchKind
from rvce.core.storage import records
from rvce.core.storage.records import Frozen, Record
from rvce.core.sync.manifest import Rows, mode_of
from rvce.core.sync.rules import Selection
from rvce.core.sync.scan import Source
from rvce.core.text import some
from rvce.desc.model import Description

if TYPE_CHECKING:
    from rvce.client.records.names import JobName, Target
    from rvce.client.run.dry_run import DryRun
    from rvce.client.run.preview import Preview


class Project(Frozen):
    """A folder at the near end, as one command sees it.

    Each `Run` that it gives is in the journal already, and waits for its `carry_on`.
    """

    folder: Path
    observer: Observer = field(default_factory=Observer)
    options: RunOptions = field(default_factory=RunOptions)

    def run(self, description: Description, program: Program | None = None) -> Run:
        planned = self.planned(description, program)
        if planned.later and self._would_overwrite(planned):
            self.observer.on_notice(
                "an earlier run has yet to fetch the same paths, so this one gets a snapshot, and "
                "its results go under results/"
            )
            apart = replace(self, observer=Observer(), options=replace(self.options, snapshot=True))
            planned = apart.planned(description, program)
        return self._begin(planned, description)

    def submit(self, description: Description) -> Run:
        """A run that must have a job, and that detaches once the far end has it."""
        planned = self.planned(description, None)
        if not planned.token:
            raise UsageError("the description has nothing to run: give it a [run] section")
        detached = replace(self.options, detach=True, full_status=False)
        return replace(self, options=detached)._begin(planned, description)

    def dry_run(self, description: Description, program: Program | None = None) -> DryRun:
        from rvce.client.run.dry_run import dry_run

        return dry_run(self.folder, self.planned(description, program), self.observer)

    def with_its_chain(self, run: Run) -> Generator[Run]:
        """The run, then those of the later jobs of its chain, each to be carried on when taken.

        All are locked from the start, so that one command tells how the whole chain went.
        """
        run.leads, mine = True, run.journal
        try:
            if mine.job and run.plan.chain:
                later = (it for it in unfinished(self.folder) if it.path > mine.path)
                run.rest += (it for it in later if it.chain_name == mine.chain_name and it.take())
            yield run
            for journal in run.rest:
                yield replace(self, options=run.options)._resumed(journal)
        finally:
            for journal in run.rest:
                journal.lock.release()

    def sync(self, description: Description) -> Run:
        return self._begin(plan.to_sync(description), description)

    def fetch(
        self,
        target: Target,
        paths: Sequence[str] = (),
        archive: bool = False,
        file: Path | None = None,
        choices: Choices | None = None,
    ) -> Iterator[Run]:
        """A run for the results or paths, and one for the archive, each begun as it is taken."""
        plans = self._fetches(target, paths, archive, file, choices)
        return (self._begin(each, remember=not target.named) for each in plans)

    def preview_fetch(
        self, target: Target, paths: Sequence[str], file: Path | None, choices: Choices
    ) -> Preview:
        from rvce.client.run.preview import preview

        plans = self._fetches(target, paths, False, file, choices)
        with self._session(target) as session:
            return preview(self.folder, plans, session)

    def _fetches(
        self,
        target: Target,
        paths: Sequence[str],
        archive: bool,
        file: Path | None,
        choices: Choices | None,
    ) -> list[RunPlan]:
        from rvce.client.run import past_jobs

        job, choices = "".join(target.ids), choices or Choices()
        record = self._record(target, job) if job else None
        return past_jobs.fetches(
            self.folder, target.remote, job, record, paths, archive, file, choices, self.observer
        )

    def rerun(
        self,
        target: Target,
        job: str,
        how: Rerun,
        overrides: dict[str, str] | None = None,
        file: Path | None = None,
    ) -> Run:
        from rvce.client.run import past_jobs

        record = self._record(target, job)
        planned = past_jobs.rerun(
            self.folder, record, job, how, overrides or {}, file, self.observer
        )
        scanned = record.rounds[-1].scanned
        if how.same and not scanned:
            self.observer.on_warning(
                f"job {target.label}{job} came from rvce 1.0 and has no version, so --same cannot "
                "tell whether its files have changed since"
            )
        progress = [scanned] if how.same and scanned else []
        return self._begin(planned, None, *progress, remember=not target.named)

    def take_over(self, target: Target) -> Run | None:
        """A run that follows and fetches a job which has none here. None if all that is done."""
        (job,) = target.ids
        record = self._record(target, job)
        heard = record.last_known.read()
        if record.plan.spec.alloc or (heard and heard.done):
            return None
        from rvce.client.run.choices import as_edited

        planned = plan.to_take_over(record.plan, record.token)
        journal = RunJournal.begin(self.folder, planned, Submitted(record.id))
        journal.plan = as_edited(planned, record.id, self.folder, self.observer)
        return Run(self.folder, journal, self.observer, self.options)

    def unfinished(
        self, job: str | None = None, host: str | None = None, file: Path | None = None
    ) -> list[RunJournal]:
        """The runs to resume, oldest first: all, or those of one chain, host or description."""
        from rvce.client.records.names import JobName

        name = JobName.read(job) if job else None
        if job and (not name or is_foreign(name.id)):
            raise UsageError(f"{job!r} is not a job's id. For a description, use -f FILE.")
        every = unfinished(self.folder)
        chains = {journal.chain_name for journal in every if name and _is_of(journal, name)}
        found = [
            journal
            for journal in every
            if not name or journal.chain_name in chains
            if host in (None, journal.plan.remote.host)
            if not file or file.name == journal.plan.spec.description
        ]
        if file and not found and not file.is_file():
            raise UsageError(f"there is no description {file}")
        return found

    def drop(self, pending: list[RunJournal]) -> RunPlan:
        """Forget the newest of these runs that has no job. It needs no link."""
        if not (waiting := without_a_job(pending)):
            if without_a_job(unfinished(self.folder)):
                raise UsageError("no run for that host or description is waiting to be submitted")
            raise UsageError("no run is waiting to be submitted. To end a job, use `rvce cancel`.")
        newest = waiting[-1]
        newest.if_free(lambda: None if newest.job else newest.remove())
        if newest.path.exists():
            raise NotAllowedError(f"{newest.plan.title} is in the hands of another rvce command")
        return newest.plan

    def resume(self, journal: RunJournal) -> Run | None:
        """The journal's run, or None if a live command has it."""
        if not with_room(self.folder, self.observer.on_warning, journal.take):
            return None
        return self._resumed(journal)

    def resume_each(self, pending: list[RunJournal]) -> Generator[Run | RunJournal]:
        """Their runs, with any that submitting a chain adds. A live command's come as journals."""
        taken = set()
        for journal in (it for it in pending if it.path not in taken):
            if run := self.resume(journal):
                with contextlib.closing(self.with_its_chain(run)) as runs:
                    for each in runs:
                        taken.add(each.journal.path)
                        yield each
            elif journal.path.exists():
                yield journal

    def _resumed(self, journal: RunJournal) -> Run:
        if journal.plan.fetch is FetchKind.RESULTS and not self.options.detach:
            from rvce.client.run.choices import as_edited, as_last_asked

            journal.plan = as_last_asked(journal.plan, self.folder)
            job = journal.job or ("" if journal.plan.token else journal.plan.job)
            journal.plan = as_edited(journal.plan, job, self.folder, self.observer)
        return Run(self.folder, journal, self.observer, self.options, in_doubt=True)

    def submit_ahead(self, pending: list[RunJournal]) -> Iterator[Run]:
        """Runs that only submit the waiting snapshot jobs, so that none waits for another's end."""
        detached = replace(self, options=replace(self.options, detach=True, full_status=False))
        waiting = (journal for journal in pending if not journal.job and len(pending) > 1)
        for journal in itertools.takewhile(lambda it: it.plan.spec.snapshot, waiting):
            if journal.plan.token and (run := detached.resume(journal)):
                yield run

    def transfer(
        self, session: Session, wanted: RunPlan, scan: Outgoing | None = None, quick: bool = False
    ) -> Outcome:
        """Sync or fetch at once and with no journal, for a caller that repeats it by itself."""
        outgoing = scan or Outgoing.of(tree_state(self.folder), wanted)
        wanted = self._with_options(wanted)
        files = RunFiles(self.folder, wanted, outgoing, None, self.observer)
        protocol = RunProtocol(session, wanted, files, self.options, quick=quick)
        with_room(self.folder, self.observer.on_warning, protocol.run)
        return protocol.outcome

    def planned(self, description: Description, program: Program | None) -> RunPlan:
        """The plan of one job, or of a chain's first. Nothing is journalled yet."""
        spec, options = description.job, self.options
        names = [name for name in description._jobs if name]
        if names and not (program or spec.run or spec.steps):
            raise UsageError(
                f"{description.path.name} has only named jobs, so say which to run: "
                f"{some(names, 20)}"
            )
        if options.only and options.start:
            raise UsageError("choose one of --only and --from")
        if program and options.start:
            raise UsageError("--from is for a chain, and a command or a script runs alone")
        is_awaited = any(spec.section in other.waits for other in description._jobs.values())
        if program or not (spec.waits or is_awaited or options.start):
            return plan.to_run(description, program, options)
        from rvce.client.run import chain

        return chain.to_run(description, options, self.observer)

    def _would_overwrite(self, planned: RunPlan) -> bool:
        """Whether the far end would refuse it for its results, if it could be asked."""
        spec, options = planned.spec, self.options
        has_way_past = options.force or options.replace or options.wait
        if spec.snapshot or planned.dependencies or has_way_past:
            return False
        earlier = (run.plan for run in unfinished(self.folder))
        rivals = (
            it for it in earlier if it.token and (it.fetch or it.rest) and not it.spec.snapshot
        )
        return any(_results_of(planned).overlaps(_results_of(it)) for it in rivals)

    def _record(self, target: Target, job: str) -> JobRecord:
        """This folder's record of a job. If it has none, the far end is asked."""
        from rvce.client.run import past_jobs

        Id.parse(job)  # refuses another user's
        if record := target.record(self.folder, job):
            return record
        with self._session(target) as session:
            return past_jobs.adopt(session, self.folder, target, job)

    def _session(self, target: Target) -> Session:
        remote = self.options.applied_to(target.remote)
        return Session(remote, self.observer, self.folder, target.marks)

    def _begin(
        self,
        planned: RunPlan,
        description: Description | None = None,
        *progress: Record,
        remember: bool = True,
    ) -> Run:
        planned, options = self._with_options(planned), self.options
        known = JobRecords(self.folder)
        before = (known.find(planned.remote, id) for id in planned.dependencies)
        planned = replace(planned, after={it.id: it.token for it in before if it and planned.token})

        def write() -> RunJournal:
            if remember and not options.actor:  # somebody else's run does not choose the remote
                remember_remote(self.folder, planned.remote)
            return RunJournal.begin(self.folder, planned, *progress)

        journal = with_room(self.folder, self.observer.on_warning, write)
        check = functools.partial(_pitfalls, description) if description else None
        return Run(self.folder, journal, self.observer, options, check, in_doubt=bool(options.key))

    def _with_options(self, planned: RunPlan) -> RunPlan:
        options = self.options
        if options.wait and options.replace:
            raise UsageError("choose one of `wait` and `replace`")
        if len(options.name) > 200 or not options.name.isprintable():
            raise UsageError("a name is at most 200 characters, with no tab or control character")
        if options.key:
            token = hashlib.sha256(records.dumps([options.actor, options.key])).hexdigest()[:24]
            planned = replace(planned, token=token)
        planned = replace(planned, force=options.force, actor=options.actor)
        return replace(planned, replace=options.replace, replaces=options.replaces)


def _results_of(planned: RunPlan) -> Selection:
    return Selection(rule for it in (planned.spec, *planned.rest.values()) for rule in it.fetch)


def _is_of(journal: RunJournal, name: JobName) -> bool:
    return name.host in (None, journal.plan.remote.host) and journal.is_about(name.id, name.mark)


def _pitfalls(description: Description, source: Source, sent: Rows) -> list[str]:
    from rvce.client.check import pitfalls

    changed = {
        path: row
        for path, row in source.rows.items()
        if sent.get(path) != row and pitfalls.could_matter(path, mode_of(row))
    }
    return pitfalls.warnings(description, located(source, changed))
