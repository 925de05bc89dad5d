"""The near half of a run's fetch: which folder the results go to, and what their arrival means."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.plan import RunPlan
from rvce.client.records.results import ResultFolders
from rvce.core.errors import MissingResultError
from rvce.core.log import suppressed
from rvce.core.messages.run import FetchNotes
from rvce.core.messages.sync import Committed, Offer
from rvce.core.model.ids import is_own_job, job_of
from rvce.core.model.origin import MARK_LENGTH
from rvce.core.model.status import JobStatus, State
from rvce.core.model.verbs import FetchKind
from rvce.core.sync.packs import Progress
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce.core.wire.channel import Channel

_RECEIVING = ("rvce.core.sync.receive.receiver", "rvce.client.run.landing")
_REQUEST_LEAVES_IN = 0.05


def load_ahead() -> None:
    """Import what receives results while a request is in flight, so that neither waits for it."""
    if _RECEIVING[-1] not in sys.modules:
        timer = threading.Timer(_REQUEST_LEAVES_IN, _load)
        timer.daemon = True
        with suppressed("starting a thread", RuntimeError):
            timer.start()


def _load() -> None:
    with suppressed("importing ahead", Exception):  # `receive` will meet it again
        for name in _RECEIVING:
            importlib.import_module(name)


class WrongFolderError(Exception):
    """The results are on their way under a name that is another job's. Ask again."""


class Fetching:
    """One run's fetch. `name` is where under `results/` they went, if they went there."""

    def __init__(self, records: JobRecords, state: TreeState, plan: RunPlan) -> None:
        self._records, self._state, self._plan = records, state, plan
        self._folders = ResultFolders(records.folder)
        self._asked = "{}"
        self.notes = FetchNotes()
        self.name: str | None = None

    def pattern(self, job: str) -> str:
        """The name to ask for. For a job that has no number yet, it is a guess."""
        plan, self._asked = self._plan, "{}"
        may_go_apart = job or plan.spec.snapshot
        if plan.fetch and plan.job_token and may_go_apart:
            latest = self._records.latest(plan.remote)
            number = job_of(job) or str(int((latest and latest.job) or 0) + 1)
            self._asked = self._folders.choose(*self._identity(number))
        return self._asked

    def receive(
        self,
        channel: Channel,
        job: str,
        pair: str,
        progress: Progress,
        lock: Callable[[], AbstractContextManager[object]],
    ) -> Committed:
        from rvce.client.run.landing import Landing
        from rvce.core.sync.receive.receiver import Receiver

        frame, self.notes = channel.receive_frame(), FetchNotes()
        if frame.command == FetchNotes.CODE:
            self.notes, frame = frame.parse(FetchNotes), channel.receive_frame()
        first = frame.parse(Offer)
        self.name = self._claim(job_of(job)) if self.notes.apart and job else None
        with lock():
            landing = Landing(self._records.folder, self._plan, self.name)
            receiver = Receiver(channel, self._state, pair, landing.policy, progress, landing)
            committed = receiver.receive(first)
        committed = replace(committed, warnings=(*committed.warnings, *landing.warnings))
        if committed.unsteady:
            self.notes = replace(self.notes, partial=True)
        if self._plan.fetch is FetchKind.RESULTS and (record := self._record(job)):
            if self.notes.ending and is_own_job(job):
                record.last_known.hear_ending(self.notes.ending)
            record.last_known.update(results=self.name or ".")
            if len(record.rounds) > 1 and self.is_complete and (old := landing.leftovers()):
                warning = f"not from the last run of job {self._plan.label}{job}: {some(old)}"
                committed = replace(committed, warnings=(*committed.warnings, warning))
        return committed

    @property
    def is_complete(self) -> bool:
        """Whether all that a job which has ended left to fetch is here."""
        notes = self.notes
        return self._plan.fetch is FetchKind.RESULTS and not (notes.unfinished or notes.partial)

    def receipt(self, job: str) -> str:
        """What tells the far end later, should it not hear now, that the job has been fetched."""
        record = self._record(job) if self.is_complete and not self.notes.lost else None
        token = self._plan.token or (record.plan.token if record else "")
        return f"{job}@{token[:MARK_LENGTH]}" if record else ""

    def error(self, job: JobStatus | None) -> MissingResultError | None:
        notes, is_results = self.notes, self._plan.fetch is FetchKind.RESULTS
        if notes.lost:
            return MissingResultError(f"{notes.lost}.")
        if not notes.missing or (notes.unfinished and is_results):
            return None
        explained = not is_results or (job and job.state is not State.SUCCESS)
        hint = "" if explained else " Add `optional=yes` to an entry that may be absent."
        return MissingResultError(f"nothing at the far end matches {some(notes.missing)}.{hint}")

    def _claim(self, number: str) -> str:
        pattern = self._asked
        if self._plan.job_token:
            whole = self._plan.fetch is not FetchKind.ARCHIVE
            pattern = self._folders.claim(*self._identity(number), whole)
        if (name := pattern.replace("{}", number)) != self._asked.replace("{}", number):
            raise WrongFolderError
        return name

    def _identity(self, number: str) -> tuple[str, str, str, bool]:
        record, plan = self._record(number), self._plan
        token = record.token if record else plan.job_token
        # Release 1.0 did not say whose a folder was, and so only a number used once can tell.
        may_exist = bool(record and record.is_of_first_release and self._records.is_only(record))
        return token, plan.remote.host, number, may_exist

    def _record(self, job: str) -> JobRecord | None:
        plan = self._plan
        return self._records.of_run(plan, job) if job and plan.job_token else None
