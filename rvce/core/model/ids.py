"""The ids of jobs, tasks and steps. Nothing else takes one apart."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from rvce.core.errors import UsageError

_ID = re.compile(r"(?:(.*)/)?(\d{1,15})(?:_(\d{1,15}))?(?:\.(\d{1,9}))?", re.ASCII | re.DOTALL)


class Id(NamedTuple):
    """Job `12`, task `12_3`, step `12.2` or `12_3.2`; on a shared machine, also `ann/12`."""

    job: int
    task: int | None = None
    step: int | None = None
    owner: str | None = None  # set for another user's job

    @classmethod
    def read(cls, text: str) -> Id | None:
        """The id that `text` spells, if it spells one."""
        if not (found := _ID.fullmatch(text)):
            return None
        owner, job, task, step = found.groups()
        return cls(int(job), int(task) if task else None, int(step) if step else None, owner)

    @classmethod
    def parse(cls, text: str, *, any_owner: bool = False) -> Id:
        """The id that `text` must spell. Another user's is refused without `any_owner`."""
        id = cls.read(text)
        if id is None or not (any_owner or id.owner is None):
            raise UsageError(
                f"{text!r} is not an id. A job is 12, a task 12_3, and a step 12.2 or 12_3.2."
            )
        return id

    @property
    def noun(self) -> str:
        return "step" if self.step is not None else "job" if self.task is None else "task"

    @property
    def whole_job(self) -> Id:
        return Id(self.job, owner=self.owner)

    @property
    def without_step(self) -> Id:
        return self._replace(step=None)

    def __str__(self) -> str:
        owner = "" if self.owner is None else f"{self.owner}/"
        task = "" if self.task is None else f"_{self.task}"
        return f"{owner}{self.job}{task}" + ("" if self.step is None else f".{self.step}")


@functools.lru_cache(1 << 16)  # the scheduler asks at each decision
def job_of(text: str) -> str:
    """The id of the job that a task or step belongs to. Any other text is left as it is."""
    id = Id.read(text)
    return str(id.whole_job) if id else text


def is_own_job(text: str) -> bool:
    """Whether this is one of the account's whole jobs: no task, no step, and nobody else's."""
    return (id := Id.read(text)) is not None and id == Id(id.job)


def is_foreign(text: str) -> bool:
    """Whether this is another user's id, on a shared machine."""
    return (id := Id.read(text)) is not None and id.owner is not None
