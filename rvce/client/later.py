"""Submitting the runs of `rvce run --later`, from a command that stays up."""

from __future__ import annotations

import threading
from pathlib import Path

from rvce.client.folder import host_key
from rvce.client.observer import Observer
from rvce.client.project import Project
from rvce.client.records.journal import RunJournal
from rvce.client.run.plan import RunOptions
from rvce.core.errors import LinkError, LoginError, RvceError
from rvce.core.log import suppressed

_LOOK_EVERY = 1.0
_PAUSES = (2.0, 60.0)  # between tries while the link is down or the workspace is in use


class LaterRuns(threading.Thread):
    """Submits each as soon as it can be, oldest first. `rvce resume` follows and fetches them."""

    def __init__(self, folder: Path, observer: Observer) -> None:
        super().__init__(daemon=True)
        self._folder, self._observer = folder, observer
        self._project = Project(folder, options=RunOptions(detach=True, retry_for=0))
        self._closed = threading.Event()
        self._passed: set[Path] = set()

    def run(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            waiting = True
            with suppressed("submitting the runs that were put off", OSError, RvceError):
                waiting = not self._submit_all()
            pause = min(max(2 * pause, _PAUSES[0]), _PAUSES[1]) if waiting else _LOOK_EVERY

    def close(self) -> None:
        self._closed.set()

    def _submit_all(self) -> bool:
        """Whether none is left waiting."""
        paths = set((self._folder / ".rvce" / "journal").glob("*.run"))
        self._passed &= paths
        held_up: set[str] = set()  # a host's runs keep their order, and delay no other host's
        for path in sorted(paths - self._passed):
            journal = RunJournal.load(path)
            if not journal or not journal.plan.later or journal.job:
                self._passed.add(path)
            elif (host := host_key(journal.plan.remote)) not in held_up and self._submit(journal):
                held_up.add(host)
        return not held_up

    def _submit(self, journal: RunJournal) -> bool:
        """Whether it must be tried again."""
        if not (run := self._project.resume(journal)):
            return True
        outcome = run.carry_on()
        if outcome.job:
            id = run.plan.label + outcome.job.id
            self._observer.on_notice(f"job {id}, which was put off with --later, is submitted")
        elif isinstance(outcome.error, LoginError):  # trying again could lock the account
            self._passed.add(journal.path)
        elif outcome.error and run.resumable:
            return True
        if outcome.error and not isinstance(outcome.error, LinkError):
            fate = "" if run.resumable else " is dropped"
            self._observer.on_notice(f"a run that was put off with --later{fate}: {outcome.error}")
        return False
