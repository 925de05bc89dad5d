"""`[metrics]`: the last match of each pattern, in the job's output or in a report file."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence

from rvce.core.model.spec import Metric
from rvce_server.system import login

_LONGEST_LINE = 1 << 16
_LONGEST_VALUE = 200
_REPORT_BYTES = 16 << 20  # only the end of a longer report is read


class Metrics:
    def __init__(self, metrics: Sequence[Metric], env: Mapping[str, str]) -> None:
        self.values: dict[str, str] = {}
        self._patterns: dict[str | None, list[tuple[str, re.Pattern[str]]]] = {}
        for metric in metrics:
            path = metric.file and os.path.join(env["PWD"], login.expand(metric.file, env))
            pattern = re.compile(metric.regex, re.MULTILINE)
            self._patterns.setdefault(path, []).append((metric.name, pattern))
        self._unfinished: dict[object, bytes] = {}
        self._stamps = {path: _stamp(path) for path in self._patterns if path}

    def hear(self, source: object, data: bytes) -> None:
        if None in self._patterns:
            data = self._unfinished.get(source, b"") + data
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            self._unfinished[source] = data[end:][-_LONGEST_LINE:]
            self._match(None, data[:end])

    def read_reports(self, *, unchanged_too: bool = False) -> None:
        """A report that this attempt has not touched is most likely an earlier job's."""
        for path, before in self._stamps.items():
            self._stamps[path] = _stamp(path)
            if (unchanged_too or self._stamps[path] != before) and os.path.isfile(path):
                with contextlib.suppress(OSError), open(path, "rb") as report:
                    report.seek(max(0, report.seek(0, os.SEEK_END) - _REPORT_BYTES))
                    self._match(path, report.read())

    def finish(self, succeeded: bool) -> None:
        for rest in self._unfinished.values():
            self._match(None, rest)
        self.read_reports(unchanged_too=succeeded)

    def _match(self, path: str | None, data: bytes) -> None:
        text = data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
        for name, pattern in self._patterns[path]:
            for found in pattern.finditer(text):
                if (value := found[min(1, pattern.groups)]) is not None:
                    self.values[name] = value.strip()[:_LONGEST_VALUE]


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_size, info.st_mtime_ns
