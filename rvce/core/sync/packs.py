"""Putting content on the link: batching it, compressing it to suit the link, counting progress."""

from __future__ import annotations

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rvce.core.messages.sync import Copy, Pack, Span
from rvce.core.sync.content import PIECE
from rvce.core.wire import compression, edits
from rvce.core.wire.channel import Channel

Progress = Callable[[int, int], None]  # bytes done, of how many
_Choice = tuple[str, int]  # a codec and level

_log = logging.getLogger(__name__)
SOLID = 8 << 20  # new content is compressed this much at a time,
DELTAS = 2 << 20  # and small files that have old versions, this much
_BULK = 64 << 10
_LEAST_EDITS = 1000  # in a delta that packs smaller, a list of copies costs more than it saves
_EDITS_SPEED = 15e6  # the new bytes in which copies are found in a second
_MOST_FILES = 5000  # so that the receiver writes tiny files while the next ones are read


class AnsweredEarlyError(Exception):
    """The receiver has something to say, so the rest of this round would be wasted."""


class Piece(NamedTuple):
    ref: int
    start: int
    data: bytes
    last: bool = True  # it runs to the end of its file


class Meter:
    """Reports content as done when it has arrived, not when it was queued."""

    def __init__(self, channel: Channel, total: int, progress: Progress) -> None:
        self._channel, self._total, self._progress = channel, total, progress
        self._marks: deque[tuple[int, int]] = deque()
        self._queued = self._done = 0

    def count(self, size: int) -> None:
        self._queued += size
        self._marks.append((self._channel.position, self._queued))
        self.report()

    def report(self) -> None:
        while self._marks and self._marks[0][0] <= self._channel.delivered:
            self._done = self._marks.popleft()[1]
        self._progress(self._done, self._total)

    def finish(self) -> None:
        self._progress(self._total, self._total)


