"""The phases of a run, and the events that lead from one to the next. No I/O.

A cut link is no event: the next connection asks again for whatever phases are left.
"""

from __future__ import annotations

import enum


class Phase(enum.StrEnum):
    LOOK_UP = "look up"  # ask whether the run's token has a job, before any file changes under it
    SEND = "send"
    FOLLOW = "follow"
    FETCH = "fetch"
    DONE = "done"
    DETACHED = "detached"

    @property
    def accepted(self) -> bool:
        """Whether the far end is known to have the files, and the job if there is one."""
        return self not in (Phase.LOOK_UP, Phase.SEND)


class Event(enum.StrEnum):
    NO_JOB = "no job"
    SUBMITTED = "submitted"
    SYNCED = "synced"  # accepted, with nothing to submit
    IN_DOUBT = "in doubt"  # the job may have been submitted, and the answer lost
    DETACH = "detach"
    ENDED = "ended"
    FETCHED = "fetched"


TRANSITIONS = {
    (Phase.LOOK_UP, Event.NO_JOB): Phase.SEND,
    (Phase.LOOK_UP, Event.SUBMITTED): Phase.FOLLOW,
    (Phase.SEND, Event.SUBMITTED): Phase.FOLLOW,
    (Phase.SEND, Event.SYNCED): Phase.FETCH,
    (Phase.SEND, Event.IN_DOUBT): Phase.LOOK_UP,
    (Phase.FOLLOW, Event.DETACH): Phase.DETACHED,
    (Phase.FOLLOW, Event.ENDED): Phase.FETCH,
    (Phase.FETCH, Event.FETCHED): Phase.DONE,
}
