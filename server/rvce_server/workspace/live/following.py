"""Following a job while its results are sent, until it ends.

Nothing here has to be exact. The sync that ends a fetch compares every file by its digest.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from rvce.core.messages.run import FetchNotes, RunConfig, RunRequest
from rvce.core.messages.sync import Committed
from rvce.core.sync.content import PIECE
from rvce.core.sync.live import pairs
from rvce.core.sync.live.sender import BrokenOffError, LiveSender
from rvce.core.sync.scan import Source, SourceChangedError
from rvce.core.sync.send.sender import Sender
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Channel
from rvce_server.jobs.follow import follow
from rvce_server.jobs.service import Jobs
from rvce_server.workspace.live.lane import Lanes
from rvce_server.workspace.live.settling import Look
from rvce_server.workspace.live.watching import Taken, Watched

_OPEN_FOR = 10.0  # seconds
_ROW = 30  # about what an open sync repeats of each file in its next offer
_SMALL = 16 << 10
_LEAST_EXTENSION, _MOST_EXTENSION = 64 << 10, 8 << 20
_WORTH_FINISHING = 3.0  # seconds of transfer, when the job has ended


def follow_live(
    state: TreeState, jobs: Jobs, request: RunRequest, id: str, config: RunConfig, channel: Channel
) -> Sender:
    """Returns the sender for the last sync, once the job's ending has been sent."""
    rules, usual = config.spec.fetch, config.pair_name(request.fetch)
    live = tuple(rule for rule in rules if rule.live or rule.exclude or not request.follow)
    live = live if any(not rule.exclude for rule in live) else ()
    own = pairs.name(usual, request.live)
    pairs.fork(state, f"out-{usual}", f"out-{own}", live)
    watched = Watched(state, Jobs(jobs.store.home), request, id, rules)

    def follow_on(lane: Channel) -> None:
        options = {"may_skip": request.may_skip, "full": request.full_status}
        follow(jobs, id, request.cursor, lane, output=request.follow, **options)

    with Lanes(channel, follow_on) as lanes:
        sender = _JobSender(lanes.bulk, state, own, request.skip_chunk_lists)
        sender.meet(config.codecs, request.held)
        sender.on_end = lambda: pairs.join(state, f"out-{usual}", f"out-{own}")
        start = Source(state.root, rows=dict(sender.memory.agreed.rows))
        taken = Taken(watched, live, state.stats, start)
        _Feed(lanes, sender, watched, taken, state, own).run()
    return sender


class _JobSender(LiveSender):
    on_end: Callable[[], None]

    def send(self, source: Source, scan_again: Callable[[], Source]) -> Committed:
        committed = super().send(source, scan_again)
        if not self._quick:
            self.on_end()
        return committed


