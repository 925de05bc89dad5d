"""The Python API's objects: a remote, and a job there.

They hold names and no connection. Each call borrows the kept link, so they need no closing and
any thread may use them.
"""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rvce.client.observer import Observer, note_output, say
from rvce.client.outcome import Outcome, combined
from rvce.client.project import Project
from rvce.client.records.jobs import JobRecords
from rvce.client.records.names import JobName, Names, Target
from rvce.client.remote.jobs import JobClient, raise_refusals
from rvce.client.remote.session import Session
from rvce.client.run.plan import RunOptions
from rvce.core.errors import LinkError, MissingResultError, RvceError, UsageError
from rvce.core.messages.control import ListJobs
from rvce.core.messages.run import Rerun
from rvce.core.model.filter import Filter
from rvce.core.model.ids import job_of
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import JobStatus, State
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable


class WaitTimeoutError(RvceError, TimeoutError):
    """A wait's own time ran out. The job goes on."""

    kind = "wait-timeout"


@dataclass(frozen=True)
class Remote:
    """A far end, as seen from a project's folder. `rvce.connect` makes one."""

    folder: Path
    settings: RemoteSettings

    def job(self, id: str | int) -> Job:
        """A job `12`, a task `12_3`, a step `12.2`, or `big:12` on another host.

        Whether it exists is found out on use. It stays the same job if its number is used again.
        """
        if not (name := JobName.read(str(id))):
            raise UsageError(f"{id!r} is not an id. A job is 12, a task 12_3, and a step 12.2.")
        with file_errors():
            remote = self
            if name.host and name.host != self.settings.host:
                remote = Remote(self.folder, Names(self.folder).targets([str(id)])[0].remote)
            record = JobRecords(self.folder).find(remote.settings, name.id, name.mark)
        return Job(remote, name.id, record.token if record else name.mark)

    def jobs(
        self,
        *,
        states: Iterable[State | str] = (),
        project: str | None = None,
        tags: Iterable[str] = (),
        name: str | None = None,
        queue: str | None = None,
        user: str | None = None,
        limit: int | None = 100,
    ) -> list[JobStatus]:
        """The jobs that match every filter given, newest first. `name` may be a glob."""
        request = ListJobs(filter=job_filter(states, project, tags, name, queue, user))
        with Session(self.settings, folder=self.folder) as session:
            client = JobClient(session)
            if limit is None or limit > request.limit:
                return list(islice(client.every(request), limit))
            return list(client.page(dataclasses.replace(request, limit=max(limit, 1))).jobs)[::-1]


