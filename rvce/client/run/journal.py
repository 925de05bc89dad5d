"""A folder's runs on disk: one journal each, from before the first byte is sent.

The journal holds the phases. Which entries, files and bytes have arrived is known to the
receiver's stage, which is asked on every resume, so the two can never disagree.
"""

from __future__ import annotations

import hashlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from rvce.client.folder import state_folder
from rvce.core.messages.run import Rerun
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.status import Cursor
from rvce.core.storage import durable, journal, records
from rvce.core.storage.lock import Lock

_FINISHED_KEPT = 500


@dataclass(frozen=True)
class RunPlan:
    """All that is needed to carry a run on, even if the description has changed since."""

    KIND: ClassVar[str] = "intent"
    remote: RemoteSettings
    spec: JobSpec
    text: str = ""
    mkdir: tuple[str, ...] = ()
    send: tuple[PathRule, ...] = ()
    ignore: tuple[str, ...] = ()
    results: tuple[PathRule, ...] = ()  # the description's `[fetch]`, which a walk leaves out
    overrides: dict[str, str] = field(default_factory=dict)  # `--set`, for a rerun
    command: str = ""  # the words after `--`, as shell text
    token: str = ""  # set if a job is to be submitted
    job: str = ""  # the job to run again, or to fetch from
    rerun: Rerun | None = None
    fetch: str = ""  # "results", "paths", "archive", or nothing
    force: bool = False
    replace: bool = False
    replaces: tuple[str, ...] = ()
    actor: str = ""


@dataclass(frozen=True)
class Phase:
    """A finished "send" or "fetch", on this machine's clock. A send ends at the submission."""

    KIND: ClassVar[str] = "phase"
    name: str
    began: float
    ended: float
    cpu: float | None = None
    memory: int | None = None


@dataclass(frozen=True)
class Submitted:
    KIND: ClassVar[str] = "submitted"
    job: str


@dataclass(frozen=True)
class Seen:
    KIND: ClassVar[str] = "seen"
    cursor: Cursor = field(default_factory=Cursor)


@dataclass(frozen=True)
class Superseded:
    """A later run has done this one's work. It is carried on only if its job turns out to exist."""

    KIND: ClassVar[str] = "superseded"


_RECORDS = (RunPlan, Phase, Submitted, Seen, Superseded)


class RunJournal:
    """Write to one only while holding its `claim`."""

    def __init__(self, path: Path, entries: list[journal.Record]) -> None:
        self.path = path
        self.claim = Lock(path.with_suffix(".claim"))
        self._entries = entries
        self.intent = next(entry for entry in entries if isinstance(entry, RunPlan))

    @classmethod
    def begin(cls, folder: Path, intent: RunPlan) -> RunJournal:
        """A new journal, claimed."""
        runs = durable.private_folder(state_folder(folder) / "journal")
        run = cls(runs / f"{time.time_ns():020}-{os.urandom(3).hex()}.run", [intent])
        run.claim.take()
        try:
            journal.rewrite(run.path, intent)
        except BaseException:
            run.claim.release()
            raise
        return run

    @classmethod
    def load(cls, path: Path) -> RunJournal | None:
        entries: list[journal.Record] = journal.read(path, _RECORDS)
        return cls(path, entries) if any(isinstance(e, RunPlan) for e in entries) else None

    def take(self) -> bool:
        """Claim it, unless a live command has it or has finished it."""
        if not self.claim.take():
            return False
        self._entries = journal.read(self.path, _RECORDS)
        if not self._entries:
            self.claim.release()
        return bool(self._entries)

    @property
    def job(self) -> str:
        """The job that this run submitted, once that is known."""
        return next((e.job for e in self._entries if isinstance(e, Submitted)), "")

    @property
    def cursor(self) -> Cursor:
        return next((e.cursor for e in reversed(self._entries) if isinstance(e, Seen)), Cursor())

    @property
    def superseded(self) -> bool:
        return any(isinstance(entry, Superseded) for entry in self._entries)

    @property
    def phases(self) -> list[Phase]:
        return [entry for entry in self._entries if isinstance(entry, Phase)]

    def note(self, *entries: journal.Record) -> None:
        # Not flushed: the token finds the job again, and a lost cursor only repeats output.
        journal.append(self.path, *entries, flush=False)
        self._entries = [e for e in self._entries if not isinstance(e, Seen)] + list(entries)

    def finish(self) -> None:
        """There is nothing left to resume. A job's record is kept, for `fetch` and `trace`."""
        if self.job:
            done = durable.private_folder(self.path.parent / "done")
            durable.keep_newest(done.iterdir(), _FINISHED_KEPT)
            name = _finished_name(self.intent.remote, self.job)
            journal.rewrite(done / name, *self._entries, flush=False)
        self.path.unlink(missing_ok=True)


def unfinished(folder: Path) -> list[RunJournal]:
    """Oldest first."""
    runs = map(RunJournal.load, sorted((folder / ".rvce" / "journal").glob("*.run")))
    return [run for run in runs if run]


def of_job(folder: Path, remote: RemoteSettings, job: str) -> RunJournal | None:
    """The latest run from this folder that submitted `job`, or the job that it is part of."""
    name = _finished_name(remote, job)
    for run in reversed(unfinished(folder)):
        if run.job and _finished_name(run.intent.remote, run.job) == name:
            return run
    return RunJournal.load(folder / ".rvce" / "journal" / "done" / name)


def latest(folder: Path, remote: RemoteSettings) -> RunJournal | None:
    """The last run from this folder that submitted a job there."""
    done = (folder / ".rvce" / "journal" / "done").glob(f"{host_key(remote)}-*")
    newest = max(done, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
    runs = [run for run in (newest and RunJournal.load(newest), *unfinished(folder)) if run]
    runs = [r for r in runs if r.job and host_key(r.intent.remote) == host_key(remote)]
    return max(runs, key=lambda run: int(job_number(run.job)), default=None)


def phases(folder: Path, remote: RemoteSettings, job_id: str) -> list[Phase]:
    run = of_job(folder, remote, job_id)
    return run.phases if run else []


def job_number(job: str) -> str:
    return job.partition(".")[0].partition("_")[0]


def host_key(remote: RemoteSettings) -> str:
    return hashlib.sha256(records.dumps([remote.host, remote.command])).hexdigest()[:12]


def _finished_name(remote: RemoteSettings, job: str) -> str:
    return f"{host_key(remote)}-{job_number(job)}"
