"""Finding each pattern's matches, in the job's output or in a report file. The last is its value.

A thread reads the logs and a `Matcher` matches, so no pattern can hold up the runner. One that is
too slow is from then on spared long lines, and if that does not help it is given up.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping

from rvce.core.log import suppressed
from rvce.core.model.spec import Metric
from rvce.core.storage import durable
from rvce_server.runner.metrics.history import History
from rvce_server.runner.metrics.reports import Matches, Report, read_end
from rvce_server.store.job import Job
from rvce_server.store.output import LogReader, LogWriter
from rvce_server.store.state import Task
from rvce_server.system import login
from rvce_server.system.matcher import Matcher, TooSlowError, plain

_READ_EVERY = 0.1  # which is how exact a point's time is
_REPORTS_EVERY = 0.5
_CHUNK = 1 << 16  # also the longest line
_SHORT_LINE = 1000
_LONGEST_VALUE = 200
_SECONDS, _SECONDS_A_BYTE = 2.0, 1e-6  # for one pattern on one chunk or report
_TO_CATCH_UP, _TO_CATCH_UP_IF_STOPPED = 60.0, 2.0


class Metrics:
    """The metrics of one attempt, whose `logs` may grow in number. The runner takes `warnings`."""

    def __init__(self, job: Job, task: Task, env: Mapping[str, str], logs: list[LogWriter]) -> None:
        metrics = job.spec.metrics
        self.values: dict[str, str] = {}
        self.warnings: list[str] = []
        self._folder, self._logs = env["PWD"], logs
        self._by_file: dict[str | None, list[Metric]] = {}
        self._globs: dict[str, str] = {}  # in which no variable's value is a pattern
        literal = {name: glob.escape(value) for name, value in env.items()}
        for metric in metrics:
            file = metric.file and login.expand(metric.file, env)
            self._globs[file or ""] = login.expand(metric.file or "", literal)
            self._by_file.setdefault(file, []).append(metric)
        self._matcher, self._history = Matcher(_matches), History(logs[0].folder / "metrics")
        for attempt in reversed(range(task.first_attempt, task.attempt)) if task.restart else ():
            if self._history.carry_on(job.attempt_folder(task, attempt) / "metrics"):
                break
        self._began = time.monotonic()
        self._strikes = dict.fromkeys(metrics, 0)
        self._readers: dict[LogWriter, LogReader] = {}
        self._offsets: dict[LogWriter, int] = {}
        self._unfinished: dict[object, bytes] = {}  # the last line of each speaker
        self._stamps = {file: self._reports(file) for file in self._by_file if file}
        self._read: dict[tuple[str, str], Report] = {
            (file, path): Report.left_at(path)
            for file in self._stamps
            for path in self._stamps[file]
        }
        self._wide: set[str] = set()  # the reports that were found to be UTF-16
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Call before the supervisor ends what the job has left."""
        self._over.set()
        while self._thread.is_alive():
            self._matcher.interrupt()
            self._thread.join(0.05)
        self._matcher.close()

    def finish(self, ending: str) -> None:
        """Read what is left. `ending` is the kind of the attempt's outcome."""
        self.stop()
        ended_itself = ending in ("success", "failed")
        give_up = time.monotonic() + (_TO_CATCH_UP if ended_itself else _TO_CATCH_UP_IF_STOPPED)
        try:
            for _ in self._read_logs():
                if time.monotonic() > give_up:
                    self._skip_ahead()
            for rest in (*self._unfinished.values(), *(log.unkept for log in self._logs)):
                self._take(self._match(None, rest), self._clock())
            self._read_reports(last=True, unchanged_too=ending == "success")
        except OSError as error:
            self.warnings.append(f"its metrics may not be the last: {durable.file_error(error)}")
        finally:
            self._matcher.close()
        try:
            self._history.close(self.values, self._clock())
        except OSError as error:
            self.warnings.append(f"its metrics' history is incomplete: {durable.file_error(error)}")

    def _follow(self) -> None:
        reports_due = 0.0
        while not self._over.wait(_READ_EVERY):
            with suppressed("reading metrics", OSError):  # it is tried again
                for _ in self._read_logs():
                    if self._over.is_set():
                        return
                    self._history.save_if_due()
                if (now := self._clock()) >= reports_due:
                    self._read_reports()
                    reports_due = now + max(_REPORTS_EVERY, min(now / 120, 10))
            self._history.save_if_due()

    def _clock(self) -> float:
        return time.monotonic() - self._began

    def _read_logs(self) -> Iterator[None]:
        """Yields after each chunk."""
        for log in list(self._logs) if None in self._by_file else ():
            reader, end = self._readers.setdefault(log, LogReader(log.folder)), log.size
            seconds = self._clock()
            while (start := self._offsets.get(log, 0)) < end:
                unfinished, lines, at = dict(self._unfinished), [], start
                for piece in reader.read(start, _CHUNK):
                    speaker, at = (log, piece.step, piece.stream), at + len(piece.data)
                    data = unfinished.get(speaker, b"") + piece.data
                    whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                    unfinished[speaker] = data[whole:][-_CHUNK:]
                    lines.append(data[:whole])
                self._take(self._match(None, b"".join(lines)), seconds)
                self._offsets[log] = at if at > start else end
                self._unfinished = {speaker: rest for speaker, rest in unfinished.items() if rest}
                yield

    def _skip_ahead(self) -> None:
        for log in self._logs:
            if self._offsets.get(log, 0) < log.size - _CHUNK:
                self._offsets[log], self._unfinished = log.size - _CHUNK, {}
                self.warnings.append(
                    "its metrics may not be the last: matching fell too far behind"
                )

    def _read_reports(self, *, last: bool = False, unchanged_too: bool = False) -> None:
        """A report that this attempt has not touched is most likely an earlier job's."""
        for file, before in self._stamps.items():
            now, named = self._reports(file), os.path.join(self._folder, file)
            for path in sorted(now, key=now.__getitem__):
                if now[path] != before.get(path) or (unchanged_too and path == named):
                    self._read_report(file, path, last)
            self._stamps[file] = now

    def _read_report(self, file: str, path: str, last: bool) -> None:
        report, seconds = self._read.setdefault((file, path), Report()), self._clock()
        start, data = read_end(path)
        if not start and data[:2] in (b"\xff\xfe", b"\xfe\xff") and file not in self._wide:
            self._wide.add(file)
            self.warnings.append(f"no metric can match in `{file}`, which is UTF-16; write UTF-8")
        found, own = self._match(file, data), report.own_lines(start, data, last)
        points = report.news(found if own == data else self._match(file, own))
        self._take(found, seconds, points)

    def _take(self, found: Matches, seconds: float, points: Matches | None = None) -> None:
        """Of what was `found`, only the `points` are new, if those are given."""
        self.values = self.values | {name: values[-1] for name, values in found.items()}
        for name, values in (found if points is None else points).items():
            self._history.add(name, values, seconds)

    def _reports(self, file: str) -> dict[str, tuple[int, int]]:
        """When each was written, and its size. A name that exists as it stands is no glob."""
        named, found = os.path.join(self._folder, file), {}
        pattern = os.path.join(glob.escape(self._folder), self._globs[file])
        for path in [named] if os.path.exists(named) else glob.glob(pattern, recursive=True):
            with contextlib.suppress(OSError):
                if os.path.isfile(path):
                    found[path] = ((info := os.stat(path)).st_mtime_ns, info.st_size)
        return found

    def _match(self, file: str | None, data: bytes) -> Matches:
        """All or nothing, so that data which is read again is not counted twice."""
        found = {}
        for metric in self._by_file.get(file, ()) if data else ():
            while (strikes := self._strikes[metric]) < 2:
                try:
                    seconds = _SECONDS + _SECONDS_A_BYTE * len(data)
                    values = self._matcher.call(seconds, metric.regex, data, bool(strikes))
                except TooSlowError:
                    if self._over.is_set() and threading.current_thread() is self._thread:
                        raise InterruptedError from None
                    self._strike(metric)
                    continue
                if values:
                    found[metric.name] = values
                break
        return found

    def _strike(self, metric: Metric) -> None:
        self._strikes[metric] += 1
        outcome = f"lines of over {_SHORT_LINE:,} characters are passed over"
        if self._strikes[metric] > 1:
            outcome = "it is given up"
            self.values = (
                self.values | {metric.name: ""} if metric.name in self.values else self.values
            )
        self.warnings.append(
            f"the pattern of metric `{metric.name}` takes too long to match, so {outcome}. "
            "One that starts with plain text or `^` is quick"
        )


def _matches(regex: str, data: bytes, only_short_lines: bool) -> list[str]:
    text = plain(data, regex).decode(errors="replace").removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if only_short_lines:
        text = "\n".join(line for line in text.split("\n") if len(line) <= _SHORT_LINE)
    pattern = re.compile(regex, re.MULTILINE)
    group = min(1, pattern.groups)
    values = (found[group] for found in pattern.finditer(text))
    return [value.strip()[:_LONGEST_VALUE] for value in values if value is not None]
