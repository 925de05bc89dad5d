"""Choosing, by trial, the form in which each block of one file is smallest. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from rvce.core.sync.chunks import MARGIN
from rvce.core.sync.transforms import arrays, tables
from rvce.core.sync.transforms.arrays import HISTORY, Layout, Read
from rvce.core.sync.transforms.blocks import Block
from rvce.core.wire import compression

_SHORTEST = 2048
_SEARCH_EVERY = 2 << 20  # bytes, or sooner if the data changes its ways
# Links, in bytes a second, that each of these can keep busy.
_LZMA_RATE, _TABLE_RATE = 150e3, 1e6
_TEXT = bytes(range(32, 127)) + b"\t\r\n"


class Encoder:
    """`read_old` reads the file's base, if it has one."""

    def __init__(self, codecs: tuple[str, ...], read_old: Read | None) -> None:
        self._codecs, self._read_old = codecs, read_old
        self._layout: Layout | None = None  # its phase is as from the start of the file
        self._searched_at, self._expected = 0, 0.0

    def best(
        self, data: bytes, history: bytes, start: int, shifts: Sequence[int], rate: float
    ) -> Block:
        """The base may have these bytes at any of `shifts` further on, the likeliest first."""
        first, old = 0, b""
        if self._read_old and shifts and "zstd" in self._codecs:
            first = max(0, start + shifts[0] - MARGIN)
            old = self._read_old(first, len(data) + 2 * MARGIN)
        ratio = compression.ratio(self._codecs, data, old)
        shaped = self.transformed(data, history, start, shifts, rate) if ratio > 0.05 else None
        if shaped and len(shaped.packed) < 0.8 * ratio * len(data):
            return shaped
        codec, level = compression.choose(self._codecs, ratio, rate, bulk=not old)
        old = old if codec == "zstd" else b""
        packed = compression.compressor(codec, level, len(data), old)(data, True)
        if shaped and len(shaped.packed) < len(packed):
            return shaped
        return Block(codec, len(data), packed, first, len(old))

    def transformed(
        self, data: bytes, history: bytes, start: int, shifts: Sequence[int], rate: float
    ) -> Block | None:
        with_lzma = "lzma" in self._codecs and rate < _LZMA_RATE
        if len(data) < _SHORTEST:
            return None
        if len(data.translate(None, _TEXT)) < len(data) // 20:
            packed = tables.encode(data, with_lzma) if rate < _TABLE_RATE else None
            return Block("table", len(data), packed) if packed else None
        layout = self._layout_of(data, history[-HISTORY:], start, shifts)
        first, old = arrays.old_for(self._read_old, start, len(data), layout)
        packed = arrays.encode(data, history[-HISTORY:], old, layout, with_lzma)
        return Block("array", len(data), packed, first, len(old))

    def _layout_of(self, data: bytes, history: bytes, start: int, shifts: Sequence[int]) -> Layout:
        search, found = arrays.Search(data, history, start, self._read_old), []
        if self._layout:
            found.append(_moved(self._layout, -start))
            is_fresh = start - self._searched_at < _SEARCH_EVERY
            if is_fresh and (cost := search.cost(found[0])) < self._expected + 0.03:
                self._expected = min(self._expected, cost + 0.03)
                return found[0]
        layout = min([*found, search.best(shifts if self._read_old else ())], key=search.cost)
        self._layout, self._expected = _moved(layout, start), search.cost(layout)
        self._searched_at = start
        return layout


def _moved(layout: Layout, by: int) -> Layout:
    return layout._replace(phase=(layout.phase + by) % layout.width)
