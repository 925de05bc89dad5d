"""A job's state and its ending, in DRMAA's words. No I/O."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

from rvce.core.model.status import JobStatus, State


class JobState(enum.StrEnum):
    UNDETERMINED = "undetermined"
    QUEUED_ACTIVE = "queued_active"
    SYSTEM_ON_HOLD = "system_on_hold"
    USER_ON_HOLD = "user_on_hold"
    USER_SYSTEM_ON_HOLD = "user_system_on_hold"
    RUNNING = "running"
    SYSTEM_SUSPENDED = "system_suspended"
    USER_SUSPENDED = "user_suspended"
    USER_SYSTEM_SUSPENDED = "user_system_suspended"
    DONE = "done"
    FAILED = "failed"


class JobControlAction(enum.StrEnum):
    SUSPEND = "suspend"
    RESUME = "resume"
    HOLD = "hold"
    RELEASE = "release"
    TERMINATE = "terminate"


class JobInfo(NamedTuple):
    jobId: str
    hasExited: bool
    hasSignal: bool
    terminatedSignal: str
    hasCoreDump: bool
    wasAborted: bool
    exitStatus: int
    resourceUsage: dict[str, str]


_STATES = {
    State.HELD: JobState.USER_ON_HOLD,
    State.RUNNING: JobState.RUNNING,
    State.PAUSED: JobState.USER_SUSPENDED,
    State.UNKNOWN: JobState.UNDETERMINED,
    State.SUCCESS: JobState.DONE,
}


def job_state(status: JobStatus) -> JobState:
    other = JobState.FAILED if status.state.final else JobState.QUEUED_ACTIVE
    return _STATES.get(status.state, other)


def job_info(status: JobStatus) -> JobInfo:
    """A job that was cancelled or ran out of time was ended by rvce, which starts with SIGTERM."""
    ran = status.started is not None
    killed = re.search(r"killed by (SIG\w+)", status.reason)
    stopped = status.state in (State.CANCELLED, State.TIMEOUT)
    signal = "" if not ran else killed[1] if killed else "SIGTERM" if stopped else ""
    return JobInfo(
        jobId=status.id,
        hasExited=ran and not signal and status.exit_code is not None,
        hasSignal=bool(signal),
        terminatedSignal=signal,
        hasCoreDump=False,
        wasAborted=not ran,
        exitStatus=status.exit_status(),
        resourceUsage=_usage(status),
    )


def _usage(status: JobStatus) -> dict[str, str]:
    figures = {
        "submission_time": status.submitted,
        "start_time": status.started,
        "end_time": status.ended,
        "wallclock": status.started and status.ended and status.ended - status.started,
        "cpu": sum(step.cpu_seconds or 0 for step in status.steps),
        "maxrss": max((step.peak_memory or 0 for step in status.steps), default=0),
    }
    return {name: f"{value:.3f}" for name, value in figures.items() if value is not None}
