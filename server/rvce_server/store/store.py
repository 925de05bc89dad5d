"""All the job folders under one home: numbering them, finding them, and submitting exactly once.

A job exists once its token names it, and its folder is complete before that. A folder is never
removed, only emptied, so no number is used twice. `active/` has a mark for each job that may be
unfinished; a job is in the history index before it loses its mark.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from rvce.core.errors import NotFoundError, UsageError
from rvce.core.storage import durable, journal
from rvce_server.store.events import Description, Submission
from rvce_server.store.job import Job, activate, unmark
from rvce_server.store.wakeups import Wakeups
from rvce_server.system.login import Login


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.wakeups = Wakeups(home)

    def open(self, number: int | str, only: int | None = None) -> Job:
        job = Job(self.home, int(number), only)
        if job.round == 1 and self.find(job.first.token) != job.id:
            # In this order, since a submitter may link its token and then exit at any moment.
            abandoned, owner = job.first.by.is_dead(), self.find(job.first.token)
            if owner != job.id:
                if owner or abandoned:
                    self.discard(job.number)
                raise NotFoundError(f"there is no job {job.id}: its submission was cut short")
        return job

    def has(self, number: int) -> bool:
        return os.path.exists(f"{self.home}/jobs/{number}/round-1")

    def each(self, numbers: list[int]) -> Iterator[Job]:
        """Those of the jobs that exist."""
        for number in numbers:
            with contextlib.suppress(NotFoundError):
                yield self.open(number)

    def recent(self, count: int = 200) -> Iterator[Job]:
        """Those that exist of the last jobs, oldest first."""
        return self.each(self.numbers()[-count:])

    def numbers(self) -> list[int]:
        """Every number that has been given out, lowest first."""
        return self._listed("jobs")

    def active(self) -> list[int]:
        """The jobs that may be unfinished, oldest first."""
        return self._listed("active")

    def started(self) -> list[int]:
        """Those of the active jobs that have had a runner."""
        return self._listed("started")

    def find(self, token: str) -> str | None:
        try:
            return self._token_path(token).read_text()
        except FileNotFoundError:
            return None

    def create(self, submission: Submission, description: Description, login: Login) -> Job:
        """The job that the submission's token names: a new one, unless a rival came first."""
        self._token_path(submission.token)
        number = self._new_number()
        folder = self.home / "jobs" / str(number)
        try:
            (folder / "events").mkdir(mode=0o700)
            journal.rewrite(folder / "round-1", submission, description, login)
            activate(self.home, number)
            durable.flush_folder(folder.parent)
            mine = self.claim_token(submission.token, number)
        except OSError:
            self.discard(number)
            raise
        if not mine:
            self.discard(number)
        job = self.open(self.find(submission.token) or number)
        job.reindex()
        return job

    def claim_token(self, token: str, number: int) -> bool:
        path = self._token_path(token)
        durable.private_folder(path.parent)
        return durable.create_file(path, b"%d" % number)

    def discard(self, number: int) -> None:
        """Forget a job. Its number and its token stay taken."""
        folder = self.home / "jobs" / str(number)
        (folder / "round-1").unlink(missing_ok=True)
        unmark(self.home, number)
        for entry in folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink(missing_ok=True)

    def _new_number(self) -> int:
        jobs, hint = durable.private_folder(self.home / "jobs"), self.home / "last-job"
        try:
            number = int(hint.read_bytes())
        except (OSError, ValueError):
            number = max(self.numbers(), default=0)
        while True:
            number += 1
            with contextlib.suppress(FileExistsError):
                (jobs / str(number)).mkdir(mode=0o700)
                durable.write_file(hint, b"%d" % number, flush=False)
                return number

    def _token_path(self, token: str) -> Path:
        if not re.fullmatch(r"[\w-]{1,100}", token, re.ASCII):
            raise UsageError("a submission's token must be 1 to 100 letters, digits or hyphens")
        return self.home / "tokens" / token

    def _listed(self, kind: str) -> list[int]:
        return sorted(map(int, filter(str.isdecimal, durable.names_in(self.home / kind))))
