"""Listing jobs, once or as they change."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

from rvce.core.errors import NotFoundError
from rvce.core.messages.control import ListJobs, Page, TaskBatch
from rvce.core.model.ids import Id, is_foreign
from rvce.core.model.status import JobStatus
from rvce.core.storage import journal
from rvce.core.storage.records import Record
from rvce.core.wire.channel import Channel
from rvce_server.backends.builtin.sharing import others
from rvce_server.jobs.manage import search
from rvce_server.jobs.service import Jobs
from rvce_server.store import wakeups
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_POLL_BATCH = 250  # more than a page, so that a page and the job after it take one batch
_TASK_BATCH = 2000
_LARGE_ARRAY = 100
_WATCH_EVERY = (0.5, 2.0)


class _Summary(Record, kind="summary"):
    """A large finished array's status, which holds for as long as its events do not grow."""

    events: int
    status: JobStatus


def _summary(store: Store, number: int) -> JobStatus | None:
    kept = journal.first(store.home / "jobs" / str(number) / "summary", _Summary)
    return kept.status if kept and kept.events == search.events_length(store, number) else None


class Lister:
    """Keeps the jobs that it has opened, so that looking again reads only what is new."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._store = jobs, jobs.store
        self._kept: dict[int, Job] = {}

    def page(self, request: ListJobs) -> Page:
        if request.ids:
            return Page(tuple(self._named(id, request) for id in request.ids))
        started = self._store.started()
        self._jobs.poll(self._opened(started))  # a lost job must not pass for a running one
        found: dict[str, JobStatus] = {}
        before = None
        for status in self.search(request):
            if len(found) == request.limit:
                before = min(map(int, found))
                break
            found[status.id] = status
        if request.finished is not None:  # an overview, which must show what is running
            running = self._statuses([n for n in started if str(n) not in found], request)
            found |= {job.id: job for job in running if request.filter.matches(job)}
        listed = sorted(found.values(), key=lambda status: int(status.id))
        if request.before is None:
            foreign = others.statuses(self._store.home)
            listed += [job for job in foreign if request.filter.matches(job)]
        return Page(tuple(listed), before)

    def search(self, request: ListJobs) -> Iterator[JobStatus]:
        """Every job that matches, newest first."""
        numbers = search.candidates(self._store, request)
        while batch := list(itertools.islice(numbers, min(request.limit + 1, _POLL_BATCH))):
            yield from (s for s in self._statuses(batch, request) if request.filter.matches(s))

    def _named(self, id: str, request: ListJobs) -> JobStatus:
        if is_foreign(id):
            for status in others.statuses(self._store.home):
                if status.id == id:
                    return status
            raise NotFoundError(f"there is no job {id} in the shared queue")
        parsed = Id.parse(id)
        job = self._open(parsed.job)
        self._jobs.poll([job])
        return self._jobs.statuses(job).full(parsed, steps=request.steps, tasks=request.tasks)

    def _open(self, number: int) -> Job:
        job = self._kept.get(number)
        # A purge may have given its number to another.
        if job and self._store.has(number) and self._store.find(job.first.token) == job.id:
            job.refresh()
            return job
        if len(self._kept) > 10 * _POLL_BATCH:
            self._kept.clear()
        self._kept[number] = self._store.open(number)
        return self._kept[number]

    def _opened(self, numbers: list[int]) -> list[Job]:
        opened = []
        for number in numbers:
            with contextlib.suppress(NotFoundError):
                opened.append(self._open(number))
        return opened

    def _statuses(self, numbers: list[int], request: ListJobs) -> Iterator[JobStatus]:
        summaries = () if request.tasks else (_summary(self._store, n) for n in numbers)
        found = {int(status.id): status for status in summaries if status}
        opened = self._opened([number for number in numbers if number not in found])
        self._jobs.poll(opened)
        for job in opened:
            statuses = self._jobs.statuses(job)
            status = statuses.full(Id(job.number), steps=request.steps, tasks=request.tasks)
            found[job.number] = status
            if job.final and len(job.tasks) > _LARGE_ARRAY:
                with contextlib.suppress(OSError):
                    kept = _Summary(job.bytes_read, replace(status, tasks=()))
                    journal.rewrite(job.folder / "summary", kept, flush=False)
        return (found[number] for number in numbers if number in found)


def serve(jobs: Jobs, request: ListJobs, channel: Channel) -> Page:
    """Returns the last page, after sending any that come before it."""
    lister = Lister(jobs)
    if not request.watch:
        return _send_tasks(lister.page(request), channel)
    shown: dict[str, JobStatus] | None = None
    with jobs.store.wakeups.listen(wakeups.ALL) as listener:
        while True:
            page = lister.page(request)
            now = {status.id: status for status in page.jobs}
            changed = tuple(job for job in page.jobs if (shown or {}).get(job.id) != job)
            gone = tuple(id for id in shown or () if id not in now)
            last = bool(request.ids) and all(job.state.final for job in page.jobs)
            news = _send_tasks(Page(changed, page.before, gone, last), channel)
            if last:
                return news
            if changed or gone or shown is None:
                channel.send(news)
            shown = now
            time.sleep(_WATCH_EVERY[0])
            listener.wait(_WATCH_EVERY[1])
            channel.poll()
            channel.wait_for_room()


def _send_tasks(page: Page, channel: Channel) -> Page:
    """An array's tasks may not fit in one message."""
    for job in page.jobs:
        for start in range(0, len(job.tasks), _TASK_BATCH):
            channel.send(TaskBatch(job.id, job.tasks[start : start + _TASK_BATCH]), more=True)
    return replace(page, jobs=tuple(replace(job, tasks=()) for job in page.jobs))