@dataclass(frozen=True)
class Job:
    """A job, task or step. Every call outlasts a cut link, and acts only once."""

    remote: Remote = dataclasses.field(repr=False)
    id: str
    _token: str = dataclasses.field(default="", repr=False, compare=False)

    def status(self) -> JobStatus:
        """With its steps, and the tasks of an array or sweep."""
        with self._session() as session:
            return JobClient(session).status([self.id])[0]

    def wait(self, timeout: float | None = None, *, observer: Observer | None = None) -> JobStatus:
        """Until it ends, or WaitTimeoutError. The observer hears of each change of status."""
        with self._session(observer) as session:
            client = JobClient(session)
            if timeout is not None and (status := client.status([self.id])[0]).state.final:
                return status
            with time_limit(session, timeout, f"job {self.id}"):
                status = client.wait(self.id)
        return self.status() if status.counts else status

    def follow(self, *, observer: Observer | None = None) -> JobStatus:
        """Give its output to the observer, from the start and until it ends."""
        with self._session(observer or Printer()) as session:
            client = JobClient(session)
            client.logs(self.id, follow=True)
            return client.status([self.id])[0]

    def logs(self, *, tail: int | None = None, grep: str | None = None, build: bool = False) -> str:
        """Its output so far. `tail` and `grep` cut it down at the far end."""
        collector = _Collector()
        with self._session(collector) as session:
            JobClient(session).logs(self.id, tail=tail, grep=grep, build=build)
        return collector.data.decode(errors="replace")

    def fetch(
        self, *paths: str, archive: bool = False, observer: Observer | None = None
    ) -> Outcome:
        """Bring its results, or these paths. `archive` also brings logs, description and trace.

        A result that is missing because the job did not succeed is the outcome's `error`.
        """
        project = Project(self.remote.folder, observer or Printer(), RunOptions(full_status=True))
        with file_errors():
            outcomes, job = [], None
            for run in project.fetch(self._target(), paths, archive):
                outcomes.append(run.carry_on())
                if error := run.outcome.error:
                    job = self.status() if isinstance(error, MissingResultError) else None
                    if paths or not (job and job.state.final and job.state is not State.SUCCESS):
                        raise error
        total = combined(outcomes)
        return Outcome(job, fetched=total.fetched, link=total.link, error=total.error)

    def rerun(
        self,
        *,
        same: bool = False,
        from_step: str | None = None,
        failed: bool = False,
        reason: str = "",
        observer: Observer | None = None,
    ) -> None:
        """Submit a new attempt with the current files and description, or with `same` the old."""
        project = Project(self.remote.folder, observer or Printer(), RunOptions(detach=True))
        how = Rerun(same, from_step, failed, reason)
        with file_errors():
            project.rerun(self._target(), self.id, how).result()

    def checkout(self, folder: str | os.PathLike[str]) -> None:
        """Write the files and the description that it was submitted with. It needs no link."""
        from rvce.client.history import checkout, submissions

        with file_errors():
            checkout.write(submissions.of_job(self.remote.folder, self._target()), Path(folder))

    def diff(self, other: Job | None = None) -> str:
        """What `rvce diff` prints: from this job to `other`, or to the folder as it is now."""
        from rvce.client.history import diff, submissions

        with file_errors():
            old = submissions.of_job(self.remote.folder, self._target())
            new = submissions.of_job(other.remote.folder, other._target()) if other else None
            return diff.between(old, new or submissions.of_folder(old)).text()

    def cancel(self, reason: str = "", *, chain: bool = False) -> None:
        """End it, if it has not ended. With `chain`, also the jobs that were submitted with it."""
        with self._session() as session:
            client = JobClient(session)
            ids = client.with_chains([self.id]) if chain else [self.id]
            raise_refusals(client.control(JobVerb.CANCEL, ids, reason=reason))

    def hold(self, reason: str = "") -> None:
        """Keep it from starting."""
        self._control(JobVerb.HOLD, reason)

    def release(self, reason: str = "") -> None:
        """Undo `hold`."""
        self._control(JobVerb.RELEASE, reason)

    def pause(self, reason: str = "") -> None:
        """Stop its processes where they are."""
        self._control(JobVerb.PAUSE, reason)

    def unpause(self, reason: str = "") -> None:
        """Undo `pause`."""
        self._control(JobVerb.UNPAUSE, reason)

    def signal(self, name: str, reason: str = "") -> None:
        """Send its steps a signal, such as "USR1"."""
        self._control(JobVerb.SIGNAL, reason, name)

    def checkpoint(self, reason: str = "") -> None:
        """Send the signal that its description names under `checkpoint`."""
        self._control(JobVerb.CHECKPOINT, reason)

    def note(self, text: str) -> None:
        """Add a note, which its status and history show."""
        self._control(JobVerb.NOTE, "", text)

    def remove(self, *, force: bool = False) -> None:
        """Delete a finished job's logs and snapshot. Unfetched results need `force`."""
        self._control(JobVerb.REMOVE, "", force=force)

    def _session(self, observer: Observer | None = None) -> Session:
        return Session(self.remote.settings, observer, self.remote.folder, self._target().marks)

    def _target(self) -> Target:
        marks = {job_of(self.id): self._token} if self._token else {}
        return Target(self.remote.settings, ids=[self.id], marks=marks)

    def _control(self, verb: JobVerb, reason: str, text: str = "", force: bool = False) -> None:
        with self._session() as session:
            client = JobClient(session)
            raise_refusals(client.control(verb, [self.id], reason=reason, text=text, force=force))


class Printer(Observer):
    """The default observer. It writes text to `sys.stdout`, since a notebook's takes no bytes."""

    def __init__(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: decoder("replace") for stream in ("stdout", "stderr")}

    def on_notice(self, text: str) -> None:
        say(text)

    def on_warning(self, text: str) -> None:
        self.on_notice(f"warning: {text}")

    def on_output(self, stream: str, data: bytes) -> None:
        print(self._decoders[stream].decode(data), end="", file=getattr(sys, stream), flush=True)
        note_output(getattr(sys, stream), data)


class _Collector(Observer):
    def __init__(self) -> None:
        self.data = bytearray()

    def on_output(self, stream: str, data: bytes) -> None:
        self.data += data


@contextlib.contextmanager
def time_limit(session: Session, seconds: float | None, what: str) -> Iterator[None]:
    """Break off the session's conversation after `seconds`. The session is then of no more use."""
    if seconds is None:
        yield
        return
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        session.interrupt()

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    try:
        if seconds > 0:
            timer.start()
            yield
            return
    except LinkError:
        if not expired.is_set():
            raise
    finally:
        timer.cancel()
    raise WaitTimeoutError(f"{what} has not ended after {seconds:g} s") from None


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise durable.file_error(error) from error


def job_filter(
    states: Iterable[State | str],
    project: str | None,
    tags: Iterable[str],
    *labels: str | None,
) -> Filter:
    """From the API's arguments. `labels` are the name, the queue and the user."""
    try:
        wanted = tuple(map(State, _several(states)))
    except ValueError as error:
        raise UsageError(f"{error}: use {', '.join(State)}") from None
    return Filter(wanted, project, _several(tags), *labels)


def _several(words: Iterable[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)
