"""The DRMAA session. As the standard has it, a process has one, which all its threads share."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from rvce.client import api
from rvce.client.folder import DEFAULT_FILE
from rvce.client.handles import WaitTimeoutError, time_limit
from rvce.client.project import Project
from rvce.client.records.names import is_id
from rvce.client.remote import session
from rvce.client.remote.jobs import JobClient, raise_refusals
from rvce.core import VERSION
from rvce.core import errors as causes
from rvce.core.messages.control import ListJobs
from rvce.core.model.status import JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.desc.model import Description
from rvce.drmaa import errors, template
from rvce.drmaa.states import JobControlAction, JobInfo, JobState, job_info, job_state
from rvce.drmaa.template import JobTemplate

TIMEOUT_WAIT_FOREVER = -1
TIMEOUT_NO_WAIT = 0
JOB_IDS_SESSION_ANY = "DRMAA_JOB_IDS_SESSION_ANY"
JOB_IDS_SESSION_ALL = "DRMAA_JOB_IDS_SESSION_ALL"

_Failure = type[errors.DrmaaException]

_ACTIONS: dict[str, tuple[JobVerb, _Failure]] = {
    JobControlAction.SUSPEND: (JobVerb.PAUSE, errors.SuspendInconsistentStateException),
    JobControlAction.RESUME: (JobVerb.UNPAUSE, errors.ResumeInconsistentStateException),
    JobControlAction.HOLD: (JobVerb.HOLD, errors.HoldInconsistentStateException),
    JobControlAction.RELEASE: (JobVerb.RELEASE, errors.ReleaseInconsistentStateException),
    JobControlAction.TERMINATE: (JobVerb.CANCEL, errors.AuthorizationException),
}
_FAILURES: dict[str, _Failure] = {
    causes.LinkError.kind: errors.DrmCommunicationException,
    causes.LoginError.kind: errors.AuthorizationException,
    causes.NotFoundError.kind: errors.InvalidJobException,
    causes.WorkspaceBusyError.kind: errors.TryLaterException,
    WaitTimeoutError.kind: errors.ExitTimeoutException,
}


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class _Seen(Exception):
    """Ends a watch."""


class _Active:
    """An open session: its description, and its jobs that `wait` has yet to reap."""

    def __init__(self, base: Description) -> None:
        self.base = base
        self.unreaped: dict[str, None] = {}
        self.reaped: set[str] = set()
        self._lock = threading.Lock()

    def link(self) -> session.Session:
        return session.Session(self.base.remote, folder=self.base.folder)

    def submit(self, description: Description) -> str:
        run = Project(description.folder).submit(description)
        job = run.result().job
        assert job
        run.finish()  # there is nothing to fetch, and so nothing to resume
        return job.id

    def named(self, ids: Iterable[str], everything: str | None = None) -> list[str]:
        ids = list(map(str, ids))
        if everything in ids:
            return list(self.unreaped)
        for id in ids:
            if id in self.reaped or not is_id(id):
                raise errors.InvalidJobException(f"there is no job {id!r}, or it has been reaped")
        return ids

    def status(self, ids: Sequence[str]) -> list[JobStatus]:
        with self.link() as link:
            return JobClient(link).status(ids, tasks=False)

    def await_ended(
        self, ids: Sequence[str], timeout: float, enough: Callable[[Iterable[bool]], bool]
    ) -> list[JobStatus]:
        """Until `all` or `any` of them have ended. Returns those that have."""
        found = self.status(ids) if timeout >= 0 else []

        def look(jobs: list[JobStatus]) -> None:
            found[:] = jobs
            if enough(job.state.final for job in jobs) and not all(j.state.final for j in jobs):
                raise _Seen

        if ids and not (found and enough(job.state.final for job in found)):
            seconds, what = timeout if timeout >= 0 else None, f"job {ids[0]}"
            link = self.link()
            with contextlib.suppress(_Seen), link, time_limit(link, seconds, what):
                JobClient(link).watch(ListJobs(tuple(ids), steps=True), look)
        return [job for job in found if job.state.final]

    def reap(self, id: str) -> bool:
        """False if another thread came first."""
        with self._lock:
            first = id not in self.reaped
            self.reaped.add(id)
            self.unreaped.pop(id, None)
        return first


class Session:
    """A DRMAA session. Its contact string is a host or a description, by default `job.desc`."""

    TIMEOUT_WAIT_FOREVER = TIMEOUT_WAIT_FOREVER
    TIMEOUT_NO_WAIT = TIMEOUT_NO_WAIT
    JOB_IDS_SESSION_ANY = JOB_IDS_SESSION_ANY
    JOB_IDS_SESSION_ALL = JOB_IDS_SESSION_ALL

    contact = ""
    drmsInfo = drmaaImplementation = f"rvce {VERSION}"
    version = Version(1, 0)
    _active: ClassVar[_Active | None] = None

    def __init__(self, contactString: str | None = None) -> None:
        self.contactString = contactString

    def __enter__(self) -> Self:
        self.initialize(self.contactString)
        return self

    def __exit__(self, *_: object) -> None:
        self.exit()

    @staticmethod
    def initialize(contactString: str | None = None) -> None:
        if Session._active:
            raise errors.AlreadyActiveSessionException("this process has a session already")
        default = DEFAULT_FILE if Path(DEFAULT_FILE).exists() else "local"
        contact = contactString or default
        with _as_drmaa(errors.InvalidContactStringException):
            is_file = contact.endswith(".desc") or Path(contact).is_file()
            base = api.load(contact) if is_file else api.describe("", host=contact)
        Session._active, Session.contact = _Active(base), contact

    @staticmethod
    def exit() -> None:
        """Jobs go on."""
        _current()
        Session._active, Session.contact = None, ""

    @staticmethod
    def createJobTemplate() -> JobTemplate:
        _current()
        return JobTemplate()

    @staticmethod
    def deleteJobTemplate(jobTemplate: JobTemplate) -> None:
        jobTemplate.delete()

    @staticmethod
    def runJob(jobTemplate: JobTemplate) -> str:
        active = _current()
        with _as_drmaa(errors.DeniedByDrmException):
            id = active.submit(template.described(jobTemplate, active.base))
        active.unreaped[id] = None
        return id

    @staticmethod
    def runBulkJobs(
        jobTemplate: JobTemplate, beginIndex: int, endIndex: int, step: int
    ) -> list[str]:
        """One array, and the ids of its tasks."""
        active, array = _current(), f"{beginIndex}-{endIndex}:{step}"
        if not 1 <= beginIndex <= endIndex or step < 1:
            raise errors.InvalidArgumentException(f"{array} does not count up from 1 or more")
        with _as_drmaa(errors.DeniedByDrmException):
            job = active.submit(template.described(jobTemplate, active.base, array))
        ids = [f"{job}_{index}" for index in range(beginIndex, endIndex + 1, step)]
        active.unreaped.update(dict.fromkeys(ids))
        return ids

    @staticmethod
    def control(jobId: str, operation: str) -> None:
        """For the whole session, it passes over the jobs whose state the action does not suit."""
        active = _current()
        if operation not in _ACTIONS:
            raise errors.InvalidArgumentException(f"{operation!r} is not a JobControlAction")
        (verb, unsuited), ids = _ACTIONS[operation], active.named([jobId], JOB_IDS_SESSION_ALL)
        with _as_drmaa(unsuited), active.link() as link:
            effects = JobClient(link).control(verb, ids)
            if jobId == JOB_IDS_SESSION_ALL:
                effects = [it for it in effects if it.error != causes.NotAllowedError.kind]
            raise_refusals(effects)

    @staticmethod
    def synchronize(jobIds: Iterable[str], timeout: float = -1, dispose: bool = False) -> None:
        active = _current()
        ids = active.named([jobIds] if isinstance(jobIds, str) else jobIds, JOB_IDS_SESSION_ALL)
        with _as_drmaa(errors.InternalException):
            active.await_ended(ids, timeout, all)
        for id in ids if dispose else ():
            active.reap(id)

    @staticmethod
    def wait(jobId: str, timeout: float = -1) -> JobInfo:
        """It reaps the job, so it works once for each. `rvce status` still shows it."""
        active, deadline = _current(), time.monotonic() + timeout
        while ids := active.named([jobId], JOB_IDS_SESSION_ANY):
            left = max(0, deadline - time.monotonic()) if timeout >= 0 else timeout
            with _as_drmaa(errors.InternalException):
                ended = active.await_ended(ids, left, any)
            for job in sorted(ended, key=lambda job: job.ended or 0):
                if active.reap(job.id):
                    return job_info(job)
        raise errors.InvalidJobException("the session has no job left to wait for")

    @staticmethod
    def jobStatus(jobId: str) -> JobState:
        active = _current()
        ids = active.named([jobId])
        with _as_drmaa(errors.InternalException):
            return job_state(active.status(ids)[0])


def _current() -> _Active:
    if Session._active is None:
        raise errors.NoActiveSessionException("there is no session: call initialize() first")
    return Session._active


@contextlib.contextmanager
def _as_drmaa(otherwise: _Failure) -> Iterator[None]:
    try:
        yield
    except errors.DrmaaException:
        raise
    except causes.RvceError as error:
        raise _FAILURES.get(error.kind, otherwise)(str(error)) from error
