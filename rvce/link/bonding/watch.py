"""The thread that watches a channel's transfers, and opens and closes its further connections."""

from __future__ import annotations

import logging
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from rvce.core.errors import RvceError
from rvce.core.log import suppressed
from rvce.core.wire.channel import Channel
from rvce.link.bonding import tcp
from rvce.link.bonding.growth import MOST, Growth, Loss, Sample
from rvce.link.transport import RemoteSettings

if TYPE_CHECKING:
    from rvce.link.bonding.logins import Logins

_log = logging.getLogger(__name__)
_TICK = 0.25


class _Progress(NamedTuple):
    upward: bool
    done: int
    total: int


class Bonding:
    """Is told of a channel's progress by `note`, and watches each transfer while it lasts."""

    def __init__(self, channel: Channel, settings: RemoteSettings, transport: str) -> None:
        self._channel, self._settings, self._transport = channel, settings, transport
        self._progress = _Progress(False, 0, 0)
        self._logins: Logins | None = None
        self._closed = threading.Event()
        self._stopped = False  # for good: no more logins
        self._watching = threading.Lock()

    def note(self, upward: bool, done: int, total: int) -> None:
        self._progress = _Progress(upward, done, total)
        if done < total and not self._stopped and self._watching.acquire(blocking=False):
            threading.Thread(target=self._watch, args=[upward], daemon=True).start()

    @property
    def came_to_nothing(self) -> bool:
        """The far end was told to start a bond, and no connection ever joined it."""
        return bool(self._logins and self._logins.bond and not self._logins.has_joined)

    def close(self) -> None:
        self._closed.set()
        if self._logins:
            self._logins.shrink()

    def _watch(self, upward: bool) -> None:
        try:
            if self._goes_on(upward):
                self._follow(upward)
        finally:
            if self._logins:
                self._logins.shrink()
            self._watching.release()

    def _goes_on(self, upward: bool) -> bool:
        if self._closed.wait(_TICK):
            return False
        return self._progress.upward == upward and self._progress.done < self._progress.total

    def _follow(self, upward: bool) -> None:
        most, start, first = self._settings.connections, tcp.connections(), self._sample(upward)
        # With a number, the user has said that the delay is no sign of a full link.
        loss = None if start is None else Loss(upward, start, minds_queues=most is None)
        growth = Growth(first, most or MOST, self._settings.bandwidth, loss)
        failed: Sample | None = None
        is_adding = False
        while self._goes_on(upward):
            growth.observe(sample := self._sample(upward))
            if loss:
                loss.observe(sample.time, tcp.connections() or {}, sample.moved - first.moved)
            logins = self._logins
            if logins and logins.has_failed:
                self._stopped = True
                failed = failed or sample
                # Unless the link carries on, the host may not be to blame.
                if sample.time < failed.time + 1:
                    failed = failed._replace(moved=sample.moved)
                elif sample.moved > failed.moved and logins.was_hung_up_on:
                    logins.note_refusal(for_good=False)
            elif logins and logins.is_busy:
                continue
            elif is_adding:
                growth.joined()
                is_adding = False
            if growth.trial_failed:
                self._stopped = True
                return
            if not self._stopped and growth.wants_more(self._progress.total):
                is_adding = self._log_in()
                self._stopped = not is_adding

    def _sample(self, upward: bool) -> Sample:
        channel, bond = self._channel, self._logins and self._logins.bond
        sent = bond.confirmed if bond else channel.delivered
        moved = sent if upward else channel.bytes_down
        return Sample(time.monotonic(), moved, self._progress.done, channel.lulls)

    def _log_in(self) -> bool:
        from rvce.link.bonding.logins import Logins

        with suppressed("preparing a further login", RvceError, OSError):
            self._logins = self._logins or Logins(self._channel, self._settings, self._transport)
            if not self._logins.were_refused:
                self._logins.start()
                return True
            _log.debug("this host has refused further connections before")
        return False
