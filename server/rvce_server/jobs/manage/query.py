"""Finding jobs, newest first, without opening more folders than the answer needs.

The marks and the index only suggest candidates; each one's folder has the last word.
"""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from rvce.core.errors import NotFoundError
from rvce.core.messages.control import ListJobs, Page, TaskBatch
from rvce.core.model.ids import Id
from rvce.core.model.status import Filter, JobStatus, State
from rvce.core.storage import journal
from rvce.core.wire.channel import Channel
from rvce_server.jobs.service import Jobs
from rvce_server.store import index, wakeups
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_POLL_BATCH = 250  # more than a page, so that a page and the job after it take one batch
_TASK_BATCH = 2000
_LARGE_ARRAY = 100
_WATCH_EVERY = (0.5, 2.0)
_NUMBER = re.compile(rb'\{"job":(\d+),')


@dataclass(frozen=True)
class _Summary:
    """A large finished array's status, which holds for as long as its events do not grow."""

    KIND: ClassVar[str] = "summary"
    events: int
    status: JobStatus


def _summary(store: Store, number: int) -> JobStatus | None:
    folder = store.home / "jobs" / str(number)
    for kept in journal.read(folder / "summary", [_Summary]):
        if kept.events == sum(segment.stat().st_size for segment in folder.glob("events/*")):
            return kept.status
    return None


def _may_be_held(store: Store, number: int) -> bool:
    """Going by its folder's bytes, which is far quicker than opening the job."""
    folder = f"{store.home}/jobs/{number}"
    try:
        submission = _bytes_of(f"{folder}/round-1")
        events = [_bytes_of(f"{folder}/events/{name}") for name in os.listdir(f"{folder}/events")]
    except FileNotFoundError:
        return False
    # A cluster may hold a job by itself, and a later round has a submission of its own.
    if b'"backend":"builtin"' not in submission or any(b" reran " in data for data in events):
        return True
    return any(b'"hold"' in data for data in (submission, *events))


