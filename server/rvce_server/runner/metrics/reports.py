"""Which matches in a report file are new, as it is read again after each change.

A report may be written afresh, or added to; and what is added to may be an earlier job's.
"""

from __future__ import annotations

import contextlib
import os

Matches = dict[str, list[str]]  # each metric's values, in order

_MOST = 16 << 20  # only the end of a longer report is read
_SEAL = 4096


def read_end(path: str, most: int = _MOST) -> tuple[int, bytes]:
    """The last bytes of a file, after their offset. There are none if it cannot be read."""
    with contextlib.suppress(OSError), open(path, "rb") as report:
        return report.seek(max(0, report.seek(0, os.SEEK_END) - most)), report.read(most)
    return 0, b""


class Report:
    """What has been counted of one file.

    All before the `floor` is done with, for as long as the `seal` is still found just below it.
    Above it, matches are new from the first that differs from the last reading's.
    """

    def __init__(self, floor: int = 0, seal: bytes = b"") -> None:
        self._floor, self._seal = floor, seal
        self._reached = self._reaching = (floor, seal)  # the end of the lines that were counted
        self._counted: Matches = {}

    @classmethod
    def left_at(cls, path: str) -> Report:
        """For a file that was there before the attempt."""
        start, seal = read_end(path, _SEAL)
        return cls(start + len(seal), seal)

    def own_lines(self, start: int, data: bytes, last: bool) -> bytes:
        """The part of `data`, read at `start`, in which to look for `news`."""
        if start and self._reached[0] > self._floor:  # too long to be compared from its start
            (self._floor, self._seal), self._counted = self._reached, {}
        below = max(0, self._floor - start)
        was_rewritten = not self._seal.endswith(data[:below][-_SEAL:])
        # A rerun may write the same bytes again, which shows only in that the file is no longer.
        if was_rewritten or below > len(data) or (below == len(data) and not start):
            self._floor, self._seal, below = 0, b"", 0
        # A buffered writer stops in mid-line, but a file of one value may have no newline at all.
        end = len(data) if last else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or len(data)
        self._reaching = (start + end, data[:end][-_SEAL:])
        return data[below:end]

    def news(self, found: Matches) -> Matches:
        """Those that were not in the last reading, of the matches in `own_lines`."""
        self._reached, news = self._reaching, {}
        for name, values in found.items():
            old = self._counted.get(name, [])
            shared = min(len(old), len(values))
            same = next((n for n in range(shared) if old[n] != values[n]), shared)
            if same < len(values):  # else it may be half written again
                news[name], self._counted[name] = values[same:], values
        return news
