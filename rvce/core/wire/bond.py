"""Several connections as one stream, below a channel's frames.

The stream is cut into pieces, each named by its offset, and a connection takes the next whenever
its own window has room. The other end puts them in order. A piece is kept until it is confirmed,
so one that a dead or stalled connection had goes again by another.

This is the channel's other half, and shares its lock. It is apart so that it travels on first use.
"""

from __future__ import annotations

import contextlib
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from rvce.core.errors import ProtocolError
from rvce.core.wire import frames
from rvce.core.wire.channel import Channel
from rvce.core.wire.frames import Frame

_HEAD = struct.Struct(">cQ")  # a kind, and a piece's offset or a number of pieces
_PIECE, _CONFIRM, _LEAVE = b"P", b"C", b"L"
_SPAN = 4 << 20  # from the oldest piece that is not confirmed to the newest
_LEAST_WINDOW, _RECENT = 32 << 10, 4.0


class Line(Protocol):
    """A further connection. `close` ends a waiting `read`."""

    def read(self) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


@dataclass
class _Piece:
    data: bytes
    carriers: list[_Member]


@dataclass(eq=False)
class _Member:
    write: Callable[[bytes], None]
    close: Callable[[], None]
    sent: deque[tuple[int, int, float]] = field(default_factory=deque)  # offset, size and when
    in_flight: int = 0
    owed: int = 0  # pieces that came, and are not yet confirmed
    moved_at: float = 0  # its last confirmation, or when it began to wait for one


