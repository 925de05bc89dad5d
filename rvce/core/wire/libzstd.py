"""zstd through the system's library, since the far end has no `zstandard` package."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

_LEVEL, _WINDOW_LOG, _HASH_LOG, _CHAIN_LOG = 100, 101, 102, 103
_WINDOW_LOG_MAX = 100
_FLUSH, _END = 1, 2
_OUTPUT = 256 << 10

_SIGNATURES = {
    "createCCtx": (c_void_p,),
    "createDCtx": (c_void_p,),
    "freeCCtx": (c_size_t, c_void_p),
    "freeDCtx": (c_size_t, c_void_p),
    "CCtx_setParameter": (c_size_t, c_void_p, c_int, c_int),
    "DCtx_setParameter": (c_size_t, c_void_p, c_int, c_int),
    "CCtx_refPrefix": (c_size_t, c_void_p, c_char_p, c_size_t),
    "DCtx_refPrefix": (c_size_t, c_void_p, c_char_p, c_size_t),
    "compressStream2": (c_size_t, c_void_p, c_void_p, c_void_p, c_int),
    "decompressStream": (c_size_t, c_void_p, c_void_p, c_void_p),
    "isError": (c_int, c_size_t),
    "getErrorName": (c_char_p, c_size_t),
}


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("position", c_size_t))


@functools.cache
def library() -> ctypes.CDLL:
    """Raises OSError unless libzstd 1.4 or newer is installed."""
    for name in ("libzstd.so.1", "libzstd.1.dylib", "libzstd.so"):
        try:
            found = ctypes.CDLL(name)
            for function, (result, *arguments) in _SIGNATURES.items():
                getattr(found, f"ZSTD_{function}").restype = result
                getattr(found, f"ZSTD_{function}").argtypes = arguments
        except (OSError, AttributeError):
            continue
        return found
    raise OSError("no libzstd")


def _check(result: int) -> int:
    if library().ZSTD_isError(result):
        raise ValueError(library().ZSTD_getErrorName(result).decode())
    return result


class _Context:
    def __init__(self, kind: str, parameters: dict[int, int], prefix: bytes) -> None:
        self._zstd = library()
        self._free = getattr(self._zstd, f"ZSTD_free{kind}")
        self._handle = getattr(self._zstd, f"ZSTD_create{kind}")()
        self._prefix = prefix  # libzstd keeps only a pointer
        self._space = ctypes.create_string_buffer(_OUTPUT)
        for key, value in parameters.items():
            _check(getattr(self._zstd, f"ZSTD_{kind}_setParameter")(self._handle, key, value))
        _check(getattr(self._zstd, f"ZSTD_{kind}_refPrefix")(self._handle, prefix, len(prefix)))

    def __del__(self) -> None:
        self._free(self._handle)

    def _step(self, function: Callable[..., int], source: _Buffer, *more: int) -> tuple[int, bytes]:
        target = _Buffer(ctypes.addressof(self._space), _OUTPUT, 0)
        left = _check(function(self._handle, byref(target), byref(source), *more))
        return left, ctypes.string_at(self._space, target.position)


def _input(data: bytes) -> _Buffer:
    return _Buffer(ctypes.cast(c_char_p(data), c_void_p), len(data), 0)


class Compressor(_Context):
    def __init__(self, level: int, logs: tuple[int, int, int], prefix: bytes) -> None:
        keys = (_LEVEL, _WINDOW_LOG, _HASH_LOG, _CHAIN_LOG)
        super().__init__("CCtx", dict(zip(keys, (level, *logs))), prefix)

    def __call__(self, data: bytes, last: bool) -> bytes:
        source, pieces, left = _input(data), [], 1
        while left:
            left, piece = self._step(
                self._zstd.ZSTD_compressStream2, source, _END if last else _FLUSH
            )
            pieces.append(piece)
        return b"".join(pieces)


class Decompressor(_Context):
    def __init__(self, window_log: int, prefix: bytes, sink: Callable[[bytes], None]) -> None:
        super().__init__("DCtx", {_WINDOW_LOG_MAX: window_log}, prefix)
        self._sink = sink

    def __call__(self, data: bytes) -> None:
        source, piece = _input(data), b""
        while source.position < source.size or len(piece) == _OUTPUT:
            _, piece = self._step(self._zstd.ZSTD_decompressStream, source)
            self._sink(piece)