class Packer:
    """Takes pieces of files in order. `check` is called often, and may raise to stop it."""

    def __init__(
        self, channel: Channel, codecs: tuple[str, ...], meter: Meter, check: Callable[[], None]
    ) -> None:
        self._channel, self._codecs, self._meter, self._check = channel, codecs, meter, check
        self._new: list[Piece] = []
        self._old: list[Piece] = []
        self._size = self._old_size = 0
        self._compress = True
        self._least_rate = 0.0

    def add(self, piece: Piece, old: Sequence[Piece] = (), compress: bool = True) -> None:
        """`old` is what to compress it against."""
        if self._new and not self._fits(piece, old, compress):
            self.flush()
        self._compress = compress
        self._new.append(piece)
        self._size += len(piece.data)
        self._old += old
        self._old_size += sum(len(base.data) for base in old)

    def copy(self, instruction: Copy) -> None:
        self.flush()
        self._channel.send(instruction, more=True)
        self._sent(instruction.size)

    def flush(self) -> None:
        new, old = self._new, sorted(self._old)
        self._new, self._old, self._size, self._old_size = [], [], 0, 0
        data, prefix = (b"".join(piece.data for piece in pieces) for pieces in (new, old))
        ratio = compression.ratio(self._codecs, data, prefix) if data and self._compress else 1.0
        if prefix and self._send_edits(new, old, data, prefix, ratio):
            return
        choose = functools.partial(self._choose, ratio, len(data), len(prefix))
        position = 0
        while position < len(data):
            choice = choose()
            left = len(data) - position
            _log.debug("%s level %d for %d B, against %d B of old", *choice, left, len(prefix))
            base = _span(old, 0) if old and choice[0] == "zstd" else None  # no other reads one
            pack = Pack(choice[0], _span(new, position), base)
            self._channel.send(pack, more=True)
            position = self._stream(data, position, prefix, ratio, choice, choose)

    def _send_edits(
        self, new: list[Piece], old: list[Piece], data: bytes, prefix: bytes, ratio: float
    ) -> bool:
        """Send a delta as copies and fresh bytes, unless plain zstd suits it or the link better."""
        size, old_size = len(data), len(prefix)
        if ratio > 0.98 or ratio * size < _LEAST_EDITS or size + old_size >= edits.LIMIT:
            return False
        rate = self._rate(size + old_size)
        if size + old_size < _BULK or _EDITS_SPEED * ratio < rate:
            return False
        from rvce.core.wire.find_edits import Edits

        found = Edits(prefix, data)
        if not found.pays(ratio * size, 2 * self._goal()):
            return False
        self._channel.send(Pack("edits", _span(new, 0), _span(old, 0)), more=True)
        self._channel.send_data(found.head)  # which crosses while the context is indexed
        for lump in found.lumps(rate, self._goal):
            self._send(*lump)
        return True

    def _fits(self, piece: Piece, old: Sequence[Piece], compress: bool) -> bool:
        before = self._new[-1]
        if before.ref == piece.ref:
            follows = piece.start == before.start + len(before.data) and not (old or self._old)
        else:
            whole_old = all(p.last and not p.start for p in (*old, *self._old[-1:]))
            follows = before.last and not piece.start and whole_old
        most = DELTAS if old or self._old else SOLID
        room = self._size + len(piece.data) <= most and self._old_size <= DELTAS
        return follows and room and len(self._new) < _MOST_FILES and compress == self._compress

    def _rate(self, work: int) -> float:
        # For a little data any level is quick, so it is not worth a ping to choose well.
        return max(self._channel.rate(ask=work > PIECE // 2), self._least_rate)

    def _goal(self) -> int:
        """A cut loses what cannot be decoded yet, so flush often until much has got through."""
        return max(8192, self._channel.position >> 4)

    def _choose(self, ratio: float, size: int, old_size: int) -> _Choice:
        rate = self._rate(size + old_size)
        return compression.choose(self._codecs, ratio, rate, bulk=size > _BULK and not old_size)

    def _stream(
        self,
        data: bytes,
        position: int,
        prefix: bytes,
        ratio: float,
        choice: _Choice,
        choose: Callable[[], _Choice],
    ) -> int:
        """Send until the data ends or another level suits better, and say how far it got."""
        compress = compression.compressor(*choice, len(data) - position, prefix)
        busy_at, busy_position = time.monotonic(), self._channel.position
        last, counted = False, position
        while not last:
            goal = self._goal()
            end = min(position + int(min(goal / max(ratio, 0.01), 1 << 20)), len(data))
            now = time.monotonic()
            if self._channel.backlog or prefix:
                busy_at, busy_position = now, self._channel.position
            elif now - busy_at > 1.5:  # the link waits for us, so it is faster than it seems
                self._least_rate = 8 * (self._channel.position - busy_position) / (now - busy_at)
            last = end == len(data) or (len(data) - end > 1 << 20 and choose() != choice)
            if packed := compress(data[position:end], last):
                self._send(packed, end - counted, 2 * goal)
                counted = end
            position = end
        return position

    def _send(self, packed: bytes, size: int, step: int) -> None:
        """lzma gives its output in large lumps, so `size` is shared out to keep progress even."""
        for start in range(0, len(packed), step):
            end = min(start + step, len(packed))
            self._channel.send_data(packed[start:end])
            self._sent(size * end // len(packed) - size * start // len(packed))

    def _sent(self, size: int) -> None:
        self._meter.count(size)
        self._check()
        if self._channel.poll():
            raise AnsweredEarlyError


def _span(pieces: list[Piece], skip: int) -> Span:
    """All that follows the first `skip` bytes of `pieces`."""
    size = sum(len(piece.data) for piece in pieces) - skip
    first = 0
    while skip >= len(pieces[first].data):
        skip -= len(pieces[first].data)
        first += 1
    refs = list(dict.fromkeys(piece.ref for piece in pieces[first:]))
    steps = tuple(ref - before for before, ref in zip([0, *refs], refs))
    return Span(steps, size, pieces[first].start + skip)
