"""What can be asked of a job, a queue or the server, and the kinds of fetch. Values are stored."""

from __future__ import annotations

import enum


class StrEnum(str, enum.Enum):
    """`enum.StrEnum`, which Python 3.9 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class JobVerb(StrEnum):
    """What can be done to a job."""

    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    START = "start"
    PAUSE = "pause"
    UNPAUSE = "unpause"
    SIGNAL = "signal"
    CHECKPOINT = "checkpoint"
    ALTER = "alter"
    NOTE = "note"
    REMOVE = "remove"
    EXEC = "exec"  # add a step to a running job
    WITHDRAW = "withdraw"  # take such a step back


class QueueVerb(StrEnum):
    APPLY = "apply"
    START = "start"
    STOP = "stop"
    ENABLE = "enable"
    DISABLE = "disable"


class ServerVerb(StrEnum):
    STATUS = "status"
    START = "start"
    STOP = "stop"


class Aside(StrEnum):
    """When a job's files go to a folder of its own, and leave the workspace as it is."""

    IF_REFUSED = ""  # for a snapshot job that would otherwise be refused
    IF_HELD = "if held"  # whenever an unfinished job holds the workspace
    ALWAYS = "always"  # the files are older than the workspace's


class FetchKind(StrEnum):
    NOTHING = ""
    RESULTS = "results"  # a job's `[fetch]` entries
    PATHS = "paths"  # what the user named
    ARCHIVE = "archive"  # a job's logs, description, history and trace
