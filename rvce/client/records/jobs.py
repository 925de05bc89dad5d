"""The folder's record of each job: what was submitted, in each round, and under which token.

A record is named for the host and the job's number. When a purge gives that number to a new job,
the old record moves aside, and has its mark added to its name.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from rvce.client.folder import host_key, state_folder
from rvce.client.records import hosts
from rvce.client.records.journal import RunJournal, Scanned, Submitted, Timing, unfinished
from rvce.client.records.last_known import LastKnown
from rvce.client.records.plan import RunPlan
from rvce.core.model.ids import Id, job_of
from rvce.core.model.origin import MARK_LENGTH, version_text
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import JobStatus
from rvce.core.secrets import mask_values
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Frozen, Record

KEPT = 10_000
_RECENT = 500


class Latest(Record, kind="latest"):
    """The last job that this folder submitted to a host."""

    remote: RemoteSettings
    job: str
    elsewhere: bool = False


@dataclass
class Round:
    """One submission of a job. Release 1.0 and `rvce alloc` scanned nothing."""

    plan: RunPlan
    scanned: Scanned | None = None
    timings: tuple[Timing, ...] = ()

    @property
    def version(self) -> str | None:
        return version_text(self.scanned.version) if self.scanned else None


class JobRecord(Frozen):
    path: Path
    id: str
    rounds: list[Round]

    @classmethod
    def load(cls, path: Path) -> JobRecord | None:
        id, rounds = "", []
        entries: list[Record] = journal.read(path, [RunPlan, Scanned, Submitted, Timing])
        for entry in entries:
            if isinstance(entry, RunPlan):
                rounds.append(Round(entry))
            elif isinstance(entry, Submitted):
                id = job_of(entry.job)
            elif rounds and isinstance(entry, Scanned):
                rounds[-1].scanned = entry
            elif rounds and isinstance(entry, Timing):
                rounds[-1].timings += (entry,)
        return cls(path, id, rounds) if id and rounds else None

    @property
    def plan(self) -> RunPlan:
        return self.rounds[-1].plan

    @property
    def token(self) -> str:
        return self.rounds[0].plan.job_token

    @property
    def mark(self) -> str:
        return self.token[:MARK_LENGTH]

    @property
    def is_of_first_release(self) -> bool:
        return not (self.rounds[0].scanned or self.rounds[0].plan.adopted)

    @property
    def last_known(self) -> LastKnown:
        return LastKnown.of(self.path.parents[3], self.plan.remote, self.id, self.mark)


class JobRecords:
    """A folder's records. Only adding one makes a `.rvce` where there is none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._journal = folder / ".rvce" / "journal"
        self._records, self._latest = self._journal / "done", self._journal / "latest"
        if not self._latest.exists() and self._journal.exists():
            with contextlib.suppress(PermissionError):  # somebody else's folder can still be read
                self._migrate()

    def find(self, remote: RemoteSettings, id: str, mark: str = "") -> JobRecord | None:
        """The latest job of that number, or the one with that mark."""
        path = self._path(remote, id)
        record = JobRecord.load(path) if Id.parse(id, any_owner=True).owner is None else None
        if record and mark and not record.token.startswith(mark):
            return JobRecord.load(path.with_name(f"{path.name}@{mark[:MARK_LENGTH]}"))
        return record

    def of_run(self, plan: RunPlan, id: str) -> JobRecord | None:
        """The record of the job that a run is about."""
        record = self.find(plan.remote, id)
        if record and plan.job_token in (each.plan.token for each in record.rounds):
            return record
        return self.find(plan.remote, id, plan.job_token)

    def every(self, remote: RemoteSettings | None = None) -> list[JobRecord]:
        paths = self._records.glob(f"{host_key(remote) if remote else '[!.]*'}-*")
        return [record for record in map(JobRecord.load, paths) if record]

    def recent(self, remote: RemoteSettings) -> list[JobRecord]:
        """The last few hundred that were written, less those whose numbers have been reused."""
        paths = (it for it in self._records.glob(f"{host_key(remote)}-*") if "@" not in it.name)
        found = map(JobRecord.load, sorted(paths, key=os.path.getmtime)[-_RECENT:])
        return [record for record in found if record]

    def is_only(self, record: JobRecord) -> bool:
        """Whether no other job that this folder recorded has its number."""
        alike = [*self._records.glob(f"*-{record.id}"), *self._records.glob(f"*-{record.id}@*")]
        return len(alike) == 1

    def latest(self, remote: RemoteSettings) -> Latest | None:
        return journal.first(self._latest / host_key(remote), Latest)

    def last_job(self, remote: RemoteSettings) -> JobRecord | None:
        """The last that this folder submitted there, reruns and allocations aside."""
        latest = self.latest(remote)
        return self.find(remote, latest.job) if latest and latest.job else None

    def remotes(self) -> list[Latest]:
        """Each far end that this folder has a job on, the last used first."""
        paths = sorted(self._latest.glob("[!.]*"), key=os.path.getmtime, reverse=True)
        return [found for path in paths if (found := journal.first(path, Latest))]

    def add(self, plan: RunPlan, id: str, scanned: Scanned | None) -> JobRecord:
        """Record a job, or a further round of one. It is safe to repeat."""
        state_folder(self.folder)
        path = self._path(plan.remote, id)
        durable.private_folder(path.parent)
        entries: list[Record] = [plan, *filter(None, [scanned]), Submitted(id)]
        old = JobRecord.load(path)
        if old and plan.token in (each.plan.token for each in old.rounds):
            return old
        if old and old.token == plan.job_token:
            journal.append(path, *entries, flush=False)
        else:
            if old:
                path.rename(path.with_name(f"{path.name}@{old.mark}"))
            journal.rewrite(path, *entries, flush=False)
            self._trim()
        if not (plan.rerun or plan.adopted or plan.spec.alloc) or not self.latest(plan.remote):
            self._note_latest(plan, "" if plan.adopted or plan.spec.alloc else id)
        record = JobRecord.load(path)
        assert record
        record.last_known.begin(_as_submitted(record, time.time()))
        hosts.note(plan.remote, self.folder)
        return record

    def finish(self, run: RunJournal) -> None:
        """Leave nothing of a run to resume."""
        record = self.of_run(run.plan, run.job) if run.job else None
        if record and record.plan.token == run.plan.token:
            with contextlib.suppress(OSError):  # a full disk must not keep the run alive
                journal.append(record.path, *run.timings, flush=False)
                record.last_known.update(done=True)
        run.remove()

    def finish_runs_of(self, remote: RemoteSettings, job: str, token: str) -> None:
        """Leave nothing to resume of a job that has been removed. `token` may be only its start."""
        for run in unfinished(self.folder):
            if host_key(run.plan.remote) == host_key(remote) and run.is_about(job, token):
                run.if_free(functools.partial(self.finish, run))

    def _path(self, remote: RemoteSettings, id: str) -> Path:
        return self._records / f"{host_key(remote)}-{Id.parse(id, any_owner=True).job}"

    def _note_latest(self, plan: RunPlan, id: str) -> None:
        path = durable.private_folder(self._latest) / host_key(plan.remote)
        journal.rewrite(path, Latest(plan.remote, job_of(id), plan.elsewhere), flush=False)

    def _trim(self) -> None:
        if len(os.listdir(self._records)) > KEPT * 1.05:
            for path in sorted(self._records.iterdir(), key=os.path.getmtime)[:-KEPT]:
                if record := JobRecord.load(path):
                    record.last_known.remove()
                path.unlink(missing_ok=True)

    def _migrate(self) -> None:
        """Release 1.0 wrote a job's record only when its run had finished."""
        for record in sorted(self.every(), key=lambda each: int(each.id)):
            record.last_known.begin(_as_submitted(record, None), done=True)
            self._note_latest(record.plan, record.id)
        for run in unfinished(self.folder):
            if run.job:
                known = self.find(run.plan.remote, run.job) if run.plan.rerun else None
                self.add(replace(run.plan, identity=known.token if known else ""), run.job, None)
        durable.private_folder(self._latest)


def _as_submitted(record: JobRecord, at: float | None) -> JobStatus:
    last = record.rounds[-1]
    spec = last.plan.spec
    return JobStatus(
        record.id,
        name=spec.name,
        queue=spec.queue,
        project=spec.project,
        tags=spec.tags,
        params=mask_values(spec.params),
        submitted=at,
        version=last.version,
        git=last.scanned.git if last.scanned else None,
        _mark=record.mark,
        _resources=spec.resources,
    )