class Bond:
    """Takes over a channel's output for good. Its first member is the channel's own stream.

    `opening` is for the other end's `on_bond`, which must make a bond there too.
    """

    def __init__(self, channel: Channel, opening: bytes = b"") -> None:
        self._channel, self._changed = channel, channel._changed
        self._decoder = channel._decoder.fork()
        self._first = _Member(channel._emit, lambda: None)
        self._members = [self._first]
        self._unsent = bytearray()
        self._pieces: dict[int, _Piece] = {}  # by offset, oldest first
        self._early: dict[int, bytes] = {}
        self._cut = self._delivered = self._early_size = 0
        self._window, self._round_trip = 2 * _LEAST_WINDOW, 0.0
        self._recent: deque[tuple[float, int]] = deque()
        self._delivering = False
        self._news = Frame(frames.BOND, opening).to_bytes() if opening else b""
        self.confirmed = channel.delivered  # bytes that have arrived, in order or not
        channel.bond, channel.on_bond = self, lambda payload: self._take(self._first, payload)
        _start(channel._guard, lambda: self._send(self._first))

    @property
    def size(self) -> int:
        return len(self._members)

    def add(self, line: Line, heard: bytes = b"") -> None:
        """`heard` is what has been read from it already."""

        def write(data: bytes) -> None:
            self._channel.bytes_up += len(data)
            line.write(data)

        member = _Member(write, line.close)
        with self._changed:
            self._members.append(member)
        _start(self._serve, member, lambda: self._send(member))
        _start(self._serve, member, lambda: self._receive(member, line, heard))

    def shrink(self) -> None:
        """Close the further connections. The other end is told, as it might never notice."""
        with self._changed:
            self._news += _frame(_LEAVE, 0) * (self.size > 1)
            self._drop(*self._members[1:])

    def write(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._unsent) < 1 << 16 or self._channel._link_gone)
            self._unsent += data
            self._changed.notify_all()

    def finish(self) -> None:
        """Give what was written a moment to arrive."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._channel._link_gone or not (self._unsent or self._pieces), timeout=5
            )

    def _serve(self, member: _Member, work: Callable[[], None]) -> None:
        with contextlib.suppress(OSError):
            try:
                work()
            except ProtocolError as error:
                self._channel._end(error)
        self._drop(member)

    def _drop(self, *members: _Member) -> None:
        with self._changed:
            for member in set(members) & set(self._members):
                self._members.remove(member)
                _start(member.close)
            self._changed.notify_all()

    def _send(self, member: _Member) -> None:
        while True:
            with self._changed:
                if member not in self._members or self._channel._link_gone:
                    return
                if not (data := self._next_bytes(member)):
                    self._changed.wait(0.25 if self._pieces else None)
                    continue
            member.write(data)

    def _next_bytes(self, member: _Member) -> bytes:
        data, now = b"", time.monotonic()
        if member.owed:
            data, member.owed = _frame(_CONFIRM, member.owed), 0
        if member is self._first:
            data, self._news = self._news + data, b""
        if (
            member.in_flight < self._window
            and (offset := self._next_piece(member, now)) is not None
        ):
            piece = self._pieces[offset]
            member.moved_at = member.moved_at if member.sent else now
            piece.carriers.append(member)
            member.sent.append((offset, len(piece.data), now))
            member.in_flight += len(piece.data)
            data += _frame(_PIECE, offset, piece.data)
        return data

    def _next_piece(self, member: _Member, now: float) -> int | None:
        # The first piece must follow the frames that went before it, on the same connection.
        if not self._cut and member is not self._first:
            return None
        is_idle = not self._unsent or self._cut - next(iter(self._pieces), self._cut) > _SPAN
        patience = 1 + (3 if is_idle else 10) * (self._round_trip or 1)
        for offset, piece in self._pieces.items():
            moving = (
                c for c in piece.carriers if c in self._members and c.moved_at > now - patience
            )
            if offset and member not in piece.carriers and not any(moving):
                return offset
        if is_idle:
            return None
        offset, size = self._cut, min(self._window // 8, 1 << 16)
        piece = self._pieces[offset] = _Piece(bytes(self._unsent[:size]), [])
        del self._unsent[:size]
        self._cut += len(piece.data)
        self._changed.notify_all()
        return offset

    def _receive(self, member: _Member, line: Line, data: bytes) -> None:
        decoder = frames.Decoder()
        while data := data or line.read():
            decoder.feed(data)
            with self._changed:
                self._channel._hear(len(data))
                while frame := decoder.next():
                    self._take(member, frame.payload if frame.command == frames.BOND else b"")
            data = b""

    def _take(self, member: _Member, payload: bytes) -> None:
        kind, number = _HEAD.unpack_from(payload.ljust(_HEAD.size))
        if kind == _PIECE and len(payload) > _HEAD.size:
            self._put_in_order(number, payload[_HEAD.size :])
            member.owed += 1
        elif kind == _CONFIRM and number <= len(member.sent):
            self._confirm(member, number)
        elif kind == _LEAVE:
            self._drop(*self._members[1:])
        else:
            raise ProtocolError("the other end sent a damaged piece")
        self._changed.notify_all()

    def _confirm(self, member: _Member, count: int) -> None:
        now = member.moved_at = time.monotonic()
        for _ in range(count):
            offset, size, sent_at = member.sent.popleft()
            member.in_flight -= size
            self._round_trip = min(now - sent_at, self._round_trip or now - sent_at)
            self.confirmed += size * bool(self._pieces.pop(offset, None))
        self._recent.append((now, self.confirmed))
        while self._recent[0][0] < now - _RECENT:
            self._recent.popleft()
        # All have one window. A connection that is lucky for a moment would take much, and then
        # hold up the rest while it crawled through that.
        rate = (self.confirmed - self._recent[0][1]) / _RECENT / self.size
        self._window = _LEAST_WINDOW + int(rate * (3 * self._round_trip + 0.3))

    def _put_in_order(self, offset: int, data: bytes) -> None:
        # A full inbox holds up every member, or pieces would pile up here.
        self._changed.wait_for(lambda: not self._delivering)
        if offset >= self._delivered and offset not in self._early:
            self._early[offset] = data
            self._early_size += len(data)
        if self._early_size > 2 * _SPAN:
            raise ProtocolError("the other end sent too much out of order")
        self._delivering = True
        try:
            while data := self._early.pop(self._delivered, b""):
                self._delivered += len(data)
                self._early_size -= len(data)
                self._channel._decode(self._decoder, data)
        finally:
            self._delivering = False


def _frame(kind: bytes, number: int, data: bytes = b"") -> bytes:
    return Frame(frames.BOND, _HEAD.pack(kind, number) + data).to_bytes()


def _start(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