class _Feed:
    """Chooses what crosses next: what has grown, then small files, then large ones."""

    def __init__(
        self,
        lanes: Lanes,
        sender: LiveSender,
        watched: Watched,
        taken: Taken,
        state: TreeState,
        pair: str,
    ) -> None:
        self._lanes, self._channel, self._sender = lanes, lanes.bulk, sender
        self._watched, self._taken = watched, taken
        self._copies = state.sync / f"out-{pair}" / "copies"
        self._flying: dict[bytes, int] = {}  # taken, and not yet all sent
        self._opened_at = self._break_at = 0.0
        self._told_apart = False

    def run(self) -> None:
        taken, sender = self._taken, self._sender
        while not self._lanes.has_ended():
            self._catch_up()
            due = self._next()
            is_stale = time.monotonic() > self._opened_at + _OPEN_FOR or not taken.settling
            # A delta needs a base that both ends know to be there.
            needs_base = any(due.get(p, _NONE).size > _SMALL for p in sender.uncommitted)
            if sender.is_open and not self._flying and (needs_base or (is_stale and not due)):
                self._update(close=True)
            elif due or self._flying:
                self._flying.update((path, due[path].size) for path in taken.take(due))
                rows = len(sender.uncommitted) + len(self._flying)
                is_dear = 50 * _ROW * rows > sum(self._flying.values())
                if self._flying:
                    self._update(
                        close=is_dear or (sender.is_open and is_stale and bool(taken.settling))
                    )
            elif not taken.grown():
                self._lanes.has_ended(taken.look_at - time.monotonic())
        self._extend_to_the_end()

    def _catch_up(self) -> None:
        if time.monotonic() >= self._taken.look_at:
            self._taken.look()
        for path in self._taken.grown().keys() - self._flying.keys():
            self._extend(path)

    def _extend_to_the_end(self) -> None:
        """So that `tail -f` sees the last lines. A long way behind, the last sync does better."""
        self._taken.look()
        most = max(_OPEN_FOR * self._channel.rate(ask=False), _MOST_EXTENSION / 8)
        for path, size in self._taken.grown().items():
            while size <= most and path not in self._flying and path in self._taken.grown():
                self._extend(path)

    def _extend(self, path: bytes) -> None:
        most = min(max(_LEAST_EXTENSION, 2 * self._channel.rate(ask=False)), _MOST_EXTENSION)
        if grown := self._taken.take_growth(path, int(most)):
            self._tell_place()
            try:
                self._sender.extend(grown[0], path, grown[1])
            except SourceChangedError as error:
                self._taken.give_up(error.keys, self._sender.memory.agreed.rows)

    def _next(self) -> dict[bytes, Look]:
        """Beside a transfer that was broken off, only what is much smaller."""
        most = max(self._flying.values()) / 2 if self._flying else float("inf")
        skipped = self._taken.grown().keys() | self._flying.keys()
        due = {
            path: look
            for path, look in self._taken.settling.due().items()
            if look.size < most and path not in skipped
        }
        if small := {path: look for path, look in due.items() if look.size <= PIECE}:
            return small
        room = _OPEN_FOR * self._channel.rate(ask=False)
        large: dict[bytes, Look] = {}
        for path, look in due.items():
            if not large or look.size < room:
                large[path], room = look, room - look.size
        return large

    def _update(self, close: bool) -> None:
        sender, taken, now = self._sender, self._taken, time.monotonic()
        self._opened_at = self._opened_at if sender.is_open else now
        self._break_at = now + self._slice()
        self._tell_place()
        source = taken.source()
        try:
            with contextlib.suppress(BrokenOffError):
                sender.update(source, close, self._rest)
                self._flying.clear()
        except SourceChangedError as error:
            taken.give_up(error.keys, sender.memory.agreed.rows)
            spoiled = [path for path in self._flying if source.key(path) in error.keys]
            if max(map(self._flying.pop, spoiled), default=0) > PIECE:
                taken.copies = self._copies
        else:
            if not (sender.is_open or self._flying):
                taken.release()

    def _slice(self) -> float:
        """Taking up a transfer again costs a round trip, an offer, and for a delta much reading."""
        channel, agreed = self._channel, self._sender.memory.agreed.rows
        offer = _ROW * len(self._sender.uncommitted) / channel.rate(ask=False)
        reading = sum(size for path, size in self._flying.items() if path in agreed) / 200e6
        return 2 + 10 * ((channel.round_trip or 0) + offer + reading)

    def _rest(self) -> None:
        if self._lanes.has_ended():
            if self._sender.left > _WORTH_FINISHING * self._channel.rate(ask=False) + PIECE:
                raise BrokenOffError
            return
        self._catch_up()
        is_long = max(self._flying.values(), default=0) > PIECE
        if is_long and time.monotonic() > self._break_at and self._next():
            raise BrokenOffError

    def _tell_place(self) -> None:
        if self._watched.is_apart != self._told_apart:
            self._told_apart = self._watched.is_apart
            self._channel.send(FetchNotes(apart=self._told_apart), more=True)


_NONE = Look(0, 0, (0, 0))
