"""How much of a fetch is left, without its holes, and a warning if that will take long."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from rvce.core.sync.packs import Progress
from rvce.core.text import duration_text, printable, size_text

LONG = 600  # seconds
_WORTH_A_THOUGHT = 256 << 10
_MEASURED_FOR = 3.0


class Forecast:
    """A fetch's progress, less its holes. It calls `on_long` if the rest will take long.

    `known_rate` is the link's, if it has been set or measured. Otherwise the fetch is timed.
    """

    def __init__(
        self,
        progress: Progress,
        known_rate: Callable[[], float | None],
        on_long: Callable[[dict[bytes, int], float], None],
        holes: dict[bytes, int],
    ) -> None:
        self._progress, self._known_rate, self._on_long = progress, known_rate, on_long
        self._holes = holes
        self._sizes: dict[bytes, int] = {}
        self._hollow = self._zeros = self._lacking = 0
        self._first: tuple[float, int] | None = None

    def expect(self, sizes: dict[bytes, int], lacking: int) -> None:
        """These files are wanted, and so many of their bytes are not yet here."""
        holes = {
            p: min(max(0, self._holes[p]), sizes[p]) for p in self._holes.keys() & sizes.keys()
        }
        self._sizes = sizes | {path: sizes[path] - hole for path, hole in holes.items()}
        self._hollow = sum(holes.values()) * lacking // max(1, sum(sizes.values()))
        self._lacking, self._zeros, self._first = lacking, 0, None
        left = lacking - self._hollow
        if left > _WORTH_A_THOUGHT and (rate := self._known_rate()):
            self._judge(left / rate)

    def note_zeros(self, size: int) -> None:
        self._zeros = min(self._zeros + size, self._hollow)

    def progress(self, done: int, total: int) -> None:
        if total == self._lacking:  # else it is the list of files
            total -= self._hollow
            done, now = min(max(0, done - self._zeros), total), time.monotonic()
            began, first = self._first = self._first or (now, done)
            if now > began + _MEASURED_FOR and done > first:
                self._judge((total - done) * (now - began) / (done - first))
        self._progress(done, total)

    def _judge(self, seconds: float) -> None:
        if seconds > LONG and self._sizes:
            sizes, self._sizes = self._sizes, {}
            self._on_long(sizes, seconds)


def long_fetch_text(sizes: dict[bytes, int], seconds: float, id: str, has_entries: bool) -> str:
    largest = sorted(sizes, key=lambda path: -sizes[path])[:3]
    names = ", ".join(f"{printable(os.fsdecode(p))} ({size_text(sizes[p])})" for p in largest)
    limit = sizes[largest[-1] if sizes[largest[-1]] > sizes[largest[0]] / 10 else largest[0]] // 2
    most = f"{limit >> 20}M" if limit >> 20 else f"{max(1, limit >> 10)}K"
    way = f"fetch again with `--max-size {most}` or `--exclude PATTERN`"
    if has_entries:
        way = (
            f"use `rvce fetch{f' {id}' * bool(id)} --max-size {most}` or `--exclude PATTERN`, or "
            f"write `max-size={most}` in [fetch] and `rvce resume`"
        )
    return (
        f"this fetch may take {duration_text(seconds)}; small files come first. The largest: "
        f"{names}. To leave large files there, press Ctrl-C and {way}."
    )
