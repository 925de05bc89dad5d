"""rvce: a remote job runner for slow, unreliable links.

The names in `__all__`, and `rvce.drmaa`, are the Python API. Each is imported when it is first
used, since the command line and the far end load this module too.
"""

__version__: str
__all__ = [
    "BackendError",
    "ConflictError",
    "Description",
    "DescriptionError",
    "DiskFullError",
    "FileError",
    "HostJobs",
    "Job",
    "JobStatus",
    "LinkError",
    "LoginError",
    "MissingResultError",
    "NotAllowedError",
    "NotFoundError",
    "Observer",
    "Outcome",
    "Remote",
    "RvceError",
    "State",
    "StepStatus",
    "UsageError",
    "WaitTimeoutError",
    "WorkspaceBusyError",
    "all_hosts",
    "connect",
    "describe",
    "forget_host",
    "load",
    "resume",
    "run",
    "submit",
    "sync",
]

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from rvce.client.all_hosts import HostJobs, all_hosts, forget_host
    from rvce.client.api import connect, describe, load, resume, run, submit, sync
    from rvce.client.handles import Job, Remote, WaitTimeoutError
    from rvce.client.observer import Observer
    from rvce.client.outcome import Outcome
    from rvce.core.errors import (
        BackendError,
        ConflictError,
        DescriptionError,
        DiskFullError,
        FileError,
        LinkError,
        LoginError,
        MissingResultError,
        NotAllowedError,
        NotFoundError,
        RvceError,
        UsageError,
        WorkspaceBusyError,
    )
    from rvce.core.model.status import JobStatus, State, StepStatus
    from rvce.desc.model import Description

_HOMES = (
    "core.errors",
    "core.model.status",
    "desc.model",
    "client.handles",
    "client.api",
    "client.all_hosts",
)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return __import__("rvce.core").core.VERSION
    if name in __all__:
        for home in _HOMES:
            module = __import__(f"rvce.{home}", fromlist=[name])
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'rvce' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
