"""The codec: messages in, bytes out, and back. It does no I/O.

A frame is a command (2 bytes), options (1), security (1), a length (1-4) and a payload. A message's
payload is a line of JSON and then its blob, sent through one deflate stream for the whole
conversation, so that each message is compressed against those before it.
"""

from __future__ import annotations

import dataclasses
import struct
import zlib
from typing import NamedTuple, TypeVar

from rvce.core import limits
from rvce.core.errors import FormatError, LimitError, ProtocolError
from rvce.core.messages import following, run, sync
from rvce.core.model import spec, status
from rvce.core.storage import records
from rvce.core.storage.records import Message

_HEAD = struct.Struct(">HBB")

# Commands below 0x0100 carry plain bytes; the rest are messages.
PING, ACK, BYE, PACE, DATA, LOG, NOTICE, BOND, REFUSE = range(9)
DEFLATED, ACK_WANTED, MORE = 1, 2, 4
_FLUSH_MARK = b"\0\0\xff\xff"  # ends every flush, so it need not travel

# How the JSON of a value begins, by the start of its field's annotation.
_OPENINGS = {"str": '""', "bytes": '"=="', "tuple": '["', "dict": '{"', "int": "0", "float": "1"}


def _seed() -> bytes:
    """The JSON keys of a run's messages, which prime the deflate stream.

    Both ends must get the same bytes, so only annotations as written are read, and only in modules
    of the agent's base. Deflate reaches the end of the seed most cheaply, so the commonest go last.
    """
    words = [f'"state":"{state.value}"' for state in status.State]
    for module in (spec, status, following, sync, run):
        for cls in vars(module).values():
            if dataclasses.is_dataclass(cls) and cls.__module__ == module.__name__:
                words.append("{" + ",".join(map(_sample, dataclasses.fields(cls))) + "}\n")
    return "".join(words).encode()


def _sample(field: dataclasses.Field[object]) -> str:
    kind = str(field.type).partition("[")[0].partition(" ")[0]
    if kind == "bool":  # a field at its default does not travel
        return f'"{field.name}":{"false" if field.default is True else "true"}'
    return f'"{field.name}":' + _OPENINGS.get(kind, '{"')


SEED = _seed()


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
    if len(data) >= _HEAD.size and (data[3] or data[2] >= 2 * MORE):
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
        self._deflate = zlib.compressobj(6, wbits=-15, zdict=SEED)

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
        self._inflate = zlib.decompressobj(-15, zdict=SEED)

    def fork(self) -> Decoder:
        """A decoder for frames that come by another way, and go on with the same deflate stream."""
        other = Decoder()
        other._inflate = self._inflate
        return other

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
            self._inflate = zlib.decompressobj(-15, zdict=SEED)
        return Frame(command, payload, options)

    def _unpack(self, packed: bytes) -> bytes:
        try:
            payload = self._inflate.decompress(packed + _FLUSH_MARK, limits.FRAME_BYTES + 1)
        except zlib.error as error:
            raise ProtocolError(f"the other end sent a damaged frame: {error}") from None
        if len(payload) > limits.FRAME_BYTES or self._inflate.eof:
            raise ProtocolError("the other end sent a frame that unpacks past its limit")
        return payload
