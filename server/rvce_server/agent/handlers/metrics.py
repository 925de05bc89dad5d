"""Sends the points of a job's metrics that the near end lacks."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from rvce.core.errors import NotFoundError
from rvce.core.messages.metrics import Measures, Point, ReadMetrics, Series, Subject, merged
from rvce.core.model.ids import Id
from rvce.core.model.origin import MARK_LENGTH
from rvce.core.storage import journal
from rvce.core.wire.channel import Done
from rvce_server.agent.context import Context, Handlers
from rvce_server.store import events
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_MOST_SAMPLES = 2000
_ABOUT_METRICS = ("its metrics", "the pattern of metric")  # how the runner's warnings begin


def _send_metrics(request: ReadMetrics, context: Context) -> Done:
    job, id = context.jobs.current(request.id), Id.parse(request.id)
    if not (tasks := [task for task in job.tasks_of(id) if task.attempt >= (request.attempt or 1)]):
        raise NotFoundError(f"{id.noun} {id} has had no attempt {request.attempt}")
    mark, names = job.first.token[:MARK_LENGTH], tuple(it.name for it in job.spec.metrics)
    warnings = tuple(text for text in job.warnings if text.startswith(_ABOUT_METRICS))
    context.channel.send(Subject(mark, job.round, len(job.tasks), names, warnings), more=True)
    held = {it.task: it for it in request.held if request.mark == mark}
    stored = _Stored(job)
    for task in tasks:
        for piece in _news(stored.of(task, request.attempt or task.attempt), held.get(task.index)):
            context.channel.send(piece, more=True)
    return Done()


def _news(now: Measures, held: Measures | None) -> Iterator[Measures]:
    """A metric at a time, so that a cut loses little. Only the last may say that it has ended."""
    held = held if held and now.continues(held) else None
    counts = {it.name: it.count for it in held.series} if held else {}
    grown = [it.since(n) for it in now.series if it.count > (n := counts.get(it.name, 0))]
    for series in grown[:-1]:
        yield replace(now, ended=False, series=(series,))
    if grown or not held or held.ended != now.ended:
        yield replace(now, series=tuple(grown[-1:]))


class _Stored:
    """What a job's folder has of its metrics."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def of(self, task: Task, attempt: int) -> Measures:
        """Release 1.0 kept no history, nor can a full disk. Then the events are all there is."""
        pieces = journal.read(self._job.attempt_folder(task, attempt) / "metrics", [Series])
        for earlier in reversed(range(task.first_attempt, attempt)) if task.restart else ():
            # A segment's runner begins with these points, once it starts.
            file = self._job.attempt_folder(task, earlier) / "metrics"
            pieces = pieces or journal.read(file, [Series])
        is_over = task.state.final or attempt < task.attempt
        found = Measures(task.index, attempt, False, is_over, merged(pieces), bool(task.restart))
        if pieces or (attempt == task.attempt and not task.metrics):
            return found
        samples = self._samples.get((task.index, attempt), {})
        series = merged(_thinned(name, points) for name, points in samples.items())
        return replace(found, sampled=bool(series), series=series)

    @functools.cached_property
    def _samples(self) -> dict[tuple[int | None, int], dict[str, list[Point]]]:
        began: dict[tuple[int | None, int], float] = {}
        samples: dict[tuple[int | None, int], dict[str, list[Point]]] = {}
        for event in self._job.history():
            if isinstance(event, (events.Started, events.Measured)):
                key = (event.task, event.attempt)
                seconds = round(event.at - began.setdefault(key, event.at), 2)
                for name, value in getattr(event, "metrics", {}).items():
                    points = samples.setdefault(key, {}).setdefault(name, [])
                    points.append((len(points), seconds, value))
        return samples


def _thinned(name: str, points: list[Point]) -> Series:
    stride = 1 << ((len(points) - 1) // _MOST_SAMPLES).bit_length()
    return Series(name, len(points), stride, (len(points) - 1,), tuple(points))


HANDLERS: Handlers = {ReadMetrics: _send_metrics}
