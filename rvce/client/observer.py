"""How a caller hears of progress."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvce.core.model.status import JobStatus


class Observer:
    """Override the calls that you want. Each is made on the thread that called rvce."""

    #: Whether live output may skip ahead when the job prints faster than the link carries.
    may_skip_output = False

    def on_notice(self, text: str) -> None:
        """Something worth knowing, such as a reconnection."""

    def on_warning(self, text: str) -> None:
        """Something that may not be what the user meant."""

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        """`done` of `total` bytes of content have moved; `direction` is "send" or "fetch"."""

    def on_output(self, stream: str, data: bytes) -> None:
        """The job printed `data` on "stdout" or "stderr"."""

    def on_status(self, status: JobStatus) -> None:
        """The job's state, stage or metrics changed."""
