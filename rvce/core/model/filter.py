"""Choosing jobs by their status."""

from __future__ import annotations

import fnmatch

from rvce.core.model.status import JobStatus, State
from rvce.core.storage.records import Frozen


class Filter(Frozen):
    """Which jobs. Each field that is given must match; `name` may be a glob."""

    states: tuple[State, ...] = ()
    project: str | None = None
    tags: tuple[str, ...] = ()
    name: str | None = None
    queue: str | None = None
    user: str | None = None

    def matches(self, status: JobStatus) -> bool:
        exact = ((self.project, status.project), (self.queue, status.queue))
        name = self.name
        return (
            (not self.states or status.state in self.states)
            and all(asked in (None, has) for asked, has in (*exact, (self.user, status.user)))
            and set(self.tags) <= set(status.tags)
            and (name in (None, status.name) or fnmatch.fnmatchcase(status.name, name or ""))
        )
