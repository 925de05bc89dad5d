"""Putting content on the link: batching it, compressing it to suit the link, counting progress."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rvce.core.messages.sync import Copy, Pack, Span
from rvce.core.sync.chunks import PIECE
from rvce.core.wire import compression
from rvce.core.wire.channel import Channel

Progress = Callable[[int, int], None]  # bytes done, of how many

SOLID = 8 << 20  # new content is compressed this much at a time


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

    def add(self, piece: Piece, old: Piece | None = None, compress: bool = True) -> None:
        """`old` is what to compress it against."""
        if self._new and not self._fits(piece, old, compress):
            self.flush()
        self._compress = compress
        self._new.append(piece)
        self._size += len(piece.data)
        if old:
            self._old.append(old)
            self._old_size += len(old.data)

    def copy(self, instruction: Copy) -> None:
        self.flush()
        self._channel.send(instruction, more=True)
        self._sent(instruction.size)

    def flush(self) -> None:
        new, old = self._new, self._old
        self._new, self._old, self._size, self._old_size = [], [], 0, 0
        data, prefix = (b"".join(piece.data for piece in pieces) for pieces in (new, old))
        ratio = compression.ratio(self._codecs, data, prefix) if data and self._compress else 1.0
        position = 0
        while position < len(data):
            choice = self._choose(ratio, len(data) + len(prefix))
            pack = Pack(choice[0], _span(new, position), _span(old, 0) if old else None)
            self._channel.send(pack, more=True)
            position = self._stream(data, position, prefix, ratio, choice)

    def _fits(self, piece: Piece, old: Piece | None, compress: bool) -> bool:
        before = self._new[-1]
        if before.ref == piece.ref:
            follows = piece.start == before.start + len(before.data) and not (old or self._old)
        else:
            whole_old = all(p.last and not p.start for p in (old, *self._old[-1:]) if p)
            follows = before.last and not piece.start and whole_old
        most = PIECE if old or self._old else SOLID
        room = self._size + len(piece.data) <= most and self._old_size <= PIECE
        return follows and room and compress == self._compress

    def _choose(self, ratio: float, size: int = SOLID) -> tuple[str, int]:
        # For a little data any level is quick, so it is not worth a ping to choose well.
        rate = self._channel.rate(ask=size > PIECE // 2)
        return compression.choose(self._codecs, ratio, max(rate, self._least_rate))

    def _stream(
        self, data: bytes, position: int, prefix: bytes, ratio: float, choice: tuple[str, int]
    ) -> int:
        """Send until the data ends or another level suits better, and say how far it got."""
        compress = compression.compressor(*choice, len(data) - position, prefix)
        busy_at, busy_position = time.monotonic(), self._channel.position
        last = False
        while not last:
            # A cut loses what cannot be decoded yet, so flush often until much has got through.
            goal = max(8192, self._channel.position >> 4)
            end = min(position + int(min(goal / max(ratio, 0.01), 1 << 20)), len(data))
            now = time.monotonic()
            if self._channel.backlog or prefix:
                busy_at, busy_position = now, self._channel.position
            elif now - busy_at > 1.5:  # the link waits for us, so it is faster than it seems
                self._least_rate = 8 * (self._channel.position - busy_position) / (now - busy_at)
            last = end == len(data) or (len(data) - end > 1 << 20 and self._choose(ratio) != choice)
            self._channel.send_data(compress(data[position:end], last))
            self._sent(end - position)
            position = end
        return position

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
