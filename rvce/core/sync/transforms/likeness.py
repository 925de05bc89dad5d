"""For a new file, the most similar one that the receiver holds, to be its base.

Names and sizes only nominate a few: its neighbours in a series, and the nearest in size. Samples of
their content decide.
"""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from rvce.core.sync import manifest
from rvce.core.sync.chunks import MARGIN
from rvce.core.sync.content import PIECE
from rvce.core.sync.manifest import Change
from rvce.core.wire import compression

T = TypeVar("T", int, "list[int]")
ReadFile = Callable[[bytes, int, int], bytes]  # a path, from where, and how much
_NUMBER = re.compile(rb"\d+")
_SAMPLE, _BULKY = 32 << 10, 16 << 10
_REACH = 200


class Likeness:
    """The receiver may lack the `absent` files. The caller takes each out as it is sent."""

    def __init__(
        self, change: Change, absent: set[bytes], codecs: tuple[str, ...], read: ReadFile
    ) -> None:
        self._change, self._absent, self._codecs, self._read = change, absent, codecs, read
        self._rows = {**change.base, **change.puts}
        sizes = {p: manifest.size_of(row) for p, row in self._rows.items() if manifest.is_file(row)}
        self._sizes = {path: size for path, size in sizes.items() if size >= 500}
        self._removed = sorted((sizes[p], p) for p in change.removes if p in self._sizes)
        self._by_size = sorted((size, p) for p, size in sizes.items() if size >= _BULKY // 2)
        self._series: dict[bytes, list[tuple[list[int], bytes]]] = defaultdict(list)
        for _, path in self._by_size:
            self._series[_NUMBER.sub(b"0", path)].append(_place(path))
        for series in self._series.values():
            series.sort()

    def find(self, path: bytes) -> bytes | None:
        size = self._sizes[path]
        at = max(0, size - _SAMPLE) // 2
        others = list(dict.fromkeys(self._nominees(path, size)))
        sample = self._read(path, at, _SAMPLE) if others else b""
        is_text = b"\0" not in sample
        # Small files of one sync are compressed against each other anyway, but not subtracted.
        batched = {other for other in others if size <= PIECE and other in self._change.puts}
        others = [other for other in others if not (is_text and other in batched)]
        if not (others and sample):
            return None
        alone = compression.ratio(self._codecs, sample, b"\0" * 16)
        scores = {}
        for other in others:
            first = max(0, at - 2 * MARGIN)
            region = self._read(other, first, _SAMPLE + 4 * MARGIN)
            gain = 1 - compression.ratio(self._codecs, sample, region) / alone if region else 0
            if gain > 0.5 and other not in batched:
                scores[other] = 1 + gain
            elif not is_text and (gain < 0.2 or other not in batched):
                shifts = {0, self._sizes[other] - size}
                places = (at - first + shift for shift in shifts if abs(shift) < MARGIN)
                scores[other] = max(_nearness(sample, region[max(0, n) :]) for n in places)
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] > 0.06 else None

    def _nominees(self, path: bytes, size: int) -> Iterator[bytes]:
        found = self._around(self._removed, (size, path), 3)
        if size >= _BULKY:
            found += self._around(self._series[_NUMBER.sub(b"0", path)], _place(path), 1)
            found += self._around(self._by_size, (size, path), 2)
        return (other for other in found if size / 2 <= self._sizes[other] <= 2 * size)

    def _around(
        self, ordered: list[tuple[T, bytes]], key: tuple[T, bytes], count: int
    ) -> list[bytes]:
        """So many on each side of `key`, of those that the receiver will have."""
        at, found = bisect.bisect_left(ordered, key), []
        for side in (ordered[max(0, at - _REACH) : at][::-1], ordered[at : at + _REACH]):
            found += [path for _, path in side if path not in self._absent][:count]
        return found


def _place(path: bytes) -> tuple[list[int], bytes]:
    return [int(digits) for digits in _NUMBER.findall(path)], path


def _nearness(sample: bytes, old: bytes) -> float:
    """Numbers that are close share their top bytes: more often, here, than at another place."""
    return _equal_share(sample, old) - _equal_share(sample, old[4104:] + old[:4104])


def _equal_share(sample: bytes, old: bytes) -> float:
    old = old[: len(sample)].ljust(len(sample), b"\xff")
    differences = int.from_bytes(sample, "big") ^ int.from_bytes(old, "big")
    return differences.to_bytes(len(sample), "big").count(0) / len(sample)
