"""`rvce watch`: sync on every change, and perhaps run again. It outlasts most errors."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rvce.client.folder import remember_remote
from rvce.client.later import LaterRuns
from rvce.client.observer import Observer
from rvce.client.outcome import Moved
from rvce.client.project import Project
from rvce.client.records.store import tree_state
from rvce.client.remote.session import Session
from rvce.client.run import plan
from rvce.client.run.lifecycle import Run, await_release
from rvce.client.run.plan import Program, RunOptions
from rvce.client.scan.outgoing import Outgoing
from rvce.client.watch.edits import Edits
from rvce.core.errors import LoginError, RvceError, WorkspaceBusyError
from rvce.core.storage import durable
from rvce.core.sync.manifest import Rows
from rvce.core.text import some
from rvce.desc.model import Description
from rvce.desc.python.section import recipe_of

_QUICK_ABOVE = 2000  # entries; fewer are checked at the far end in a few milliseconds
_CHECK_EVERY = 300.0


class Watch:
    """Keeps a workspace up to date. `describe` reads the description afresh.

    With `run`, the observer hears from two threads.
    """

    def __init__(
        self,
        describe: Callable[[], Description],
        observer: Observer,
        options: RunOptions,
        *,
        run: bool,
        program: Program | None = None,
    ) -> None:
        self._describe, self._observer, self._runs = describe, observer, run
        self._options, self._force, self._program = options, options.force, program
        self._description = describe()
        if run:  # a mistake in the command line is not mended by an edit
            Project(self._description.folder, options=options).planned(self._description, program)
        self._edits = Edits(self._description.path, observer)
        self._state = tree_state(self._description.folder)
        self._outgoing = Outgoing.of(self._state, plan.to_sync(self._description))
        self._version = self._description_version()
        self._session: Session | None = None
        self._sent: Rows | None = None  # None: the far end must look at everything
        self._job: _Job | None = None
        self._complaint = ""
        self._needs: dict[Path, int | None] = {}  # the files of `[python]`, as of the last run
        self._check_at = 0.0  # when the far end is next to look at everything

    def keep_current(self) -> None:
        what = "running again" if self._runs else "syncing"
        self._observer.on_notice(f"watching {self._description.folder}, and {what} on each change")
        later = LaterRuns(self._description.folder, self._observer)
        later.start()
        try:
            with self._surviving():
                self._adopt()
                self._act()
            while True:
                with self._surviving():
                    try:
                        self._edits.wait()
                    finally:
                        self._reread()
                    self._act()
        finally:
            later.close()
            self._edits.close()
            if self._session:
                self._session.close()
            if self._job and (job := self._job.detach()):
                cancel = f"rvce cancel {'--chain ' * self._job.is_chain}{job}"
                self._observer.on_notice(
                    f"job {job} goes on: `rvce resume` follows it, `{cancel}` ends it"
                )

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except (LoginError, BrokenPipeError):
            raise
        except (RvceError, OSError) as error:
            self._complain(durable.explained(error))

    def _complain(self, error: RvceError) -> None:
        if str(error) != self._complaint:
            self._complaint = str(error)
            self._observer.on_notice(f"{error}\nStill watching.")

    def _description_version(self) -> bytes | None:
        with contextlib.suppress(OSError):
            return self._description.path.read_bytes()
        return None

    def _reread(self) -> None:
        """Take in a changed description. A broken one is reported, and the last good one stands."""
        version = self._description_version()
        if version != self._version:
            self._version = version
            with self._surviving():
                self._description = self._describe()
                self._observer.on_notice(f"{self._description.path.name} changed")
                self._adopt()

    def _adopt(self) -> None:
        wanted = plan.to_sync(self._description)
        remote = dataclasses.replace(wanted.remote, retry_for=math.inf)
        remember_remote(self._description.folder, wanted.remote)
        if self._session:
            self._session.close()
        self._session, self._sent = Session(remote, self._observer), None
        self._outgoing = Outgoing.of(self._state, wanted)
        self._edits.follow(self._outgoing)

    def _act(self) -> None:
        edited = self._sent is None or self._outgoing.has_edits(self._sent)
        edited = edited or self._needs != _changed_at(self._needs)
        is_due = time.monotonic() >= self._check_at and self._session and self._session.connected
        if not edited and not is_due:
            return
        if self._description.job.python:  # it holds what its requirements files said
            before = _changed_at(self._needs)
            self._description = self._describe()
            now = _changed_at(self._python_files())
            self._needs = {file: before.get(file, at) for file, at in now.items()}
            self._edits.also(self._needs)
        else:
            self._needs = {}
        replaces = self._job.give_way() if self._job else ()
        options = dataclasses.replace(self._options, wait=True, force=self._force)
        options = dataclasses.replace(options, retry_for=math.inf, replaces=replaces)
        project = Project(self._description.folder, self._observer, options)
        if self._runs:
            self._job = _Job(project, project.run(self._description, self._program))
        else:
            self._sync(project, edited)
        self._sent, self._force, self._complaint = dict(self._outgoing.source.rows), False, ""

    def _python_files(self) -> list[Path]:
        recipe = recipe_of(self._description.job) if self._runs else None
        return [self._description.folder / name for name in recipe.files] if recipe else []

    def _sync(self, project: Project, edited: bool) -> None:
        assert self._session
        wanted = plan.to_sync(self._description)
        quick = len(self._sent or ()) > _QUICK_ABOVE and time.monotonic() < self._check_at
        self._check_at = self._check_at if quick else time.monotonic() + _CHECK_EVERY
        awaited: tuple[str, ...] = ()
        while True:
            try:
                outcome = project.transfer(self._session, wanted, self._outgoing, quick)
                break
            except WorkspaceBusyError as busy:
                again, awaited = busy.jobs == awaited, busy.jobs
                if not again:
                    ids = some([wanted.label + job for job in awaited])
                    self._observer.on_notice(f"holding back: job {ids} needs the old files")
                await_release(self._session, awaited, again)
                self._outgoing.scan()
        if outcome.error:
            self._complain(outcome.error)
        elif edited or outcome.sent != Moved():
            self._observer.on_notice(f"up to date; sent {outcome.sent}")


def _changed_at(files: Iterable[Path]) -> dict[Path, int | None]:
    return {file: file.stat().st_mtime_ns if file.exists() else None for file in files}


class _Job:
    """One run, or a chain's, on a thread of its own so that the next change can cut in."""

    def __init__(self, project: Project, run: Run) -> None:
        self._project, self._first, self._current = project, run, run
        self.is_chain = bool(run.plan.rest)
        self._dismissed = False
        self._thread = threading.Thread(target=self._carry_on, daemon=True)
        self._thread.start()

    def give_way(self) -> tuple[str, ...]:
        """Stop following, and return the tokens of the jobs that the next run must replace."""
        self.detach()
        first = self._first
        earlier = () if first.outcome.job else first.plan.replaces
        journals = [it for it in (first.journal, *first.rest) if it.path.exists()]
        unsubmitted = first.plan.rest if first.resumable and not first.rest else ()
        # The last first, or cancelling one might set off the next.
        return (*earlier, *reversed([*(it.plan.token for it in journals), *unsubmitted]))

    def detach(self) -> str | None:
        """Stop following, and return the job's id if it is left unfinished."""
        self._dismissed = True
        self._current.session.interrupt()
        self._thread.join()
        job = self._current.outcome.job
        return self._current.plan.label + job.id if job and not job.state.final else None

    def _carry_on(self) -> None:
        observer = self._project.observer
        with contextlib.closing(self._project.with_its_chain(self._first)) as runs:
            for run in runs:
                self._current = run
                if self._dismissed and run is not self._first:
                    return
                outcome = run.carry_on()
                if outcome.error and self._dismissed:
                    return
                if outcome.error:
                    observer.on_notice(f"{outcome.error}\nStill watching.")
                else:
                    observer.on_notice(outcome.summary())
