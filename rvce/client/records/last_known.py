"""What was last heard of a job of this folder's: for when the link is down, or the job is purged.

It is only ever a help, so a write that fails is let pass.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rvce.client.folder import host_key
from rvce.core.log import suppressed
from rvce.core.messages.following import Finished
from rvce.core.model.ids import Id, is_own_job
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import JobStatus
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record

OUTPUT_KEPT = 16 << 10
_BRIEF = (
    *("state", "reason", "exit_code", "attempt", "restart", "restarts"),
    *("stage", "metrics", "counts", "warnings"),
)


class Heard(Record, kind="heard"):
    status: JobStatus
    took: float | None = None
    tasks: tuple[tuple[JobStatus, float], ...] = ()  # each with the seconds that it took
    results: str | None = None  # the name under `results/` that they went to, or `.`
    done: bool = False  # its run has finished
    cancelled: bool = False  # from here, though its ending may be yet to be heard


class LastKnown:
    """A job's status and the end of its output. Of a task or step, the `part`, only the output."""

    def __init__(self, path: Path, part: str = "") -> None:
        self._path, self._part = path, part
        self._output = path.with_suffix(f".{part.replace('.', '-')}output")

    @classmethod
    def of(cls, folder: Path, remote: RemoteSettings, id: str, mark: str) -> LastKnown:
        name = f"{host_key(remote)}-{Id.parse(id).job}@{mark.encode().hex()}"
        return cls(_place(folder) / name, "" if is_own_job(id) else id)

    @classmethod
    def on_host(cls, folder: Path, remote: RemoteSettings) -> list[LastKnown]:
        paths = _place(folder).glob(f"{host_key(remote)}-*")
        return [cls(path) for path in paths if not path.suffix]

    def read(self) -> Heard | None:
        return journal.first(self._path, Heard)

    def status(self) -> JobStatus | None:
        """As a list of jobs shows it. Release 1.0 recorded none."""
        if not ((heard := self.read()) and heard.status.submitted):
            return None
        job = with_results(heard.status, heard.results)
        if job.state.final and not job.started and heard.took is not None:
            return replace(job, started=self.heard_at - heard.took, ended=self.heard_at)
        return job

    @property
    def heard_at(self) -> float:
        return self._path.stat().st_mtime

    def begin(self, status: JobStatus, done: bool = False) -> None:
        """A round has been submitted."""
        old = self.read()
        self._write(Heard(status, results=old.results if old else None, done=done))
        for path in self._outputs() if old else ():
            path.unlink(missing_ok=True)

    def update(self, **fields: Any) -> None:
        if (old := self.read()) and (new := replace(old, **fields)) != old:
            self._write(new)

    def hear(self, status: JobStatus) -> None:
        """Take in the job's status, brief or whole."""
        if self._part or not (old := self.read()):
            return
        if status._mark:
            new = replace(status, tasks=(), steps=status.steps or _same_ending(old, status).steps)
        else:
            new = replace(old.status, **{name: getattr(status, name) for name in _BRIEF}, steps=())
            new = replace(new, name=status.name or new.name)
            new = replace(new, _resources=status._resources or new._resources)
        kept = old if _same_ending(old, status).id else Heard(new)
        tasks = tuple((replace(task, steps=()), took(task) or 0) for task in status.tasks)
        seconds = kept.took if took(new) is None else took(new)
        heard = replace(old, status=new, took=seconds, tasks=tasks or kept.tasks)
        if heard != old:
            self._write(heard)
        elif not status.state.final:
            with suppressed("noting a status", OSError):
                os.utime(self._path)

    def hear_ending(self, ending: Finished) -> None:
        self.hear(ending.job)
        if not self._part and (old := self.read()):
            seconds = old.took if ending.took is None else ending.took
            self.update(took=seconds, tasks=ending.tasks or old.tasks)

    def output(self) -> tuple[bytes, float] | None:
        """The end of what it was seen to print, and when that was."""
        try:
            return self._output.read_bytes(), self._output.stat().st_mtime
        except FileNotFoundError:
            return None

    def keep_output(self, data: bytes) -> None:
        if self._path.exists():
            with suppressed("keeping a job's output", OSError):
                durable.write_file(self._output, data[-OUTPUT_KEPT:], flush=False)

    def remove(self) -> None:
        for path in (self._path, *self._outputs()):
            path.unlink(missing_ok=True)

    def _outputs(self) -> list[Path]:
        return list(self._path.parent.glob(f"{self._path.name}.*output"))

    def _write(self, heard: Heard) -> None:
        with suppressed("noting a status", OSError):
            durable.private_folder(self._path.parent)
            journal.rewrite(self._path, heard, flush=False)


def with_results(status: JobStatus, name: str | None) -> JobStatus:
    """The status, saying where the results went. Those of a whole array are in several folders."""
    if name is None:
        return status
    task = Id.parse(status.id).task
    folder = "results" if status.counts else f"results/{name}{'' if task is None else f'_{task}'}"
    tasks = tuple(with_results(each, name) for each in status.tasks)
    return replace(status, results=name if name == "." else folder, tasks=tasks)


def took(status: JobStatus) -> float | None:
    began, ended = status.started, status.ended
    return round(status._before + ended - began, 1) if began and ended else None


def _same_ending(old: Heard, status: JobStatus) -> JobStatus:
    """What was heard before, if it is of the ending that `status` tells of."""
    before = old.status
    same = status.state.final and (before.state, before.attempt) == (status.state, status.attempt)
    return before if same else JobStatus()


def _place(folder: Path) -> Path:
    return folder / ".rvce" / "journal" / "heard"
