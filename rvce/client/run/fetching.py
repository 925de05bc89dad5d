"""The near half of a run's fetch: which folder the results go to, and what their arrival means."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from rvce.client.observer import Observer
from rvce.client.outcome import Moved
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
from rvce.core.storage.lock import Lock
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.packs import Progress
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce.core.wire.channel import Channel

if TYPE_CHECKING:
    from rvce.client.run.live_pair import LivePair
    from rvce.core.sync.plan import Step

_RECEIVING = "rvce.client.run.arrival"
_REQUEST_LEAVES_IN = 0.05


def load_ahead() -> None:
    """Import what receives results while a request is in flight, so that neither waits for it."""
    if _RECEIVING not in sys.modules:
        timer = threading.Timer(_REQUEST_LEAVES_IN, _load)
        timer.daemon = True
        with suppressed("starting a thread", RuntimeError):
            timer.start()


def _load() -> None:
    with suppressed("importing ahead", Exception):  # `receive` will meet it again
        importlib.import_module(_RECEIVING)


class WrongFolderError(Exception):
    """The results are on their way under a name that is another job's. Ask again."""


class Fetching:
    """One run's fetch. `name` is where under `results/` they went, if they went there."""

    def __init__(
        self, records: JobRecords, state: TreeState, plan: RunPlan, pair: str, observer: Observer
    ) -> None:
        self._records, self._state, self._plan, self._observer = records, state, plan, observer
        self._folders = ResultFolders(records.folder)
        self._asked, self._job = "{}", ""
        self._placed: Rows = {}
        self._warned: set[str] = set()
        self.notes = FetchNotes()
        self.name: str | None = None
        self.pair, self._usual = pair, pair
        self.live: LivePair | None = None
        self._earlier: LivePair | None = None  # the same, or that of a command that was given up

    def begin(self, is_live: bool) -> None:
        """Choose the sync pair: the job's own if results come live, and else the usual one."""
        mark = self._plan.job_token[:MARK_LENGTH] or self._plan.job
        if not (is_live or (mark and any(self._state.sync.glob(f"*{self._usual}-live-*")))):
            return
        from rvce.client.run.live_pair import LivePair

        live = LivePair(self._state, self._plan, self._usual, mark)
        self._earlier = live if is_live or live.brought() else None
        if is_live:
            self.live, self.pair = live, live.name
        elif self._plan.job and (lock := Lock(self._state.sync / "fetching")).take():
            try:
                live.take_over()
            finally:
                lock.release()

    @property
    def moved(self) -> Moved:
        """A file counts once, however often it came."""
        return Moved(*manifest.tally(self._placed.values()))

    def pattern(self, job: str) -> str:
        """The name under `results/` to ask for, with `{}` for the job's number.

        For a job that has no number yet it is a guess, which `hear` checks.
        """
        plan, self._asked = self._plan, "{}"
        may_go_apart = job or plan.spec.snapshot
        if plan.fetch and plan.job_token and may_go_apart:
            latest = self._records.latest(plan.remote)
            number = job_of(job) or str(int((latest and latest.job) or 0) + 1)
            self._asked = self._folders.choose(*self._identity(number))
        return self._asked

    def hear(self, notes: FetchNotes, job: str) -> None:
        """Take in what the far end says of the results that the next sync brings."""
        from rvce.client.run.landing import Landing

        self.notes, self._job = notes, job
        self.name = self._claim(job_of(job)) if notes.apart and job else None
        self.landing = Landing(self._records.folder, self._plan, self.name, self._note_placed)

    def sync(self, channel: Channel, first: Offer, progress: Progress) -> Committed:
        from rvce.client.run.arrival import Arrival
        from rvce.client.run.forecast import Forecast

        forecast = Forecast(
            progress, self._known_rate, self._warn_of_length, dict(self.notes.holes)
        )
        arrival = Arrival(channel, self._state, self.pair, self.landing, forecast, self._earlier)
        committed = arrival.receive(first)
        self._warn(*committed.warnings, *self.landing.warnings)
        return replace(committed, warnings=())

    def receive(
        self,
        channel: Channel,
        job: str,
        progress: Progress,
        lock: Callable[[], AbstractContextManager[object]],
    ) -> Committed:
        """The sync that ends the fetch. `lock` is that of the usual pair."""
        frame, notes = channel.receive_frame(), FetchNotes()
        if frame.command == FetchNotes.CODE:
            notes, frame = frame.parse(FetchNotes), channel.receive_frame()
        first = frame.parse(Offer)
        with nullcontext() if self.live else lock():
            self.hear(notes, job)
            committed = self.sync(channel, first, progress)
        label = f"job {self._plan.label}{job}"
        root = os.fsencode(self._records.folder)
        if stale := [path for path in notes.left if os.path.lexists(os.path.join(root, path))]:
            self._warn(f"the copy here of {some(stale)} is an earlier one, and may be incomplete")
        if self._earlier and not notes.unfinished:
            if strays := sorted(self._earlier.brought() - {*self.landing.arrived, *stale}):
                self._warn(
                    f"{some(strays)} came while {label} ran, but not in the end, and so may be "
                    "incomplete or out of date"
                )
            self._earlier.forget()
        if self.live:
            with lock():
                self.live.close()
        if committed.unsteady:
            self.notes = replace(self.notes, partial=True)
        if self._plan.fetch is FetchKind.RESULTS and (record := self._record(job)):
            if notes.ending and is_own_job(job):
                record.last_known.hear_ending(notes.ending)
            record.last_known.update(results=self.name or ".")
            may_have_old = len(record.rounds) > 1 and self.is_complete
            if may_have_old and (old := sorted({*self.landing.leftovers()} - {*notes.had, *stale})):
                self._warn(f"not from the last run of {label}: {some(old)}")
        return committed

    def _note_placed(self, steps: list[Step], warnings: list[str]) -> None:
        files = {step.path: step.row for step in steps if not manifest.is_folder(step.row)}
        self._placed.update(files)
        if self.live:
            self.live.note(files)
        self._warn(*warnings)

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._observer.on_warning(warning)

    def _known_rate(self) -> float | None:
        from rvce.client.remote import probe

        return probe.known_rate(self._records.folder, self._plan.remote, down=True)

    def _warn_of_length(self, sizes: dict[bytes, int], seconds: float) -> None:
        from rvce.client.run.forecast import long_fetch_text

        if "length" not in self._warned:
            self._warned.add("length")
            id = self._job and self._plan.label + self._job
            has_entries = self._plan.fetch is FetchKind.RESULTS
            self._observer.on_notice(long_fetch_text(sizes, seconds, id, has_entries))

    @property
    def is_complete(self) -> bool:
        """Whether all that a job which has ended left to fetch is here."""
        notes = self.notes
        return self._plan.fetch is FetchKind.RESULTS and not (notes.unfinished or notes.partial)

    @property
    def destination(self) -> str:
        """Where the results went, for a message. It is empty for the project's own folder."""
        if not self.name:
            return ""
        whole = f"results/{self.name}"
        tasks = set(map(os.fsdecode, self.landing.own_folders)) - {whole}
        return f"{whole}_*" if len(tasks) > 1 else next(iter(tasks), whole)

    def receipt(self, job: str) -> str:
        """What tells the far end later, should it not hear now, that the job has been fetched."""
        is_whole = self.is_complete and not (self.notes.lost or self.notes.left)
        record = self._record(job) if is_whole else None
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
