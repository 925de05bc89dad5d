"""Reading part of a far file, once and in order, however often the link is cut.

What has been printed cannot be taken back. So if the file changes under it, the read fails.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace

from rvce.client.remote.session import Session
from rvce.core.errors import FileError, ProtocolError
from rvce.core.messages.browsing import Closed, Opened, Place, Progress, ReadFile, Span
from rvce.core.text import printable
from rvce.core.wire import compression, frames
from rvce.core.wire.channel import Channel

_CODECS = ("zstd", "zlib")  # those whose output can be decoded as far as it has come


class Reading:
    """One read. `write` gets each piece, and the number of bytes that are yet to come."""

    def __init__(self, session: Session, span: Span, write: Callable[[bytes, int], None]) -> None:
        self._session, self._span, self._write = session, span, write
        self._opened, self._size, self._digest = Opened(), 0, hashlib.sha256()

    def read(self, place: Place) -> Opened:
        """Says where the span lay."""
        self._session.converse(lambda channel: self._converse(channel, place))
        return self._opened

    def _converse(self, channel: Channel, place: Place) -> None:
        self._session.expect(channel, [place.job])
        channel.send(self._request(place))
        frame = channel.receive_frame()
        if frame.command == Opened.CODE:
            self._opened = frame.parse(Opened)
            frame = self._receive_data(channel)
        if frame.parse(Closed).digest != self._digest.digest():
            raise FileError(
                f"{printable(place.path)} changed while it was being read, so what was printed is "
                "incomplete, or mixes two versions. Try again."
            )

    def _request(self, place: Place) -> ReadFile:
        codecs = tuple(codec for codec in _CODECS if codec in compression.available())
        if not self._size:
            return ReadFile(place, self._span, codecs)
        # The end of a growing file has moved, but the span starts where it did.
        span = replace(self._span, start=self._opened.start, last=False)
        held = Progress(self._size, self._digest.digest(), self._opened.stamp)
        return ReadFile(place, span, codecs, held)

    def _receive_data(self, channel: Channel) -> frames.Frame:
        """Returns the frame that follows it."""
        try:
            decompress = compression.decompressor(self._opened.codec, b"", self._take)
            while (frame := channel.receive_frame()).command == frames.DATA:
                decompress(frame.payload)
        except ValueError as error:
            raise ProtocolError(f"the other end sent damaged data: {error}") from None
        return frame

    def _take(self, data: bytes) -> None:
        left = self._opened.end - self._opened.start - self._size - len(data)
        if left < 0:
            raise ProtocolError("the other end sent more data than it said")
        self._write(data, left)
        self._size += len(data)
        self._digest.update(data)
        self._session.progressed()
