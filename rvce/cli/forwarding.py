"""Forwarding the ports of a job while its run is followed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rvce.cli.terminal import Terminal
from rvce.client.observer import Observer, Reconnecting
from rvce.client.remote.ports import Forwarding, Listener
from rvce.client.remote.session import Session
from rvce.client.run.protocol import Companion
from rvce.core.errors import NotAllowedError, NotFoundError, RvceError


class _BesideRun(Listener):
    """A listener for a run, which goes on whatever becomes of its ports."""

    def __init__(self, observer: Observer, place: str) -> None:
        super().__init__(observer.on_notice, place)
        self._observer = observer

    def on_unusable(self, error: RvceError) -> None:
        self._observer.on_warning(str(error))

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