def _bytes_of(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def rows(store: Store) -> Iterator[index.Row]:
    """A row for every job that there has been, newest first."""
    for thousand, numbers in _thousands(store.numbers()):
        known = index.latest(index.thousand(store.home, thousand))
        for number in numbers:
            row = known.get(number)
            if not row or not (row.state or (store.home / "active" / str(number)).exists()):
                row = next(map(store.reindex, store.each([number])), None)
            if row:
                yield row


def matches(status: JobStatus, wanted: Filter) -> bool:
    exact = ((wanted.project, status.project), (wanted.queue, status.queue))
    name = wanted.name
    return (
        (not wanted.states or status.state in wanted.states)
        and all(asked in (None, has) for asked, has in (*exact, (wanted.user, status.user)))
        and set(wanted.tags) <= set(status.tags)
        and (name in (None, status.name) or fnmatch.fnmatchcase(status.name, name or ""))
    )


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
            found |= {job.id: job for job in running if matches(job, request.filter)}
        listed = sorted(found.values(), key=lambda status: int(status.id))
        if request.before is None:
            listed += [job for job in self._foreign() if matches(job, request.filter)]
        return Page(tuple(listed), before)

    def search(self, request: ListJobs) -> Iterator[JobStatus]:
        """Every job that matches, newest first."""
        numbers = self._candidates(request)
        while batch := list(itertools.islice(numbers, min(request.limit + 1, _POLL_BATCH))):
            yield from (s for s in self._statuses(batch, request) if matches(s, request.filter))

    def _named(self, id: str, request: ListJobs) -> JobStatus:
        if "/" in id:
            for status in self._foreign():
                if status.id == id:
                    return status
            raise NotFoundError(f"there is no job {id} in the shared queue")
        parsed = Id.parse(id)
        job = self._open(parsed.job)
        self._jobs.poll([job])
        return self._jobs.statuses(job).full(parsed, steps=request.steps, tasks=request.tasks)

    def _foreign(self) -> list[JobStatus]:
        return self._jobs.backend("builtin").foreign()

    def _open(self, number: int) -> Job:
        job = self._kept.get(number)
        if job and self._store.has(number):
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

    def _candidates(self, request: ListJobs) -> Iterator[int]:
        wanted, store = request.filter, self._store
        states = wanted.states or tuple(State)
        waiting = {state for state in states if not state.final and not state.started}
        active = set(store.active())
        unfinished = active if waiting - {State.HELD} else set(store.started())
        if waiting == {State.HELD}:
            unfinished |= {number for number in active if _may_be_held(store, number)}
        endings = [b'"state":"%s"' % state.encode() for state in wanted.states if state.final]
        needles, left = _needles(wanted), request.finished
        history = left != 0 and any(state.final for state in states)
        numbers = store.numbers() if history else sorted(unfinished)
        numbers = [n for n in numbers if request.before is None or n < request.before]
        for thousand, some in _thousands(numbers):
            if needles or endings:
                some = self._hinted(thousand, some, needles, endings, unfinished)
            for number in some:
                if number in unfinished:
                    yield number
                elif number not in active and left != 0 and store.has(number):
                    left = left and left - 1
                    yield number

    def _hinted(
        self,
        thousand: int,
        numbers: list[int],
        needles: list[bytes],
        endings: list[bytes],
        unfinished: set[int],
    ) -> list[int]:
        """Those that may match, going by a search of the index's text."""
        data = index.thousand(self._store.home, thousand)
        unknown = set(numbers).difference(map(int, _NUMBER.findall(data)))
        for job in self._store.each(sorted(unknown)):
            self._store.reindex(job)
        # Where nothing matches, one search of the whole text costs far less than one of each line.
        wanted = all(needle in data for needle in needles)
        if endings and unfinished.isdisjoint(numbers):
            wanted = wanted and any(ending in data for ending in endings)
        lines = data.splitlines() if wanted else []
        for needle in needles:
            lines = [line for line in lines if needle in line]
        hinted = _numbers_in(lines)
        if endings:
            ended = _numbers_in([line for ending in endings for line in lines if ending in line])
            hinted &= ended | unfinished
        return [number for number in numbers if number in hinted or number in unknown]


def serve(jobs: Jobs, request: ListJobs, channel: Channel) -> Page:
    """Returns the last page, after sending any that come before it."""
    lister = Lister(jobs)
    if not request.watch:
        return _send_tasks(lister.page(request), channel)
    shown: dict[str, JobStatus] | None = None
    with jobs.store.bells.listen(wakeups.ALL) as bell:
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
            bell.wait(_WATCH_EVERY[1])
            channel.poll()
            channel.wait_for_room()


def _send_tasks(page: Page, channel: Channel) -> Page:
    """An array's tasks may not fit in one message."""
    for job in page.jobs:
        for start in range(0, len(job.tasks), _TASK_BATCH):
            channel.send(TaskBatch(job.id, job.tasks[start : start + _TASK_BATCH]), more=True)
    return replace(page, jobs=tuple(replace(job, tasks=()) for job in page.jobs))


def _thousands(numbers: list[int]) -> Iterator[tuple[int, list[int]]]:
    for thousand, some in itertools.groupby(reversed(numbers), lambda n: n // index.JOBS_A_FILE):
        yield thousand, list(some)


def _numbers_in(lines: list[bytes]) -> set[int]:
    return set(map(int, _NUMBER.findall(b"".join(lines))))


def _needles(wanted: Filter) -> list[bytes]:
    """Text that a matching job's row must hold."""
    exact = {"project": wanted.project, "queue": wanted.queue, "user": wanted.user}
    needles = [f'"{key}":{json.dumps(value)}' for key, value in exact.items() if value]
    needles += map(json.dumps, wanted.tags)
    if wanted.name:
        plain = re.split(r"[*?]|\[.*\]", wanted.name)
        whole = f'"name":{json.dumps(wanted.name)}'
        needles += [whole] if len(plain) == 1 else [json.dumps(part)[1:-1] for part in plain]
    return [needle.encode() for needle in needles]
