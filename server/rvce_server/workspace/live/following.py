"""Following a job while its results are sent, until it ends.

Nothing here has to be exact. The sync that ends a fetch compares every file by its digest.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from rvce.core.messages.run import FetchNotes, RunConfig, RunRequest
from rvce.core.messages.sync import Committed
from rvce.core.storage import durable
from rvce.core.sync import manifest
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
_LEAST_EXTENSION, _MOST_EXTENSION = 32 << 10, 8 << 20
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
        self._copies = state.sync / f"out-{pair}" / "copies" / os.urandom(4).hex()
        self._flying: dict[bytes, int] = {}  # taken, and not yet all sent
        self._opened_at = self._break_at = 0.0
        self._told_apart = False
        self._unrecorded = (0, 0.0)  # bytes of growth, and since when

    def run(self) -> None:
        durable.remove_tree(self._copies.parent)  # an agent that was killed leaves them
        try:
            while not self._lanes.has_ended():
                self._catch_up()
                self._step()
            self._extend_to_the_end()
        finally:
            durable.remove_tree(self._copies)

    def _step(self) -> None:
        taken, sender, due = self._taken, self._sender, self._next()
        is_old = sender.is_open and time.monotonic() > self._opened_at + _OPEN_FOR
        is_idle = not due and (is_old or not taken.settling)
        # A delta needs a base that both ends know to be there.
        needs_base = any(due[path].size > _SMALL for path in due.keys() & sender.uncommitted)
        if not self._flying and (
            self._must_record() or (sender.is_open and (needs_base or is_idle))
        ):
            self._update(close=True)
        elif due or self._flying:
            self._flying.update((path, due[path].size) for path in taken.take(due))
            rows = len(sender.uncommitted) + len(self._flying)
            if self._flying:
                self._update(close=is_old or 50 * _ROW * rows > sum(self._flying.values()))
        elif not taken.grown():
            self._lanes.has_ended(taken.look_at - time.monotonic())

    def _must_record(self) -> bool:
        """Growth that no commit has recorded is sent again after a cut, and may not have taken."""
        size, since = self._unrecorded
        is_much = size > max(_LEAST_EXTENSION, self._channel.position // 4)
        return is_much or (size > 0 and time.monotonic() > since + _OPEN_FOR)

    def _catch_up(self) -> None:
        if time.monotonic() >= self._taken.look_at:
            self._taken.look()
        for path in self._taken.grown().keys() - self._flying.keys():
            self._extend(path)

    def _extend_to_the_end(self) -> None:
        """So that `tail -f` sees the last lines. For more than a few, the last sync does better."""
        self._taken.look()
        for path, size in self._taken.grown().items():
            if size <= self._extension() and path not in self._flying:
                self._extend(path)

    def _extension(self) -> int:
        """A cut loses the one in flight, so they grow as the connection proves itself."""
        channel = self._channel
        most = min(2 * channel.rate(ask=False), channel.position / 2, _MOST_EXTENSION)
        return int(max(_LEAST_EXTENSION, most))

    def _extend(self, path: bytes) -> None:
        if grown := self._taken.take_growth(path, self._extension()):
            (source, start), (size, since) = grown, self._unrecorded
            added = manifest.size_of(source.rows[path]) - start
            self._unrecorded = (size + added, since if size else time.monotonic())
            self._tell_place()
            try:
                self._sender.extend(source, path, start)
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
        source, unrecorded = taken.source(), self._unrecorded[0]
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
                self._unrecorded = (self._unrecorded[0] - unrecorded, time.monotonic())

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
