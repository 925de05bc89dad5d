"""What a run, sync or fetch achieved."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace

from rvce.client.folder import from_here, subfolder
from rvce.core.errors import MissingResultError, RvceError
from rvce.core.model.ids import job_of
from rvce.core.model.status import JobStatus, State
from rvce.core.storage.records import Frozen
from rvce.core.text import plural, size_text

_SIGPIPE = 128 + 13


class Moved(Frozen):
    """Files that were written at the receiver, and their whole size."""

    files: int = 0
    bytes: int = 0
    removed: int = 0

    def __add__(self, other: Moved) -> Moved:
        return Moved(*map(operator.add, astuple(self), astuple(other)))

    def __str__(self) -> str:
        text = (
            f"{plural(self.files, 'file')} ({size_text(self.bytes)})" if self.files else "nothing"
        )
        return text + (f", removed {plural(self.removed, 'file')}" if self.removed else "")


class LinkUse(Frozen):
    """What rvce put on the link. SSH adds a little of its own."""

    bytes_up: int = 0
    bytes_down: int = 0
    reconnects: int = 0

    def __add__(self, other: LinkUse) -> LinkUse:
        return LinkUse(*map(operator.add, astuple(self), astuple(other)))


@dataclass
class Outcome:
    """A run's job, what moved, and any error. It is true as far as the run got."""

    job: JobStatus | None = None
    sent: Moved = field(default_factory=Moved)
    fetched: Moved = field(default_factory=Moved)
    link: LinkUse = field(default_factory=LinkUse)
    error: RvceError | None = None
    _label: str = field(default="", repr=False)  # what goes before the job's id in a message
    _folder: str = field(default="", repr=False)  # where results went, if not to the project's own
    _name: str = field(default="", repr=False)  # by which a chain's jobs are told apart
    _was_spared: bool = field(default=False, repr=False)  # it was for a failure, and none came
    jobs: tuple[JobStatus, ...] = ()  # every job, if there were several

    @property
    def exit_code(self) -> int:
        """What rvce exits with. A job's own failure outranks only a missing result."""
        own = self.job.exit_status() if self.job and self.job.state.final else 0
        own = 0 if self._was_spared else own
        if self.error and not (own and isinstance(self.error, MissingResultError)):
            return self.error.exit_code
        return own

    def summary(self) -> str:
        link = self.link
        whole = self._folder.partition("_")[0]
        is_usual = self.job and whole == f"results/{job_of(self.job.id)}" and not subfolder()
        into = f" into {from_here(self._folder)}/" if self._folder and not is_usual else ""
        line = (
            f"sent {self.sent}, fetched {self.fetched}{into}; "
            f"{size_text(link.bytes_up)} up and {size_text(link.bytes_down)} down on the link"
        )
        line += f", {plural(link.reconnects, 'reconnection')}" if link.reconnects else ""
        name = f" ({self._name})" if self._name else ""
        job = self.job and replace(self.job, id=self._label + self.job.id + name)
        return f"{job.summary()}; {line}" if job else line

    def to_json(self) -> dict[str, object]:
        sent, fetched, link = self.sent, self.fetched, self.link
        return {
            "job": self.job and self.job.to_json(),
            "sent": {"files": sent.files, "bytes": sent.bytes, "removed": sent.removed},
            "fetched": {"files": fetched.files, "bytes": fetched.bytes, "removed": fetched.removed},
            "link": {
                "bytes_up": link.bytes_up,
                "bytes_down": link.bytes_down,
                "reconnects": link.reconnects,
            },
            "error": self.error and {"kind": self.error.kind, "message": str(self.error)},
        }


def combined(outcomes: Iterable[Outcome]) -> Outcome:
    """Several runs as one: the sum of what moved, with the last job and the last error."""
    total = Outcome()
    for outcome in outcomes:
        total.job, total.error = outcome.job or total.job, outcome.error or total.error
        total.sent += outcome.sent
        total.fetched += outcome.fetched
        total.link += outcome.link
    return total


def logs_hint(job: JobStatus, label: str) -> str | None:
    """How to read why an array failed, since following one shows none of its output."""
    blamed = re.match(r"task (\d+_\d+): ", job.reason or "")
    if blamed and job.state in (State.FAILED, State.TIMEOUT):
        return f"`rvce logs {label}{blamed[1]}` shows the output"
    return None


def failed_line(job: JobStatus) -> str | None:
    """Where a job's shell failed, and why if that may be a surprise."""
    place = f"{from_here(job.failed_at)}: " if job.failed_at else ""
    if not job._pipefail:
        return f"{place}this line failed" if place else None
    cause = "an earlier one failed"
    if job.exit_code == _SIGPIPE:
        cause = "an earlier one got SIGPIPE, as it does when `head` or `grep -q` stops reading"
    return (
        f"{place}the last command of a pipeline succeeded, but {cause}. Under "
        "`pipefail` that fails the line. To allow it, write `{ COMMAND || true; } | ...`, or put "
        "`set +o pipefail` above."
    )
