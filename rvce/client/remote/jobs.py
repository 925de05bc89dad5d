"""Looking at jobs and controlling them. Every call outlasts a cut link and acts only once."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rvce.client.records.last_known import with_results
from rvce.client.records.plan import RunPlan
from rvce.client.remote.following import QUIET, Follower, asks_for_places
from rvce.client.remote.session import Session
from rvce.core.errors import NotFoundError, UsageError, error_of_kind
from rvce.core.messages import control as messages
from rvce.core.messages.control import Effect, HistoryEntry, ListJobs, Page
from rvce.core.model.filter import Filter
from rvce.core.model.ids import Id, is_own_job
from rvce.core.model.spec import Alteration, JobSpec
from rvce.core.model.status import JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.storage.records import Message
from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Frame

_PAGE = 1000

_Submit = Callable[[Message, type[messages.Allocated]], messages.Allocated]


class _Counting(Follower):
    """Follows a search whose matches are counted."""

    def __init__(self, id: str, on_count: Callable[[messages.Counted], None]) -> None:
        super().__init__(id)
        self._on_count = on_count

    def take(
        self, frame: Frame, session: Session, on_advance: Callable[[], None] | None = None
    ) -> JobStatus | None:
        if frame.command != messages.Counted.CODE:
            return super().take(frame, session, on_advance)
        self._on_count(frame.parse(messages.Counted))
        return None


class JobClient:
    """Requests about jobs. The audit log names `actor`, or else the account at the far end."""

    def __init__(self, session: Session, actor: str = "") -> None:
        self._session, self._actor = session, actor

    def status(self, ids: Sequence[str], *, tasks: bool = True) -> list[JobStatus]:
        """These jobs, tasks or steps, with their steps and, if asked, an array's tasks."""
        return list(self.page(ListJobs(tuple(ids), steps=True, tasks=tasks)).jobs) if ids else []

    def page(self, request: ListJobs) -> Page:
        """The newest jobs that match, oldest first. Pass its `before` on for those before them."""
        _check(request.ids)

        def ask(channel: Channel) -> Page:
            self._session.expect(channel, request.ids)
            channel.send(request)
            return self._receive_page(channel)

        return self._session.converse(ask)

    def every(self, request: ListJobs) -> Iterator[JobStatus]:
        """All that match, newest first, a page at a time."""
        request = replace(request, limit=_PAGE)
        while True:
            page = self.page(request)
            yield from reversed(page.jobs)
            if page.before is None:
                return
            request = replace(request, before=page.before)

    def own_ids(self, jobs: Sequence[str] | Filter) -> list[str]:
        """The ids given, or those of this user's jobs that match, oldest first."""
        return [job.id for job in self.own_jobs(jobs)] if isinstance(jobs, Filter) else list(jobs)

    def of_chain(self, job: JobStatus) -> list[JobStatus]:
        """The jobs of its chain, less any that have been removed."""
        try:
            return list(self.page(ListJobs(job.chain)).jobs)
        except NotFoundError:
            return [it for it in self.every(ListJobs()) if it.id in job.chain][::-1]

    def with_chains(self, jobs: Sequence[str] | Filter) -> list[str]:
        """These and the unfinished jobs of their chains, the last first so that none is set off."""
        found = self.own_jobs(jobs) if isinstance(jobs, Filter) else self.status(jobs, tasks=False)
        named = {job.id for job in found}
        chains = dict.fromkeys(id for job in found for id in job.chain or [job.id])
        left = {job.id for job in self.every(ListJobs(finished=0)) if not job.state.final}
        return [id for id in reversed(chains) if id in named or id in left]

    def own_jobs(self, wanted: Filter) -> list[JobStatus]:
        """From now on their numbers mean them, in this session, whatever the folder recorded."""
        found = list(self.every(ListJobs(filter=wanted)))
        if not (own := [job for job in reversed(found) if is_own_job(job.id)]):
            raise UsageError("no job matches")
        self._session.tokens |= {job.id: job._mark for job in own}
        return own

    def watch(self, request: ListJobs, show: Callable[[list[JobStatus]], None]) -> list[JobStatus]:
        """Call `show` at each change: until the jobs named have ended, or with none for ever."""
        _check(request.ids)

        def follow(channel: Channel) -> list[JobStatus]:
            self._session.expect(channel, request.ids)
            channel.send(replace(request, watch=True))
            known: dict[str, JobStatus] = {}
            while True:
                page = self._receive_page(channel, QUIET)
                self._session.progressed()
                known |= {job.id: job for job in page.jobs}
                known = {id: job for id, job in known.items() if id not in page.gone}
                show(list(known.values()))
                if page.last:
                    return list(known.values())

        return self._session.converse(follow)

    def wait(self, id: str, *, for_start: bool = False) -> JobStatus:
        """Wait until it ends, or `for_start` until it runs. The observer hears of changes."""
        _check([id])
        follower = Follower(id, last_known=self._session.last_known(id))
        return self._heard(self._follow(follower, lambda _: messages.Await(id, for_start)))

    def logs(
        self,
        id: str,
        *,
        follow: bool = False,
        tail: int | None = None,
        grep: str | None = None,
        build: bool = False,
        attempt: int | None = None,
        on_count: Callable[[messages.Counted], None] | None = None,
    ) -> JobStatus:
        """Give the latest attempt's output to the observer. Returns the job's brief status.

        With `on_count`, the lines that `tail` leaves out are counted too.
        """
        _check([id])
        may_skip = follow and grep is None and self._session.observer.may_skip_output
        request = messages.ReadLog(
            id, follow=follow, tail=tail, grep=grep, build=build, attempt=attempt, may_skip=may_skip
        )
        request = replace(request, places=asks_for_places(self._session, id), count=bool(on_count))
        whole = grep is None and not build and attempt is None
        follower = Follower(id, last_known=self._session.last_known(id) if whole else None)
        follower = _Counting(id, on_count) if on_count else follower
        return self._follow(follower, lambda at: replace(request, cursor=at.cursor))

    def control(
        self,
        verb: JobVerb,
        jobs: Sequence[str] | Filter,
        *,
        reason: str = "",
        text: str = "",
        alteration: Alteration | None = None,
        force: bool = False,
    ) -> list[Effect]:
        """Apply a verb to jobs. A refusal is in that job's effect, and does not stop the others.

        `text` is the note, or the signal's name. An empty Filter means every job.
        """
        ids, wanted = ((), jobs) if isinstance(jobs, Filter) else (tuple(jobs), Filter())
        if not ids and not isinstance(jobs, Filter):
            return []
        _check(ids)
        token = secrets.token_hex(8)
        request = messages.Control(
            verb, token, ids, wanted, self._actor, reason, text, alteration, force
        )
        effects = list(self._session.call(request, messages.Effects, ids).effects)
        for id in (it.id for it in effects if it.changed and is_own_job(it.id)):
            if verb is JobVerb.CANCEL and ids and (known := self._session.last_known(id)):
                known.update(cancelled=True)
            elif verb is JobVerb.REMOVE and (records := self._session.records):
                records.finish_runs_of(self._session.settings, id, self._session.token_of(id) or "")
        return effects

    def history(self, ids: Sequence[str]) -> list[HistoryEntry]:
        _check(ids)
        reply = self._session.call(messages.ReadHistory(tuple(ids)), messages.History, ids)
        return list(reply.entries)

    def allocate(
        self, spec: JobSpec, elsewhere: bool = False, submit: _Submit | None = None
    ) -> str:
        """Submit a job that has no steps, and holds its resources until it is cancelled.

        `submit` stands in for `Session.call`, where the far end may need more than the request.
        """
        remote = self._session.settings
        backend = remote.backend or ("builtin" if remote.host == "local" else None)
        spec = replace(spec, backend=backend)
        token = secrets.token_hex(16)
        request = messages.Allocate(replace(spec, recipe=""), remote.dir, token, self._actor)
        id = (submit or self._session.call)(request, messages.Allocated).id
        if records := self._session.records:
            plan = RunPlan(
                remote, replace(spec, alloc=True), token=request.token, elsewhere=elsewhere
            )
            records.add(plan, id, None)
        return id

    def _follow(self, follower: Follower, request: Callable[[Follower], Message]) -> JobStatus:
        def follow(channel: Channel) -> JobStatus:
            self._session.expect(channel, [follower.id])
            channel.send(request(follower))
            return follower.receive(channel, self._session)

        return self._session.converse(follow)

    def _receive_page(self, channel: Channel, quiet: float = 5) -> Page:
        """A page, with the batches of tasks that come ahead of it put into its jobs."""
        tasks: dict[str, list[JobStatus]] = {}
        while (frame := channel.receive_frame(quiet)).command == messages.TaskBatch.CODE:
            batch = frame.parse(messages.TaskBatch)
            tasks.setdefault(batch.job, []).extend(batch.tasks)
        page = frame.parse(Page)
        jobs = (replace(job, tasks=tuple(tasks.get(job.id, ()))) for job in page.jobs)
        return replace(page, jobs=tuple(map(self._heard, jobs)))

    def _heard(self, status: JobStatus) -> JobStatus:
        """Keep a whole status for when the link is down, and add what only this end knows."""
        known = self._session.last_known(status.id, status._mark) if status._mark else None
        if not known or not (before := known.read()):
            return status
        known.hear(status)
        return with_results(status, before.results)


def raise_refusals(effects: Sequence[Effect]) -> None:
    """Raise one error that tells of every refusal among `effects`, if there was any."""
    if refused := [effect for effect in effects if effect.error]:
        text = "\n".join(dict.fromkeys(effect.text for effect in refused))
        raise error_of_kind(refused[0].error or "", text)


def _check(ids: Sequence[str]) -> None:
    for id in ids:
        Id.parse(id, any_owner=True)
