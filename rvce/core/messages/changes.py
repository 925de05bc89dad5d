"""What the dashboard asks: to be told of each change at the far end, and of nothing else.

A row is a job, or a task of a job that is being looked at. It is sent whole once, and after that
only its changed fields are. After a cut, the near end names the rows that it has by checksum.
"""

from __future__ import annotations

import zlib
from dataclasses import field, replace
from typing import Any

from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.status import JobStatus
from rvce.core.storage import records
from rvce.core.storage.records import Frozen, Message

_BLANK = vars(JobStatus())


class Subscribe(Message, code=0x0900):
    """A request for `Changes`, for as long as the link lasts."""

    backend: str | None = None
    unfinished: dict[str, int] = field(default_factory=dict)  # checksums, by id
    finished: dict[str, int] = field(default_factory=dict)
    focus: tuple[str, ...] = ()


class Focus(Message, code=0x0901):
    """From now on, these ids are wanted with their steps and tasks."""

    ids: tuple[str, ...] = ()


class Patch(Frozen):
    """A row's id and changed fields. `reset` names those now back at their default."""

    job: JobStatus
    reset: tuple[str, ...] = ()

    @classmethod
    def between(cls, old: JobStatus | None, new: JobStatus) -> Patch:
        before = vars(old) if old else _BLANK
        changed = {key: value for key, value in vars(new).items() if value != before[key]}
        reset = tuple(key for key, value in changed.items() if value == _BLANK[key])
        return cls(replace(JobStatus(new.id), **changed), reset)

    def applied_to(self, old: JobStatus | None) -> JobStatus:
        changed: dict[str, Any] = {
            key: value
            for key, value in vars(self.job).items()
            if value != _BLANK[key] or key in self.reset
        }
        return replace(old or JobStatus(), **changed)


class Changes(Message, code=0x0902):
    """What has changed. `gone` is applied before `patches`. None means no change."""

    patches: tuple[Patch, ...] = ()
    gone: tuple[str, ...] = ()
    hosts: tuple[HostInfo, ...] = ()
    host_names: tuple[str, ...] | None = None
    queues: tuple[QueueInfo, ...] | None = None
    focus: tuple[str, ...] | None = None  # what is known of these has now all been sent
    clock: float | None = None  # the far end's, once the near end has caught up


def checksum(row: JobStatus) -> int:
    return zlib.crc32(records.dumps(row))
