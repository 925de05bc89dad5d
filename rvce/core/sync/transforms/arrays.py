"""Arrays of numbers: subtract what predicts each, then split into byte planes. No I/O.

Floats are taken as integers of their width, which is exact and keeps near values near. A whole
array is one big integer, whose lanes are added and subtracted at once.
"""

from __future__ import annotations

import array
import functools
import math
import struct
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rvce.core.sync.transforms import planes

Read = Callable[[int, int], bytes]  # from where, and how much; short at the end
HISTORY = 1 << 16  # the most that a layout looks back
_CODES = {2: "H", 4: "I", 8: "Q"}
_MOST_LAGS, _LONGEST_ROW = 4, 4096
_LAYOUT = struct.Struct(f">BB?{_MOST_LAGS}H")


class Layout(NamedTuple):
    width: int
    phase: int  # where the first whole number starts
    big_endian: bool = False
    lags: tuple[int, ...] = ()  # for each, the number so far back is subtracted
    shift: int | None = None  # so is the old version's, which is this much further on

    @property
    def reach(self) -> int:
        return self.width * sum(self.lags)


def encode(data: bytes, history: bytes, old: bytes, layout: Layout, with_lzma: bool) -> bytes:
    """`history` is what came before `data`. `old` is empty, or starts at `old_start`."""
    lags = (*layout.lags, *[0] * _MOST_LAGS)[:_MOST_LAGS]
    head = _LAYOUT.pack(layout.width, layout.phase, layout.big_endian, *lags)
    return head + planes.pack(_split(data, history, old, layout), with_lzma)


def decode(packed: bytes, size: int, history: bytes, old: bytes) -> bytes:
    if len(packed) < _LAYOUT.size:
        raise ValueError("an array has no layout")
    width, phase, big_endian, *lags = _LAYOUT.unpack_from(packed)
    layout = Layout(width, phase, big_endian, tuple(filter(None, lags)))
    if width not in _CODES or phase >= min(width, size + 1) or layout.reach > HISTORY:
        raise ValueError("an array has an impossible layout")
    flat, count = planes.unpack(packed[_LAYOUT.size :], size), (size - phase) // width
    if len(flat) != size:
        raise ValueError("an array is cut short")
    edges, numbers = flat[count * width :], bytearray(count * width)
    for place in range(width):
        numbers[place::width] = flat[place * count : (place + 1) * count]
    context = _context(history + edges[:phase], layout)
    known, lanes = _Lanes(layout, len(context)), _Lanes(layout, len(context) + len(numbers))
    value = int.from_bytes(numbers, "little")
    if layout.lags or old:
        value = lanes.unfold(value << 8 * len(context)) | known.residue(context, old)
    for lag in layout.lags:
        while lag * width < lanes.size:  # a running sum, in doubling steps
            value, lag = lanes.add(value, value << 8 * width * lag), 2 * lag
    value = lanes.add(value, lanes.read(old))
    return edges[:phase] + lanes.write(value)[len(context) :] + edges[phase:]


def old_for(read: Read | None, start: int, size: int, layout: Layout) -> tuple[int, bytes]:
    """The old bytes that go with `size` new ones at `start`, and where they begin."""
    if not read or layout.shift is None:
        return 0, b""
    first = start + layout.shift + layout.phase - layout.reach
    return first, padded(read, first, size + layout.reach)


def padded(read: Read, start: int, size: int) -> bytes:
    before = min(size, max(0, -start))
    return (bytes(before) + read(max(0, start), size - before)).ljust(size, b"\0")


