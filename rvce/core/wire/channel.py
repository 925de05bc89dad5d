"""One conversation over a stream: ordered messages, flow control and signs of life.

A reader and a writer thread do the blocking I/O, so the caller's code is straight-line and its
compressing and hashing overlap the sending. Any thread may send; one at a time receives.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from rvce.core.errors import LinkError, ProtocolError, RvceError, error_of_kind
from rvce.core.storage.records import Message
from rvce.core.text import printable
from rvce.core.wire import frames
from rvce.core.wire.flow import Flow
from rvce.core.wire.frames import Frame, M

if TYPE_CHECKING:
    from rvce.core.wire.bond import Bond
    from rvce.core.wire.silence import Silence

_log, _far_log = logging.getLogger(__name__), logging.getLogger("rvce.agent")
_BUFFER = 4 << 20  # how far a sender may run ahead of the link, and the link ahead of a receiver
# Until its rate is measured, a link is judged by its round trip.
_SLOW_GUESS, _MODEST_GUESS, _FAST_GUESS = 64e3, 800e3, 50e6
_NEARBY, _LOCAL = 0.03, 0.01
_BUSY = b"busy"  # an ACK that answers no probe: this end is alive, but not reading


class Stream(Protocol):
    """Bytes to and from an agent. One thread reads, one writes, and a third may free both."""

    def read(self) -> bytes:
        """Wait for some bytes. Empty, or OSError, once the stream has ended."""

    def write(self, data: bytes) -> None:
        """Send all of `data`, or raise OSError."""

    def release(self) -> None:
        """End after a clean goodbye: what was written is delivered, and the agent may be reused."""

    def close(self) -> None:
        """End this agent. The connection under it may be kept."""

    def abandon(self) -> None:
        """The link went silent: drop the connection under it too."""


class Failed(Message, code=0x0100):
    """Ends a request. `receive` raises it as the error that it was."""

    kind: str
    message: str
    jobs: tuple[str, ...] = ()


class Done(Message, code=0x0101):
    """The reply that has nothing to say."""


class Channel:
    """One end of a conversation. The near end is `watchful`: it pings and gives up."""

    def __init__(self, stream: Stream, *, watchful: bool, bandwidth: float | None = None) -> None:
        self._stream = stream
        self._bandwidth = bandwidth
        self._changed = threading.Condition()
        self._flow = Flow(time.monotonic())
        self._silence: Silence | None = None  # only at a watchful end
        if watchful:
            from rvce.core.wire import silence

            self._silence = silence.Silence(self._flow, time.monotonic())
        self._encoder, self._decoder = frames.Encoder(), frames.Decoder()
        self._one_writer = threading.Lock()
        self._urgent: deque[Frame] = deque()
        self._outbox: deque[Frame] = deque()
        self._inbox: deque[Frame] = deque()
        self._notices: deque[str] = deque(maxlen=10)
        self._outbox_bytes = self._inbox_bytes = 0
        self._held = self._writing = self._log_wanted = False
        self._ended: RvceError | None = None
        self.bytes_up = self.bytes_down = 0
        self.on_notice: Callable[[str], None] = _log.debug  # called by a thread that waits
        self.on_bond: Callable[[bytes], None] = lambda payload: None  # called by the reader
        self.refused: deque[int] = deque(maxlen=10)  # the numbers that the other end has refused
        self.bond: Bond | None = None  # which then carries the frames, in the stream's place
        self._promised = False  # the last frame that came said that more is waiting
        self.lulls = 0  # how often either end has had nothing more to send
        if bandwidth:
            self._put(Frame(frames.PACE, b"%d" % max(1, bandwidth)), hold=True)
        if watchful and _far_log.isEnabledFor(logging.DEBUG):
            self._put(Frame(frames.LOG), hold=True)
        for work in (self._read, self._write):
            threading.Thread(target=self._guard, args=[work], daemon=True).start()

    def begin(self) -> None:
        """A new request is next. Nothing else is on its way, so silence is noticed sooner."""
        with self._changed:
            assert self._silence
            self._silence.on_request(time.monotonic())

    def send(self, message: Message, *, more: bool = False) -> None:
        """With `more`, a small message waits for the next, so that they share a packet."""
        with self._changed:
            self._wait_for_buffer()
            self._put(frame := self._encoder.frame(message), more)
        if self._silence:
            _log.debug("sent %s, %d B", type(message).__name__, frame.size)

    def send_log(self, line: Callable[[], str]) -> None:
        """From the far end: a line of its debug log, if this conversation has asked for that."""
        with self._changed:
            if self._log_wanted:
                self._urgent.append(Frame(frames.LOG, line().encode()[:4000]))
                self._changed.notify_all()

    def send_notice(self, text: str) -> None:
        """From the far end, at any point in a request: something that the user should hear now."""
        with self._changed:
            self._put(Frame(frames.NOTICE, text.encode(errors="replace")), hold=False)

    def refuse(self, number: int) -> None:
        """Say that what is coming under this number is of no use. It shows in `refused` there."""
        with self._changed:
            self._put(Frame(frames.REFUSE, number.to_bytes(8, "big")), hold=False)

    def send_data(self, data: bytes, options: int = 0) -> None:
        """Bulk bytes, in as many frames as suits the link. A caller with a queue says `MORE`."""
        start = 0
        with self._changed:
            while start < len(data):
                self._wait_for_buffer()
                size = self.portion
                self._put(Frame(frames.DATA, data[start : start + size], options), hold=True)
                start += size

    def receive(self, *expected: type[M]) -> M:
        return self.receive_frame().parse(*expected)

    def receive_frame(self, quiet: float = 5) -> Frame:
        """Wait for the next frame, with a ping after each `quiet` seconds of silence."""
        with self._changed:
            self.poll(None, quiet)
            frame = self._inbox.popleft()
            self._inbox_bytes -= frame.size
            self._changed.notify_all()
        if self._silence and frame.command != frames.DATA:
            _log.debug("received %s", Message.NAMES.get(frame.command, frame.command))
        if frame.command == Failed.CODE:
            failure = frame.parse(Failed)
            raise error_of_kind(failure.kind, printable(failure.message, keep="\n"), failure.jobs)
        return frame

    def skip_data(self, size: int) -> None:
        """Receive so many bulk bytes, and drop them."""
        while size > 0:
            frame = self.receive_frame()
            if frame.command != frames.DATA or not frame.payload:
                raise ProtocolError("the other end sent less data than it said")
            size -= len(frame.payload)

    def poll(self, timeout: float | None = 0, quiet: float = 5) -> bool:
        """Whether a frame is waiting, within `timeout`. Raises once the link has ended."""
        with self._changed:
            if timeout != 0 and not self._inbox:
                self._flush()
            return self._wait(lambda: bool(self._inbox), timeout, quiet)

    def wait_for_room(self, timeout: float | None = None) -> bool:
        """Whether all that was sent is on its way, so that a further message would not queue."""
        with self._changed:
            self._flush()
            return self._wait(lambda: not self._outbox and self._flow.room > 0, timeout)

    @property
    def backlog(self) -> int:
        """Bytes that were sent and have not yet left."""
        return self._outbox_bytes

    @property
    def position(self) -> int:
        """Bytes sent so far. They have arrived once `delivered` reaches this."""
        with self._changed:
            return self._flow.sent + self._outbox_bytes

    @property
    def portion(self) -> int:
        """How much a frame should carry. A cut loses the one in flight, so this starts small."""
        return min(max(4096, self.position >> 8), 256 << 10)

    @property
    def delivered(self) -> int:
        return self._flow.acknowledged

    @property
    def round_trip(self) -> float | None:
        return self._flow.round_trip

    def rate(self, ask: bool = True, wary: bool = False) -> float:
        """Bytes a second that the link carries away from here: measured, or else guessed.

        A `wary` guess is for choices by which a slow link would lose much.
        """
        flow = self._flow
        with self._changed:
            if ask and flow.round_trip is None:
                self._ping()
                left = _NEARBY - (time.monotonic() - (flow.waiting_since or time.monotonic()))
                self._wait(lambda: flow.round_trip is not None, max(0, left))
            trip = _NEARBY if flow.round_trip is None else flow.round_trip
            guess = _MODEST_GUESS if trip < _NEARBY else _SLOW_GUESS
            rate = flow.rate or (_FAST_GUESS if trip < (_LOCAL if wary else _NEARBY) else guess)
        return min(rate, self._bandwidth or rate)

    def drain(self) -> None:
        """Give what was sent a moment to leave, before the stream is ended."""
        with self._changed:
            self._flush()
            self._changed.wait_for(
                lambda: self._link_gone or not (self._outbox or self._writing), timeout=5
            )
            if self.bond:
                self.bond.finish()

    def say_goodbye(self) -> None:
        """End a finished conversation, so that the agent can serve another."""
        if self.bond:  # its agent cannot go back to one connection
            self.drain()
            return self.close()
        with self._changed:
            self._put(Frame(frames.BYE), hold=False)
            self.drain()
            # Anything still on its way here would reach the next conversation.
            unfinished = self._ended or self._outbox or self._inbox or self._flow.waiting_since
        if unfinished:
            return self.close()
        self._end(LinkError("the conversation is over"))
        return self._stream.release()

    def close(self) -> None:
        self._end(LinkError("the link was closed"))
        self._stream.close()

    @property
    def _link_gone(self) -> bool:
        """A peer that broke the protocol can still be told so."""
        return isinstance(self._ended, LinkError)

    def _wait_for_buffer(self) -> None:
        # A few windows keep the link fed, and little is wasted if the transfer is called off.
        most = min(_BUFFER, 4 * self._flow.window)
        self._wait(lambda: self._outbox_bytes < most and not self._link_gone)

    def _put(self, frame: Frame, hold: bool) -> None:
        self._outbox.append(frame)
        self._outbox_bytes += frame.size
        self._held = hold and self._outbox_bytes < 4096 and (self._held or len(self._outbox) == 1)
        if not self._held:
            self._changed.notify_all()

    def _flush(self) -> None:
        if self._held:
            self._held = False
            self._changed.notify_all()

    def _ping(self) -> None:
        if self._flow.waiting_since is None:
            ping = Frame(frames.PING, options=frames.ACK_WANTED)
            self._flow.on_send(ping.size, time.monotonic(), probe=True)
            self._urgent.append(ping)
            self._changed.notify_all()

    def _wait(
        self, ready: Callable[[], bool], timeout: float | None = None, quiet: float = 5
    ) -> bool:
        began = time.monotonic()
        while True:
            while self._notices:
                self.on_notice(self._notices.popleft())
            if ready():
                return True
            if self._ended:
                raise self._ended
            now = time.monotonic()
            wake = [] if timeout is None else [began + timeout]
            if self._silence:
                wake.append(self._watch(self._silence, now, quiet))
            if timeout is not None and now >= began + timeout:
                return False
            self._changed.wait(min(wake) - now if wake else None)

    def _watch(self, silence: Silence, now: float, quiet: float) -> float:
        """Ping or give up, as is due, and say when to look again."""
        ping_at = silence.ping_at(quiet)
        if now >= ping_at:
            self._ping()
        dead_at = silence.dead_at()
        if dead_at is None:
            return ping_at
        if now >= dead_at and self._inbox_bytes < _BUFFER:
            error = LinkError(f"the link has been silent for {now - silence.heard_at:.0f} s")
            self._end(error)
            self._stream.abandon()
            raise error
        return max(dead_at, now + 0.1)

    def _end(self, reason: RvceError) -> None:
        with self._changed:
            if not self._link_gone:
                self._ended = reason
            self._changed.notify_all()

    def _guard(self, work: Callable[[], None]) -> None:
        try:
            work()
        except RvceError as error:
            self._end(error)
        except OSError as error:
            self._end(LinkError(f"the link broke: {error.strerror or error}"))

    def _read(self) -> None:
        while data := self._stream.read():
            with self._changed:
                self._hear(len(data))
                self._decode(self._decoder, data)
        raise LinkError("the link closed")

    def _hear(self, size: int) -> None:
        self.bytes_down += size
        if self._silence:
            self._silence.on_receive(size, time.monotonic(), self._promised)

    def _decode(self, decoder: frames.Decoder, data: bytes) -> None:
        decoder.feed(data)
        while not self._ended and (frame := decoder.next()):
            self._take(frame)
        self._changed.notify_all()

    def _take(self, frame: Frame) -> None:
        if frame.command == frames.BOND:
            return self.on_bond(frame.payload)
        if frame.command >= frames.DATA:
            self._promised = bool(frame.options & frames.MORE)
            self.lulls += frame.command == frames.DATA and not self._promised
        if frame.options & frames.ACK_WANTED:
            self._urgent.append(Frame(frames.ACK))
        if frame.command == frames.ACK:
            if frame.payload != _BUSY:
                self._flow.on_ack(time.monotonic())
        elif frame.command == frames.PACE:
            if not frame.payload.isdigit() or len(frame.payload) > 15:
                raise ProtocolError("the other end asked for an impossible bandwidth")
            self._bandwidth = int(frame.payload)
        elif frame.command == frames.LOG:
            self._log_wanted = not self._silence
            if self._silence:
                _far_log.debug("%s", frame.payload.decode(errors="replace"))
        elif frame.command == frames.NOTICE:
            self._notices.append(printable(frame.payload[:1000]))
        elif frame.command == frames.REFUSE:
            self.refused.append(int.from_bytes(frame.payload[:8], "big"))
        elif frame.command == frames.BYE:
            self._encoder, self._flow = frames.Encoder(), Flow(time.monotonic())
            self._bandwidth, self._log_wanted = None, False
        elif frame.command != frames.PING:
            self._inbox.append(frame)
            self._inbox_bytes += frame.size
        while self._inbox_bytes >= _BUFFER and not self._ended:
            self._changed.notify_all()
            was_woken = self._changed.wait(2)
            if self._silence:  # the link is not to blame while this end does not read
                self._silence.heard_at = time.monotonic()
            elif not was_woken:
                self._urgent.append(Frame(frames.ACK, _BUSY))
            self.lulls += 1
        return None

    def _write(self) -> None:
        while True:
            with self._changed:
                self._writing = False
                self._changed.notify_all()
                while not self._link_gone and not (data := self._next_bytes()):
                    self._changed.wait()
                if self._link_gone:
                    return
                self._writing = True
                self._changed.notify_all()
            (self.bond.write if self.bond else self._emit)(data)
            if self._bandwidth:
                time.sleep(len(data) / self._bandwidth)

    def _emit(self, data: bytes) -> None:
        with self._one_writer:
            self.bytes_up += len(data)
            self._stream.write(data)

    def _next_bytes(self) -> bytes:
        batch = list(self._urgent)
        self._urgent.clear()
        flow, now = self._flow, time.monotonic()
        budget = self._bandwidth / 4 if self._bandwidth else 1 << 20
        while self._outbox and not self._held and (flow.room > 0 or self.bond) and budget > 0:
            frame = self._outbox.popleft()
            self._outbox_bytes -= frame.size
            budget -= frame.size
            if frame.command != frames.BYE and flow.on_send(frame.size, now):
                frame = frame._replace(options=frame.options | frames.ACK_WANTED)
            if frame.command == frames.DATA:
                frame = frame._replace(options=frame.options | frames.MORE * bool(self._outbox))
                self.lulls += not frame.options & frames.MORE
            batch.append(frame)
        return b"".join(frame.to_bytes() for frame in batch)
