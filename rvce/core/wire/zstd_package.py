"""zstd through the `zstandard` package, with the same face as `libzstd.py`.

An agent's Python runs without its site packages, so only the near end has a use for this.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_OUTPUT = 256 << 10


def library() -> Any:
    """Raises ImportError unless the package is installed."""
    return importlib.import_module("zstandard")


class Compressor:
    def __init__(self, level: int, logs: tuple[int, int, int], prefix: bytes) -> None:
        zstd, (window, hashes, chain) = library(), logs
        parameters = zstd.ZstdCompressionParameters(
            compression_level=level, window_log=window, hash_log=hashes, chain_log=chain
        )
        engine = zstd.ZstdCompressor(dict_data=_dictionary(prefix), compression_params=parameters)
        self._stream = engine.compressobj()
        self._ends = (zstd.COMPRESSOBJ_FLUSH_BLOCK, zstd.COMPRESSOBJ_FLUSH_FINISH)

    def __call__(self, data: bytes, last: bool) -> bytes:
        return bytes(self._stream.compress(data) + self._stream.flush(self._ends[last]))


class Decompressor:
    def __init__(self, window_log: int, prefix: bytes, sink: Callable[[bytes], None]) -> None:
        engine = library().ZstdDecompressor(_dictionary(prefix), max_window_size=1 << window_log)
        self._stream = engine.stream_writer(SimpleNamespace(write=sink), write_size=_OUTPUT)

    def __call__(self, data: bytes) -> None:
        try:
            self._stream.write(data)
        except library().ZstdError as error:
            raise ValueError(str(error)) from None


def _dictionary(prefix: bytes) -> Any:
    zstd = library()
    return zstd.ZstdCompressionDict(prefix, zstd.DICT_TYPE_RAWCONTENT) if prefix else None