class Search:
    """Finds a layout for `data`, by trials on samples. It lies at `start` in its file."""

    def __init__(self, data: bytes, history: bytes, start: int, read_old: Read | None) -> None:
        self._all, self._own = history + data, len(history)
        self._origin, self._read_old = start - len(history), read_old

    def best(self, shifts: Sequence[int]) -> Layout:
        layouts = [
            Layout(width, phase, big_endian, lags, shift)
            for width in _CODES
            for phase in range(width)
            for big_endian in (False, True)
            # A lag of six shows up numbers that come in twos and threes.
            for lags, shift in [((1,), None), ((6,), None), *(((), each) for each in shifts)]
        ]
        layouts.sort(key=lambda layout: self.cost(layout, 2048))
        found = [self._refine(layout) for layout in layouts[:2]]
        found += (Layout(width, 0) for width in _CODES)
        return min(found, key=self.cost)

    def cost(self, layout: Layout, size: int = 12288) -> float:
        """The share that is left of a sample."""
        at = self._own + max(0, len(self._all) - self._own - size) * 2 // 3 // 8 * 8
        sample, history = self._all[at : at + size], self._all[max(0, at - layout.reach) : at]
        old = old_for(self._read_old, self._origin + at, len(sample), layout)[1]
        return sum(map(planes.cost, _split(sample, history, old, layout))) / len(sample)

    def _refine(self, layout: Layout) -> Layout:
        lags, best = [1, 2, 3, 4, *self._rows(layout)], layout._replace(lags=())
        cost = functools.cache(self.cost)
        while len(best.lags) < _MOST_LAGS:
            longer = (best._replace(lags=(*best.lags, lag)) for lag in lags)
            better = min((each for each in longer if each.reach <= HISTORY), key=cost, default=best)
            if cost(better) > 0.995 * cost(best):
                break
            best = better
        return min(best, layout, key=cost)

    def _rows(self, layout: Layout) -> list[int]:
        """The likeliest lengths of a row: those at which the numbers nearly repeat."""
        width, start = layout.width, self._own + layout.phase
        end = start + (len(self._all) - start) // width * width
        tail = self._all[max(end % width, end - width * (_LONGEST_ROW + 1024)) : end]
        numbers = array.array(_CODES[width], tail)
        if layout.big_endian != (sys.byteorder == "big"):
            numbers.byteswap()
        values = list(map(float, numbers))
        probe, lags = values[-1024::8], range(5, len(values) - 1024)
        return sorted(lags, key=lambda lag: math.dist(probe, values[-1024 - lag : -lag : 8]))[:2]


def _split(data: bytes, history: bytes, old: bytes, layout: Layout) -> list[bytes]:
    width, phase = layout.width, layout.phase
    end = phase + (len(data) - phase) // width * width
    context = _context(history + data[:phase], layout)
    lanes = _Lanes(layout, len(context) + end - phase)
    value = lanes.residue(context + data[phase:end], old)
    if layout.lags or old:
        value = lanes.fold(value)
    numbers = value.to_bytes(lanes.size, "little")[len(context) :]
    return [*(numbers[place::width] for place in range(width)), data[:phase] + data[end:]]


def _context(history: bytes, layout: Layout) -> bytes:
    return history[max(0, len(history) - layout.reach) :].rjust(layout.reach, b"\0")


class _Lanes:
    """Arithmetic on `size` bytes of numbers, in which no carry leaves its lane."""

    def __init__(self, layout: Layout, size: int) -> None:
        self._layout, self.size, self._bits = layout, size, 8 * layout.width
        one = (1).to_bytes(layout.width, "little")
        self._ones = int.from_bytes(one * (size // layout.width), "little")
        self._top = self._ones << self._bits - 1
        self._rest = self._top - self._ones

    def read(self, data: bytes) -> int:
        return int.from_bytes(self._swap(data[: self.size]), "little")

    def write(self, value: int) -> bytes:
        return self._swap(value.to_bytes(self.size, "little"))

    def residue(self, data: bytes, old: bytes) -> int:
        value = self.subtract(self.read(data), self.read(old)) if old else self.read(data)
        for lag in self._layout.lags:
            value = self.subtract(value, value << self._bits * lag)
        return value

    def add(self, one: int, other: int) -> int:
        return (one & self._rest) + (other & self._rest) ^ (one ^ other) & self._top

    def subtract(self, one: int, other: int) -> int:
        return (one | self._top) - (other & self._rest) ^ (one ^ other) & self._top ^ self._top

    def fold(self, value: int) -> int:
        """Zigzag: the sign goes to the lowest bit, so that small negatives have zeros on top."""
        signs = (value & self._top) >> self._bits - 1
        return (value & self._rest) << 1 ^ (signs << self._bits) - signs

    def unfold(self, value: int) -> int:
        signs = value & self._ones
        return value >> 1 & self._rest ^ (signs << self._bits) - signs

    def _swap(self, data: bytes) -> bytes:
        if not self._layout.big_endian:
            return data
        numbers = array.array(_CODES[self._layout.width], data)
        numbers.byteswap()
        return numbers.tobytes()
