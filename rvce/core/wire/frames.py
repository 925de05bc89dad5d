"""The codec: messages in, bytes out, and back. It does no I/O.

A frame is a command (2 bytes), options (1), security (1), a length (4) and a payload. A message's
payload is a line of JSON and then its blob, sent through one deflate stream for the whole
conversation, so that each message is compressed against those before it.
"""

from __future__ import annotations

import struct
import zlib
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from rvce.core import limits, records
from rvce.core.errors import FormatError, LimitError, ProtocolError

HEADER = struct.Struct(">HBBI")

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
        return HEADER.size + len(self.payload)

    def to_bytes(self) -> bytes:
        return HEADER.pack(self.command, self.options, 0, len(self.payload)) + self.payload

    def parse(self, *expected: type[M]) -> M:
        """The message in this decoded frame, which must be of one of the expected types."""
        for cls in expected:
            if self.command == cls.CODE:
                fields, _, blob = self.payload.partition(b"\n")
                try:
                    return records.loads(cls, fields, blob)
                except FormatError as error:
                    raise ProtocolError(f"the other end sent a bad message: {error}") from None
        raise ProtocolError(f"the other end sent message {self.command:#06x} out of turn")


class Encoder:
    def __init__(self) -> None:
        self._deflate = zlib.compressobj(6, wbits=-15, zdict=_VOCABULARY)

    def frame(self, message: Message) -> Frame:
        payload = b"%s\n%s" % (records.dumps(message), getattr(message, "blob", b""))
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
        if len(self._buffer) < HEADER.size:
            return None
        command, options, security, length = HEADER.unpack_from(self._buffer)
        if security or options > DEFLATED | ACK_WANTED:
            raise ProtocolError("the other end sent something that is not an rvce frame")
        if length > limits.FRAME_BYTES:
            raise ProtocolError(f"the other end sent an oversized frame ({length:,} bytes)")
        end = HEADER.size + length
        if len(self._buffer) < end:
            return None
        payload = bytes(memoryview(self._buffer)[HEADER.size : end])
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
