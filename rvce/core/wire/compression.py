"""Streaming compression for file content, behind one face.

zstd comes from the `zstandard` package or else the system's library, and alone can compress against
a prefix of old bytes. lzma packs much new data tighter, and zlib is always there. Levels are on
zstd's scale. The codec `edits` is zstd over what `edits.py` leaves of a delta.
A decompressor hands its output to a sink in bounded pieces, so the sink can stop a bomb.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import zlib
from collections.abc import Callable
from typing import Any

from rvce.core.wire.edits import Patcher

_Compress = Callable[[bytes, bool], bytes]  # some data, and whether it is the last
Decompress = Callable[[bytes], object]  # raises ValueError on bad data
Sink = Callable[[bytes], None]

_WINDOW_LOG = 23
_PIECE = 256 << 10
# Levels, strongest first, and the input that each gets through in a second on a modest core.
_SPEEDS = ((19, 2.5e6), (12, 20e6), (7, 60e6), (3, 200e6))


@functools.cache
def available() -> tuple[str, ...]:
    """The codecs that this machine has, best first."""
    found = ["zstd", "edits"] if _zstd() else []
    with contextlib.suppress(ImportError):
        importlib.import_module("_lzma")
        found.append("lzma")
    return (*found, "zlib")


def ratio(codecs: tuple[str, ...], data: bytes, prefix: bytes) -> float:
    """About what share of `data` is left after compression, from a quick trial."""
    step = max(8192, len(data) // 16)
    sample = data if prefix else b"".join(data[n : n + 8192] for n in range(0, len(data), step))
    trial = compressor("zstd" if "zstd" in codecs else "zlib", 3, len(sample), prefix)
    return len(trial(sample, True)) / max(1, len(sample))


def choose(codecs: tuple[str, ...], ratio: float, rate: float, bulk: bool) -> tuple[str, int]:
    """The codec and strongest level that keep a link of `rate` busy. `bulk` data has no prefix."""
    if ratio > 0.98:
        return "none", 0
    level = level_for(ratio, rate)
    # On source trees lzma is about 3% smaller than zstd at its strongest, and no slower.
    if level > 12 and "lzma" in codecs and (bulk or "zstd" not in codecs):
        return "lzma", level
    return ("zstd" if "zstd" in codecs else "zlib"), level


def level_for(ratio: float, rate: float) -> int:
    """Bytes count as well as seconds, so a link that is half busy is accepted."""
    return next((level for level, speed in _SPEEDS if speed * ratio >= rate / 2), 1)


def compressor(codec: str, level: int, size: int, prefix: bytes = b"") -> _Compress:
    """Except under lzma, all that a call is given can be decoded from what it returns."""
    if codec == "zstd":
        return _zstd_compressor(level, size, prefix)
    if codec == "lzma":
        import lzma

        xz = lzma.LZMACompressor(lzma.FORMAT_RAW, filters=_lzma_filters())
        return lambda data, last: xz.compress(data) + (xz.flush() if last else b"")
    if codec == "zlib":
        deflate = zlib.compressobj(min(level, 9), wbits=-15)
        return lambda data, last: deflate.compress(data) + deflate.flush(zlib.Z_SYNC_FLUSH)
    return lambda data, last: data


def decompressor(codec: str, prefix: bytes, sink: Sink) -> Decompress:
    if codec == "none":
        return sink
    if codec not in available():
        raise ValueError(f"no {codec!r} codec here")
    if codec == "zstd":
        return _zstd_decompressor(prefix, sink)
    if codec == "edits":
        return Patcher(prefix, sink, _zstd_decompressor)
    if codec == "lzma":
        import lzma

        xz = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_lzma_filters())
        return functools.partial(_pump, xz, lzma.LZMAError, sink)
    return functools.partial(_pump, zlib.decompressobj(-15), zlib.error, sink)


def _pump(engine: Any, failure: type[Exception], sink: Sink, data: bytes) -> None:
    try:
        while not engine.eof and (piece := engine.decompress(data, _PIECE)):
            sink(piece)
            data = getattr(engine, "unconsumed_tail", b"")
    except failure as error:
        raise ValueError(str(error)) from None


def _lzma_filters() -> list[dict[str, int]]:
    import lzma

    # `pb` and `lc` suit text, which has no alignment.
    return [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 4 << 20, "pb": 0, "lc": 4}]


@functools.cache
def _zstd() -> Any:
    """The module through which this machine has zstd, or None."""
    for name in ("zstd_package", "libzstd"):
        with contextlib.suppress(ImportError, OSError):
            module = importlib.import_module(f"rvce.core.wire.{name}")
            module.library()
            return module
    return None


def _zstd_compressor(level: int, size: int, prefix: bytes) -> _Compress:
    # Tables are sized to the data: a low level's own are too small to index a prefix, and a high
    # level's are slow to clear for a small edit.
    window = min(max((size + len(prefix)).bit_length(), 10), _WINDOW_LOG)
    hashes = min(window, 22 if level > 3 else 20 if prefix else 17)
    chain = min(window + 1, _WINDOW_LOG) if level > 12 else hashes
    compress: _Compress = _zstd().Compressor(level, (window, hashes, chain), prefix)
    return compress


def _zstd_decompressor(prefix: bytes, sink: Sink) -> Decompress:
    decompress: Decompress = _zstd().Decompressor(_WINDOW_LOG, prefix, sink)
    return decompress
