"""The ports that `rvce ui` forwards because a page asked. Each lasts until its job ends."""

from __future__ import annotations

import threading
from collections.abc import Callable

from rvce.client.remote.ports import Forwarding, Listener, is_free
from rvce.client.remote.session import Session
from rvce.core.errors import NotAllowedError, RvceError


class _Opening(Listener):
    """Hears of one forwarding. `settled` is set once its port can be called, or never will be."""

    def __init__(self, say: Callable[[str], None], id: str) -> None:
        super().__init__(say, f"job {id}")
        self.settled = threading.Event()

    def on_forwarded(self, local: int, far: int) -> None:
        self.settled.set()

    def on_already_here(self, far: int) -> None:
        self.settled.set()

    def on_failed(self, error: RvceError) -> None:
        super().on_failed(error)
        self.settled.set()


class Forwarder:
    """Holds the forwardings, by job and far port."""

    def __init__(self, new_session: Callable[[], Session], say: Callable[[str], None]) -> None:
        self._new_session, self._say = new_session, say
        self._open: dict[tuple[str, int], Forwarding] = {}
        self._lock = threading.Lock()

    def open(self, id: str, local: int, far: int) -> None:
        """If `local` is in use here, any free port serves."""
        with self._lock:
            self.close(id, far)
            opening, pair = _Opening(self._say, id), (local if is_free(local) else 0, far)
            forwarding = Forwarding(self._new_session(), id, (pair,), opening, lazy=True)
            forwarding.start()
            self._open[id, far] = forwarding
        while not (opening.settled.wait(0.2) or forwarding.ending):
            pass
        if forwarding.ending or opening.error:
            self.close(id, far)
            raise opening.error or NotAllowedError(f"job {id} has ended")

    def close(self, id: str, far: int) -> None:
        if forwarding := self._open.pop((id, far), None):
            forwarding.stop()

    def holds(self, id: str | None, far: int) -> bool:
        return (id, far) in self._open

    def close_where(self, is_over: Callable[[str], bool]) -> None:
        for id, far in list(self._open):
            if is_over(id):
                self.close(id, far)
