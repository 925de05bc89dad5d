"""Planes of like bytes, each packed in the way that suits it. No I/O."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable
from typing import Any

_HEAD = struct.Struct(">BI")
_STORED, _REPEATED, _DEFLATE, _LZMA = range(4)
_SHORTEST = 1000  # a shorter plane would not pay for a code table of its own


def cost(plane: bytes) -> int:
    """About its packed size, quickly."""
    return len(_deflate(plane, zlib.Z_RLE))


def pack(planes: Iterable[bytes], with_lzma: bool) -> bytes:
    packed, waiting = [], b""
    for plane in planes:
        if len(waiting := waiting + plane) >= _SHORTEST:
            packed.append(_pack(waiting, with_lzma))
            waiting = b""
    return b"".join(packed) + (_pack(waiting, with_lzma) if waiting else b"")


def unpack(packed: bytes, most: int) -> bytes:
    """The planes end to end. Raises ValueError if they are damaged, or more than `most` bytes."""
    planes, at = [], 0
    while at < len(packed):
        if at + _HEAD.size > len(packed):
            raise ValueError("a plane is cut short")
        kind, size = _HEAD.unpack_from(packed, at)
        start, at = at + _HEAD.size, at + _HEAD.size + (1 if kind == _REPEATED else size)
        plane = packed[start:at]
        if kind == _REPEATED:
            plane *= min(size, most + 1)
        elif kind != _STORED:
            plane = _expand(kind, plane, most + 1)
        if (most := most - len(plane)) < 0:
            raise ValueError("planes unpack past their size")
        planes.append(plane)
    return b"".join(planes)


def _pack(plane: bytes, with_lzma: bool) -> bytes:
    if plane.count(plane[0]) == len(plane):
        return _HEAD.pack(_REPEATED, len(plane)) + plane[:1]
    # In noise, the short matches that turn up by chance cost more than they save.
    forms = [(_STORED, plane), (_DEFLATE, _deflate(plane, zlib.Z_HUFFMAN_ONLY))]
    if len(forms[1][1]) < 0.97 * len(plane):
        matched = zlib.compress(plane, 1)
        if len(matched) < 0.9 * len(forms[1][1]) or len(forms[1][1]) < 0.3 * len(plane):
            forms.append((_DEFLATE, _deflate(plane, zlib.Z_FILTERED)))
        if with_lzma and (len(matched) < 1.3 * len(forms[1][1])):
            import lzma

            forms.append((_LZMA, lzma.compress(plane, lzma.FORMAT_RAW, filters=_filters())))
    kind, body = min(forms, key=lambda form: len(form[1]))
    return _HEAD.pack(kind, len(body)) + body


def _deflate(plane: bytes, strategy: int) -> bytes:
    deflate = zlib.compressobj(5, zlib.DEFLATED, -15, 8, strategy)
    return deflate.compress(plane) + deflate.flush()


def _expand(kind: int, body: bytes, most: int) -> bytes:
    failure: type[Exception] = zlib.error
    engine: Any = zlib.decompressobj(-15)
    try:
        if kind != _DEFLATE:
            import lzma

            failure = lzma.LZMAError
            engine = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_filters())
        return bytes(engine.decompress(body, most))
    except (failure, ImportError) as error:
        raise ValueError(str(error)) from None


def _filters() -> list[dict[str, int]]:
    import lzma

    return [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 1 << 18, "pb": 0, "lc": 3}]
