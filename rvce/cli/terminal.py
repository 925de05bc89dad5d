"""Output for people: tables on stdout, and on stderr notices and progress."""

from __future__ import annotations

import json
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from rvce.client.observer import STREAM, Observer, note_output, say, start_line
from rvce.core.model.status import JobStatus
from rvce.core.text import duration_text, printable, size_text

if TYPE_CHECKING:
    from rich.progress import Progress

_VERBS = {"send": "sending", "fetch": "fetching"}
_BAR_AFTER = 0.3  # seconds; a quicker transfer is not worth a bar, or rich's import
_LINE_EVERY = 5.0


class Terminal(Observer):
    """The commands' observer. With `as_json`, the job's output goes to stderr."""

    def __init__(self, as_json: bool = False, label: str = "") -> None:
        self.label = label  # what goes before an id
        self._stdout = sys.stderr if as_json else sys.stdout
        self.may_skip_output = self._stdout.isatty()
        self._bar: Progress | None = None
        self._transfer: tuple[str, int, float] | None = None  # direction, first count and time
        self._line_at = 0.0
        self._shown: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_transfer()

    def on_notice(self, text: str) -> None:
        self._end_transfer()
        say(text)

    def on_warning(self, text: str) -> None:
        self.on_notice(f"warning: {text}")

    def on_output(self, stream: str, data: bytes) -> None:
        self._end_transfer()
        target = self._stdout if stream == "stdout" else sys.stderr
        try:
            target.buffer.write(data)
            target.buffer.flush()
        except OSError as error:
            error.filename = STREAM
            raise
        note_output(target, data)

    def on_status(self, status: JobStatus) -> None:
        line = labelled(status, self.label).summary()
        if self._shown.get(status.id) != line:
            self._shown[status.id] = line
            self.on_notice(line)

    def on_transfer(self, direction: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done >= total:
            self._end_transfer()
        elif self._transfer is None or self._transfer[0] != direction:
            self._end_transfer()
            self._transfer, self._line_at = (direction, done, now), now
        elif sys.stderr.isatty():
            if now - self._transfer[2] > _BAR_AFTER:
                self._draw_bar(direction, done, total)
        elif now - self._line_at > _LINE_EVERY:
            self._line_at = now
            rate = max(1.0, (done - self._transfer[1]) / (now - self._transfer[2]))
            say(
                f"{_VERBS[direction]} {size_text(done)} of {size_text(total)}, "
                f"{size_text(rate)}/s, {duration_text((total - done) / rate)} left"
            )

    def _draw_bar(self, direction: str, done: int, total: int) -> None:
        if self._bar is None:
            from rich import console, progress

            start_line()

            self._bar = progress.Progress(
                _VERBS[direction],
                progress.BarColumn(),
                progress.DownloadColumn(binary_units=True),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task("", total=total, completed=done)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], total=total, completed=done)

    def _end_transfer(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._transfer = None


def labelled(job: JobStatus, label: str) -> JobStatus:
    """With `label`, such as `big:`, before each id."""
    if not label:
        return job
    steps = tuple(replace(step, id=label + step.id) for step in job.steps)
    build = job.build and replace(job.build, id=label + job.build.id)
    tasks = tuple(labelled(task, label) for task in job.tasks)
    return replace(job, id=label + job.id, steps=steps, build=build, tasks=tasks)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2), flush=True)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None and "" show as `-`, and a column that has nothing else is left out."""
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    columns = [
        [title, *(row[place] or "-" for row in cells)]
        for place, title in enumerate(titles)
        if not cells or any(row[place] for row in cells)
    ]
    for column in columns[:-1]:
        width = max(map(_width, column))
        column[:] = [cell + " " * (width - _width(cell)) for cell in column]
    print("\n".join("  ".join(line) for line in zip(*columns, strict=True)), flush=True)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
