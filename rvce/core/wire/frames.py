"""The codec: messages in, bytes out, and back. It does no I/O.

A frame is a command (2 bytes), options (1), security (1), a length (1-4) and a payload. A message's
payload is a line of JSON and then its blob, sent through one deflate stream for the whole
conversation, so that each message is compressed against those before it.
"""

from __future__ import annotations

import struct
import zlib
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from rvce.core import limits
from rvce.core.errors import FormatError, LimitError, ProtocolError
from rvce.core.storage import records

_HEAD = struct.Struct(">HBB")

# Commands below 0x0100 carry plain bytes; the rest are messages.
PING, ACK, BYE, PACE, DATA = range(5)
DEFLATED, ACK_WANTED = 1, 2

# Seeds the deflate stream with the words of an ordinary run.
_VOCABULARY = (
    b'{"kind":"failed","message":"","env":{"params":{"setup":"","build":"make ","steps":[{"script"'
    b'"resources":{"cpus":"ranks":"memory":"time":"optional":true,"compress":false,"reason":"'
    b'"queue":"default","priority":0,"project":"","user":"","host":"","attempt":1,"submitted":'
    b'"started":"ended":"exit_code":0,"state":"queued","state":"running","state":"success"'
    b'{"log":"","offset":{"job":{"id":"{"done":true}\n{"codec":"zstd","new":{"refs":[0],"size":'
    b'},"old":{"refs":[0],"size":{"base":"==","target":"==","length":"description":"job.desc",'
    b'"fetch":[{"source":"out"}]},"place":{"dir":"","feeder":"","pairing":"","token":"","held":"'
    b'==","collected":["spec":{"name":"","backend":"builtin","run":"mkdir -p out && '
)


class Message(Protocol):
    """A dataclass. The high byte of `CODE` is its area, which picks the agent's handlers."""

    CODE: ClassVar[int]


M = TypeVar("M", bound=Message)


class Frame(NamedTuple):
    command: int
    payload: bytes = b""
    options: int = 0

    @property
    def size(self) -> int:
        return len(self.header) + len(self.payload)

    @property
    def header(self) -> bytes:
        """The length goes seven bits to a byte, low bits first; a high bit says more follow."""
        header, length = bytearray(_HEAD.pack(self.command, self.options, 0)), len(self.payload)
        while length > 0x7F:
            header.append(length & 0x7F | 0x80)
            length >>= 7
        return bytes([*header, length])

    def to_bytes(self) -> bytes:
        return self.header + self.payload

    def parse(self, *expected: type[M]) -> M:
        """The message in this decoded frame, which must be of one of the expected types."""
        for cls in expected:
            if self.command == cls.CODE:
                fields, _, blob = self.payload.partition(b"\n")
                try:
                    return records.loads(cls, fields or b"{}", blob)
                except FormatError as error:
                    raise ProtocolError(f"the other end sent a bad message: {error}") from None
        raise ProtocolError(f"the other end sent message {self.command:#06x} out of turn")


def payload_bounds(data: bytes | bytearray) -> tuple[int, int] | None:
    """Where the first frame's payload starts and ends, once its header has all come."""
    if len(data) >= _HEAD.size and (data[3] or data[2] > DEFLATED | ACK_WANTED):
        raise ProtocolError("the other end sent something that is not an rvce frame")
    length = 0
    for count, byte in enumerate(data[_HEAD.size : _HEAD.size + 4]):
        length |= (byte & 0x7F) << 7 * count
        if length > limits.FRAME_BYTES or (count == 3 and byte > 0x7F):
            raise ProtocolError("the other end sent an oversized frame")
        if byte <= 0x7F:
            start = _HEAD.size + count + 1
            return start, start + length
    return None


class Encoder:
    def __init__(self) -> None:
        self._deflate = zlib.compressobj(6, wbits=-15, zdict=_VOCABULARY)

    def frame(self, message: Message) -> Frame:
        payload = b"%s\n%s" % (records.dumps(message), getattr(message, "blob", b""))
        if payload == b"{}\n":
            return Frame(message.CODE)
        if len(payload) > limits.FRAME_BYTES * 0.99:  # deflate may add a little
            raise LimitError(f"a message is over the limit of {limits.FRAME_BYTES >> 20} MiB")
        packed = self._deflate.compress(payload) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
        return Frame(message.CODE, packed[: -len(_FLUSH_MARK)], DEFLATED)


class Decoder:
    """Feed it bytes in any pieces, and take frames. A BYE starts a fresh deflate stream."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._inflate = zlib.decompressobj(-15, zdict=_VOCABULARY)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> Frame | None:
        """The next whole frame, if there is one."""
        bounds = payload_bounds(self._buffer)
        if bounds is None or len(self._buffer) < bounds[1]:
            return None
        start, end = bounds
        command, options, _ = _HEAD.unpack_from(self._buffer)
        payload = bytes(memoryview(self._buffer)[start:end])
        del self._buffer[:end]
        if options & DEFLATED:
            payload = self._unpack(payload)
        if command == BYE:
            self._inflate = zlib.decompressobj(-15, zdict=_VOCABULARY)
        return Frame(command, payload, options)

    def _unpack(self, packed: bytes) -> bytes:
        try:
            payload = self._inflate.decompress(packed + _FLUSH_MARK, limits.FRAME_BYTES + 1)
        except zlib.error as error:
            raise ProtocolError(f"the other end sent a damaged frame: {error}") from None
        if len(payload) > limits.FRAME_BYTES or self._inflate.eof:
            raise ProtocolError("the other end sent a frame that unpacks past its limit")
        return payload


_FLUSH_MARK = b"\0\0\xff\xff"  # ends every flush, so it need not travel
