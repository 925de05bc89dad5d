"""The one way to assemble a run, for the commands, the Python API, DRMAA, web and watch."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rvce.client.folder import remember_remote
from rvce.client.observer import Observer
from rvce.client.outcome import Outcome
from rvce.client.remote.session import Session
from rvce.client.run import past_jobs, plan
from rvce.client.run.journal import RunJournal, unfinished
from rvce.client.run.lifecycle import Run
from rvce.client.run.outgoing import Outgoing, located, tree_state
from rvce.client.run.plan import Program, RunOptions, RunPlan
from rvce.client.run.protocol import RunProtocol
from rvce.core.errors import UsageError
from rvce.core.messages.run import Rerun
from rvce.core.model.ids import is_id, job_of
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import records
from rvce.core.sync.manifest import Rows, mode_of
from rvce.core.sync.scan import Source
from rvce.desc.model import Description

if TYPE_CHECKING:
    from rvce.client.run.dry_run import DryRun


@dataclass(frozen=True)
class Project:
    """A folder at the near end, as one command sees it.

    Each `Run` that it gives is in the journal already, and waits for its `carry_on`.
    """

    folder: Path
    observer: Observer = field(default_factory=Observer)
    options: RunOptions = field(default_factory=RunOptions)

    def run(self, description: Description, program: Program | None = None) -> Run:
        return self._begin(plan.to_run(description, program, self.options.local), description)

    def submit(self, description: Description) -> Run:
        """A run that must have a job, and that detaches once the far end has it."""
        planned = plan.to_run(description, None, self.options.local)
        if not planned.token:
            raise UsageError("the description has nothing to run: give it a [run] section")
        detached = replace(self.options, detach=True, full_status=False)
        return replace(self, options=detached)._begin(planned, description)

    def dry_run(self, description: Description, program: Program | None = None) -> DryRun:
        from rvce.client.run.dry_run import dry_run

        planned = plan.to_run(description, program, self.options.local)
        return dry_run(self.folder, planned, self.observer)

    def sync(self, description: Description) -> Run:
        return self._begin(plan.to_sync(description), description)

    def fetch(
        self,
        remote: RemoteSettings,
        job: str,
        paths: Sequence[str] = (),
        archive: bool = False,
        file: Path | None = None,
    ) -> Iterator[Run]:
        """A run for the results or paths, and one for the archive, each begun as it is taken."""
        return map(self._begin, past_jobs.fetches(self.folder, remote, job, paths, archive, file))

    def rerun(
        self,
        remote: RemoteSettings,
        job: str,
        how: Rerun,
        overrides: dict[str, str] | None = None,
        file: Path | None = None,
    ) -> Run:
        return self._begin(past_jobs.rerun(self.folder, remote, job, how, overrides or {}, file))

    def unfinished(
        self, job: str | None = None, host: str | None = None, file: Path | None = None
    ) -> list[RunJournal]:
        """The runs to resume, oldest first: all, or those of one job, host or description."""
        found = [
            journal
            for journal in unfinished(self.folder)
            if not job or job_of(job) == job_of(journal.job or journal.plan.job)
            if host in (None, journal.plan.remote.host)
            if not file or file.name == journal.plan.spec.description
        ]
        if file and not found and not file.is_file():
            raise UsageError(f"there is no description {file}")
        if job and not is_id(job, any_owner=False):
            raise UsageError(f"{job!r} is not a job's id. For a description, use -f FILE.")
        return found

    def resume(self, journal: RunJournal) -> Run | None:
        """The journal's run, or None if a live command has it."""
        if not journal.take():
            return None
        return Run(self.folder, journal, self.observer, self.options, in_doubt=True)

    def transfer(
        self, session: Session, wanted: RunPlan, scan: Outgoing | None = None, quick: bool = False
    ) -> Outcome:
        """Sync or fetch at once and with no journal, for a caller that repeats it by itself."""
        outgoing = scan or Outgoing.of(tree_state(self.folder), wanted)
        wanted = self._with_options(wanted)
        protocol = RunProtocol(session, self.folder, wanted, outgoing, self.options, quick=quick)
        protocol.run()
        return protocol.outcome

    def _begin(self, planned: RunPlan, description: Description | None = None) -> Run:
        planned, options = self._with_options(planned), self.options
        if not options.actor:  # somebody else's run does not choose the folder's remote
            remember_remote(self.folder, planned.remote)
        journal = RunJournal.begin(self.folder, planned)
        check = functools.partial(_pitfalls, description) if description else None
        return Run(self.folder, journal, self.observer, options, check, in_doubt=bool(options.key))

    def _with_options(self, planned: RunPlan) -> RunPlan:
        options = self.options
        if options.wait and options.replace:
            raise UsageError("choose one of `wait` and `replace`")
        if options.key:
            token = hashlib.sha256(records.dumps([options.actor, options.key])).hexdigest()[:24]
            planned = replace(planned, token=token)
        planned = replace(planned, force=options.force, actor=options.actor)
        return replace(planned, replace=options.replace, replaces=options.replaces)


def _pitfalls(description: Description, source: Source, sent: Rows) -> list[str]:
    from rvce.client.check import pitfalls

    changed = {
        path: row
        for path, row in source.rows.items()
        if sent.get(path) != row and pitfalls.could_matter(path, mode_of(row))
    }
    return pitfalls.warnings(description, located(source, changed))
