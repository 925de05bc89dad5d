"""One class for each situation. A message says what happened, where, and what to do.

`kind` names an error on the wire and in JSON; `exit_code` is what the command line exits with.
"""

from __future__ import annotations


class RvceError(Exception):
    """Anything that rvce expects can go wrong."""

    kind = "failed"
    exit_code = 125


class UsageError(RvceError):
    """A bad argument, or a request that can never be met."""

    kind = "usage"
    exit_code = 2


class DescriptionError(UsageError):
    """A description, or another file that the user wrote, has mistakes."""

    kind = "description"


class LinkError(RvceError):
    """The link could not be made, closed or went silent. Trying again may help."""

    kind = "link"
    exit_code = 75


class LoginError(RvceError):
    """The login was refused or the host key is not trusted. Never tried again."""

    kind = "login"
    exit_code = 77


class ProtocolError(RvceError):
    """The other end sent something that it must not."""

    kind = "protocol"


class FormatError(RvceError):
    """Stored state is damaged, or comes from a newer rvce."""

    kind = "format"


class LimitError(RvceError):
    """One of the stated limits was passed."""

    kind = "limit"


class FileError(RvceError):
    """A file cannot be read or written, or will not hold still."""

    kind = "file"


class DiskFullError(FileError):
    """A disk or quota is full. The work resumes once there is room."""

    kind = "disk-full"
    needed: int | None = None  # at least so many bytes; None if it is another process's disk


class ConflictError(RvceError):
    """Going on would destroy something that rvce did not put there."""

    kind = "conflict"


class WorkspaceBusyError(RvceError):
    """A job still needs the workspace as it is."""

    kind = "workspace-busy"

    def __init__(self, message: str, jobs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.jobs = jobs


class MissingResultError(RvceError):
    """A `[fetch]` entry matched nothing, or a result is no longer as its job left it."""

    kind = "missing-result"


class NotFoundError(RvceError):
    """No such job, task, step or queue."""

    kind = "not-found"


class NotAllowedError(RvceError):
    """The caller's role, or the job's state, does not allow it."""

    kind = "not-allowed"


class BackendError(RvceError):
    """The scheduler refused, or cannot be reached."""

    kind = "backend"


class PartMissingError(RvceError):
    """The agent needs a part that travels on first use; the message is the part's name."""

    kind = "part-missing"


class AskAgainError(RvceError):
    """A new agent may do better: this one is out of date, or has just made room on its disk."""

    kind = "ask-again"


class ConfigUnknownError(RvceError):
    """The far end no longer has the description that a request named by its digest."""

    kind = "order-unknown"


class FilesNeededError(RvceError):
    """The far end no longer has the files of a job that is to run again just as before."""

    kind = "files-needed"


class PythonNeededError(RvceError):
    """The far end must be surveyed for a `[python]`; the message is its recipe's digest."""

    kind = "python-needed"


def error_of_kind(kind: str, message: str, jobs: tuple[str, ...] = ()) -> RvceError:
    """Rebuild an error that was raised in another process."""
    if kind == WorkspaceBusyError.kind:
        return WorkspaceBusyError(message, jobs)
    classes = [RvceError]
    for cls in classes:
        if cls.kind == kind:
            return cls(message)
        classes.extend(cls.__subclasses__())
    return RvceError(message)
