"""The points of a job's metrics that have come so far, kept under the job's token.

It is only ever a help, so a write that fails is let pass.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from rvce.client.folder import host_key, state_folder
from rvce.core.log import suppressed
from rvce.core.messages.metrics import Measures, Series, Subject, merged
from rvce.core.model.ids import Id
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record

_JOBS_KEPT = 200


class _Kept(Record, kind="metrics"):
    subject: Subject
    tasks: tuple[Measures, ...] = ()


class KnownMetrics:
    """Of one job's latest attempts, or of its `attempt`.

    With no `mark`, the job is taken to be the last of its number, until the far end says.
    """

    def __init__(
        self, folder: Path, remote: RemoteSettings, id: Id, mark: str, attempt: int | None
    ) -> None:
        self._folder, self._id = folder, id
        self._stem = f"{host_key(remote)}-{id.job}-{attempt or 'latest'}@"
        self._changed = False
        kept = None
        with suppressed("reading the metrics that were kept", OSError):
            paths = [self._path(mark)] if mark else self._path("").parent.glob(f"{self._stem}*")
            if newest := max(paths, key=os.path.getmtime, default=None):
                kept = journal.first(newest, _Kept)
        self.subject = kept.subject if kept else Subject()
        self._tasks = {it.task: it for it in kept.tasks} if kept else {}

    @property
    def tasks(self) -> list[Measures]:
        """Those that the id means."""
        wanted = (it for it in list(self._tasks.values()) if self._id.task in (None, it.task))
        return sorted(wanted, key=lambda it: it.task or 0)

    @property
    def is_whole(self) -> bool:
        """Whether all of them had ended, in the round that was last heard of."""
        count = self.subject.tasks if self._id.task is None else 1
        return sum(it.ended for it in self.tasks) == count

    def begin(self, subject: Subject) -> None:
        """The points that follow are of this job."""
        if subject.mark != self.subject.mark:
            self._tasks = {}
        elif subject.round != self.subject.round:
            self._tasks = {index: replace(it, ended=False) for index, it in self._tasks.items()}
        self._changed |= subject != self.subject
        self.subject = subject

    def add(self, news: Measures) -> None:
        old = self._tasks.get(news.task)
        series = {it.name: it for it in old.series} if old and news.continues(old) else {}
        for piece in news.series:
            (series[piece.name],) = merged([series.get(piece.name, Series(piece.name)), piece])
        self._tasks[news.task] = replace(news, series=tuple(series.values()))
        self._changed = True

    def save(self) -> None:
        if self._changed:
            with suppressed("keeping a job's metrics", OSError):
                state_folder(self._folder)
                path = self._path(self.subject.mark)
                durable.private_folder(path.parent)
                journal.rewrite(path, _Kept(self.subject, tuple(self._tasks.values())), flush=False)
                durable.keep_newest(path.parent.iterdir(), _JOBS_KEPT)

    def _path(self, mark: str) -> Path:
        return self._folder / ".rvce" / "metrics" / (self._stem + mark.encode().hex())
