"""Forwarded ports, as the commands tell of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rvce.cli.terminal import Terminal
from rvce.client.observer import Observer, Reconnecting
from rvce.client.remote.ports import Forwarding
from rvce.client.remote.session import Session
from rvce.client.run.protocol import Companion
from rvce.core.errors import NotAllowedError, NotFoundError, RvceError
from rvce.core.model.status import JobStatus


class Messages:
    """Tells the user how a forwarding fares. A refusal is told once for each port."""

    def __init__(self, observer: Observer, place: str) -> None:
        self._observer, self._place = observer, place
        self._refusals: set[tuple[int, str]] = set()

    def on_forwarded(self, local: int, far: int) -> None:
        self._observer.on_notice(f"forwarding 127.0.0.1:{local} to port {far} of {self._place}")

    def on_already_here(self, far: int) -> None:
        self._observer.on_notice(f"{self._place} is on this machine, so use 127.0.0.1:{far} itself")

    def on_refused(self, far: int, why: str) -> None:
        if (far, why) not in self._refusals:
            self._refusals.add((far, why))
            self._observer.on_notice(f"cannot connect to port {far} of {self._place}: {why}")


class _BesideRun(Messages):
    """The run itself tells of the job's state, and goes on whatever becomes of its ports."""

    def on_unusable(self, error: RvceError) -> None:
        self._observer.on_warning(str(error))

    def on_waiting(self, job: JobStatus) -> None:
        pass

    def on_attached(self, host: str) -> None:
        pass

    def on_failed(self, error: RvceError) -> None:
        if isinstance(error, NotFoundError):  # an array
            self._observer.on_warning(f"ports are not forwarded: {error}, to `rvce forward`")
        elif not isinstance(error, NotAllowedError):  # which means that the job has ended
            self._observer.on_warning(f"ports are not forwarded: {error}")


class _Notices(Observer):
    """Passes on all but the news of a cut, which the run has too."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def on_notice(self, text: str) -> None:
        if not isinstance(text, Reconnecting):
            self._observer.on_notice(text)


def while_following(ports: tuple[tuple[int, int], ...], terminal: Terminal) -> Companion:
    """What `ports` in `[job]` does."""

    @contextlib.contextmanager
    def forward(session: Session, id: str) -> Iterator[None]:
        messages = _BesideRun(terminal, f"job {terminal.label}{id}")
        forwarding = Forwarding(session.beside(_Notices(terminal)), id, ports, messages, lazy=True)
        forwarding.start()
        try:
            yield
        except BaseException:
            forwarding.stop()
            raise
        forwarding.stop(job_ended=True)

    return forward
