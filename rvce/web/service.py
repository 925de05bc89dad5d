"""What the HTTP API does to jobs, in a token's name. It knows nothing of HTTP.

A request does not wait out an outage: after a short while it fails, and can be repeated. Results of
jobs that were submitted here are fetched into the project as each job ends.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence

from rvce.client.folder import host_key
from rvce.client.later import LaterRuns
from rvce.client.observer import Observer
from rvce.client.outcome import Outcome
from rvce.client.project import Project
from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import Mark, RunJournal, unfinished
from rvce.client.records.names import Target, is_id
from rvce.client.records.plan import Choices
from rvce.client.remote.jobs import JobClient, raise_refusals
from rvce.client.remote.session import Session
from rvce.client.run.lifecycle import Run
from rvce.client.run.plan import RunOptions
from rvce.core.errors import (
    LinkError,
    LoginError,
    NotAllowedError,
    NotFoundError,
    RvceError,
    WorkspaceBusyError,
)
from rvce.core.log import suppressed
from rvce.core.messages.control import Effect
from rvce.core.messages.run import Rerun
from rvce.core.model.ids import job_of
from rvce.core.model.spec import PathRule
from rvce.core.model.status import JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import records
from rvce.desc.model import Description
from rvce.web.forwarder import Forwarder
from rvce.web.mirror import Mirror
from rvce.web.sandbox import DescriptionSandbox
from rvce.web.tokens import ACTOR_PREFIX

PATIENCE = 10.0  # seconds of reconnecting without progress

# A job that has not started is paused by holding it, and an array may need both.
_VERBS = {
    "pause": (JobVerb.HOLD, JobVerb.PAUSE),
    "resume": (JobVerb.RELEASE, JobVerb.UNPAUSE),
    "stop": (JobVerb.CANCEL,),
}
_COLLECT_AGAIN = 60.0


class JobService:
    """Submits, controls and collects one project's jobs for the routes."""

    def __init__(
        self, sandbox: DescriptionSandbox, mirror: Mirror, say: Callable[[str], None]
    ) -> None:
        self.sandbox, self.mirror, self._say = sandbox, mirror, say
        self.folder, self.remote = sandbox.folder, sandbox.remote
        # A fetch could bring a symlink between a description's check and its scan.
        self._tree = threading.RLock()
        self._news = threading.Event()
        self._idle: list[Session] = []
        self.forwarder = Forwarder(lambda: Session(self.remote, folder=self.folder), say)

    @contextlib.contextmanager
    def session(self, observer: Observer | None = None) -> Iterator[Session]:
        """A session. One is kept for the next request, which may save starting an agent."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = self.new_session()
        session.observer = observer or Observer()
        try:
            yield session
        finally:
            if self._idle:
                session.close()
            else:
                self._idle.append(session)

    def new_session(self, observer: Observer | None = None) -> Session:
        patience = min(PATIENCE, self.remote.retry_for)
        return Session(dataclasses.replace(self.remote, retry_for=patience), observer, self.folder)

    def status(self, id: str, *, tasks: bool = False) -> JobStatus:
        with self.session() as session:
            return JobClient(session).status([id], tasks=tasks)[0]

    def as_shown(self, id: str) -> Target:
        """The job that a page shows under this id, and no other that has had its number."""
        shown = self.mirror.state.jobs.get(id)
        return Target(self.remote, "", [id], {job_of(id): shown._mark} if shown else {})

    def submit(self, describe: Callable[[], Description], actor: str, key: str = "") -> JobStatus:
        """Submit a job. With the same `key` again, it gives the same job."""
        project = self._project(actor, key)
        return self._when_collected(lambda: project.submit(describe()))

    def control(self, verb: str, ids: Sequence[str], actor: str, reason: str) -> list[Effect]:
        """One effect for each job: a change if there was any, and a refusal only if that is all."""
        with self.session() as session:
            client = JobClient(session, actor)
            tries = [client.control(own, ids, reason=reason) for own in _VERBS[verb]]
        return [
            max(reversed(effects), key=lambda effect: (effect.changed, not effect.error))
            for effects in zip(*tries, strict=True)
        ]

    def control_one(self, verb: str, id: str, actor: str, reason: str) -> JobStatus:
        raise_refusals(self.control(verb, [id], actor, reason))
        return self.status(id)

    def rerun(self, id: str, how: Rerun, actor: str, key: str = "") -> JobStatus:
        """A new attempt, with the job's own files. An unfinished job is left as it is."""
        key = key and records.dumps(["rerun", id, key]).decode()
        with self._tree:
            status = self.status(id)
            return self._rerun(id, how, self._project(actor, key)) if status.state.final else status

    def rerun_once(
        self, id: str, attempt: int | None, how: Rerun, actor: str, observer: Observer
    ) -> bool:
        """A new attempt, unless there is one after `attempt`. Returns whether it made one."""
        with self._tree:
            status = self.status(id)
            if not status.state.final or attempt not in (None, status.attempt):
                return False
            self._rerun(id, how, self._project(actor, observer=observer))
            return True

    def fetch(
        self, id: str, token: str = "", paths: Sequence[str] = (), observer: Observer | None = None
    ) -> Outcome:
        """Bring a job's results into the project, or these paths of its folder."""
        target = Target(self.remote, "", [id], {job_of(id): token})
        choices = Choices(beside_results=bool(paths))
        with self._tree:
            (run,) = self._project(observer=observer).fetch(target, paths, choices=choices)
            outcome = run.carry_on()
        if run.resumable:
            run.finish()
        return outcome

    def fetch_chosen(self, id: str, paths: Sequence[str], observer: Observer) -> Outcome:
        """A fetch that a page asked for, and so is confined as a submitted description is."""
        mark = self.status(id)._mark
        record = JobRecords(self.folder).find(self.remote, id, mark)
        if not (record and record.plan.spec.snapshot):  # whose files arrive under results/
            self.sandbox.check_fetch((PathRule(it, literal=True) for it in paths), "this fetch")
        return self.fetch(id, mark, paths, observer)

    def start_collecting(self) -> None:
        threading.Thread(target=self._keep_collecting, daemon=True).start()

    def _project(self, actor: str = "", key: str = "", observer: Observer | None = None) -> Project:
        options = RunOptions(detach=True, retry_for=PATIENCE, actor=actor, key=key)
        return Project(self.folder, observer or Observer(), options)

    def _rerun(self, id: str, how: Rerun, project: Project) -> JobStatus:
        if not is_id(id, any_owner=False):
            raise NotAllowedError(f"job {id} is another user's, and only they can run it again")
        return self._when_collected(lambda: project.rerun(Target(self.remote), id, how))

    def _when_collected(self, begin: Callable[[], Run]) -> JobStatus:
        """Hand a run in. If jobs are in its way only for their results, those are fetched first."""
        with self._tree:
            try:
                return self._hand_in(begin())
            except WorkspaceBusyError as busy:
                if not self._collect(set(busy.jobs).__contains__):
                    raise
            return self._hand_in(begin())

    def _hand_in(self, run: Run) -> JobStatus:
        try:
            job = run.result().job
        except RvceError:
            if not run.journal.job:  # the caller hears that it failed, so no resume may submit it
                run.journal.mark(Mark.SUPERSEDED)
            raise
        assert job
        status = self.status(run.rest[-1].job if run.rest else job.id)
        if status.state.final:  # the mirror may have told of it while the journal was locked
            self._news.set()
        return status

    def _keep_collecting(self) -> None:
        ended: set[tuple[str, int]] = set()

        def on_change() -> None:
            nonlocal ended
            jobs = self.mirror.state.jobs.values()
            before, ended = ended, {(job.id, job.attempt) for job in jobs if job.state.final}
            if ended - before or self.mirror.closed:
                self._news.set()

        def may_have_ended(id: str) -> bool:
            job = self.mirror.state.jobs.get(job_of(id))
            return job is None or job.state.final

        def has_ended(id: str) -> bool:
            job = self.mirror.state.jobs.get(id) or self.mirror.state.jobs.get(job_of(id))
            return bool(job and job.state.final)

        later = LaterRuns(self.folder, _Saying(self._say))
        later.start()
        with contextlib.closing(later), self.mirror.listening(on_change):
            while not self.mirror.closed:
                self.forwarder.close_where(has_ended)
                if self.mirror.link == "up":
                    with suppressed("collecting results", LinkError, LoginError):
                        self._collect(may_have_ended)
                self._news.wait(_COLLECT_AGAIN)
                self._news.clear()

    def _collect(self, wanted: Callable[[str], bool]) -> bool:
        """Fetch for those of our runs whose jobs have ended. Whether there were any."""
        found = False
        for journal in unfinished(self.folder):
            plan = journal.plan
            here = host_key(plan.remote) == host_key(self.remote)
            ours = here and (plan.later or plan.actor.startswith(ACTOR_PREFIX))
            if ours and journal.job and wanted(journal.job):
                with self._tree:
                    found |= self._finish(journal)
        return found

    def _has_ended(self, journal: RunJournal) -> bool:
        """After a rerun, the mirror may still show the ending of the attempt before."""
        seen = None if journal.plan.rerun else self.mirror.state.jobs.get(journal.job)
        return bool(seen and seen.state.final) or self.status(journal.job).state.final

    def _finish(self, journal: RunJournal) -> bool:
        if not journal.take():
            return not journal.path.exists()
        try:
            with contextlib.suppress(NotFoundError):
                if not self._has_ended(journal):
                    return False
                plan = journal.plan
                error = self.fetch(journal.job, plan.job_token).error if plan.spec.fetch else None
                if isinstance(error, LinkError | LoginError):
                    raise error
                if error:
                    self._say(f"fetching the results of job {journal.job}: {error}")
            JobRecords(self.folder).finish(journal)
            return True
        finally:
            journal.lock.release()


class _Saying(Observer):
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def on_notice(self, text: str) -> None:
        self._say(text)
