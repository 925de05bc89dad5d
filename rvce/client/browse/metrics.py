"""Bringing the history of jobs' metrics up to date, and giving it as curves or as CSV."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rvce.client.records.metrics import KnownMetrics
from rvce.client.records.names import Target
from rvce.client.remote.session import Session
from rvce.client.spreadsheets import csv_text
from rvce.core.errors import NotAllowedError, ProtocolError
from rvce.core.messages.metrics import Measures, ReadMetrics, Series, Subject
from rvce.core.model.ids import Id, is_foreign
from rvce.core.storage.records import Frozen
from rvce.core.wire.channel import Channel, Done


class Curve(Frozen):
    """One metric of one job or task. Of its `matches`, `points` has the seconds and the value."""

    job: str
    metric: str
    points: tuple[tuple[float, str], ...]
    matches: int
    attempt: int = 1
    sampled: bool = False


class JobMetrics:
    """The metrics of one job or task, as far as this folder knows them."""

    def __init__(self, folder: Path, target: Target, id: str, attempt: int | None) -> None:
        if is_foreign(id):
            raise NotAllowedError(f"job {id} is another user's, and only its owner can look inside")
        self.target, self._id, self._attempt = target, Id.parse(id).without_step, attempt
        self.title = f"{self._id.noun} {target.label}{self._id}"
        record = target.record(folder, id)
        mark = target.marks.get(str(self._id.job)) or (record.mark if record else "")
        self._known = KnownMetrics(folder, target.remote, self._id, mark, attempt)
        self._rounds = len(record.rounds) if record else 1
        self._is_identified = bool(mark)

    @property
    def subject(self) -> Subject:
        return self._known.subject

    @property
    def is_current(self) -> bool:
        """Whether what is known is of the job that is meant, and of its last round from here."""
        return self._is_identified and self.subject.round >= self._rounds

    @property
    def leaves_out_attempts(self) -> bool:
        """Whether a task's earlier attempts have points that its curves lack."""
        return any(it.attempt > 1 and it.series and not it.restarted for it in self._known.tasks)

    @property
    def is_whole(self) -> bool:
        return self.is_current and self._known.is_whole

    def update(self, session: Session) -> None:
        """Bring the points that are new. Those that come before a failure are kept too."""
        try:
            session.converse(lambda channel: self._converse(channel, session))
        finally:
            self._known.save()

    def curves(self) -> list[Curve]:
        order = {name: place for place, name in enumerate(self.subject.names)}
        return [
            Curve(
                f"{self.target.label}{self._id._replace(task=task.task)}",
                series.name,
                tuple((seconds, value) for _, seconds, value in series.points),
                *(series.count, task.attempt, task.sampled),
            )
            for task in self._known.tasks
            for series in sorted(task.series, key=lambda it: order.get(it.name, len(order)))
            if series.points
        ]

    def _converse(self, channel: Channel, session: Session) -> None:
        known, id = self._known, str(self._id)
        held = tuple(
            replace(task, series=tuple(Series(it.name, it.count) for it in task.series))
            for task in known.tasks
        )
        session.expect(channel, [id])
        channel.send(ReadMetrics(id, self._attempt, known.subject.mark, held))
        known.begin(channel.receive(Subject))
        self._is_identified = True
        while (frame := channel.receive_frame()).command != Done.CODE:
            news = frame.parse(Measures)
            if any(series.stride < 1 for series in news.series):
                raise ProtocolError("the other end sent an impossible series")
            known.add(news)
            session.progressed()


def as_csv(curves: Iterable[Curve]) -> str:
    points = ((it.job, it.metric, *point) for it in curves for point in it.points)
    return csv_text([("job", "metric", "seconds", "value"), *points])
