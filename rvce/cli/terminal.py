"""Output for people: tables on stdout, and on stderr notices and progress."""

from __future__ import annotations

import contextlib
import json
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from rvce.client.observer import STREAM, Display, note_output, say, start_line
from rvce.core.model.status import JobStatus, State
from rvce.core.text import duration_text, printable, size_text

if TYPE_CHECKING:
    from rich.progress import Progress

    from rvce.cli.keyboard import Keyboard
    from rvce.cli.local_paths import PathWriter

_VERBS = {"send": "sending", "fetch": "fetching"}
_BAR_AFTER = 0.3  # seconds; a quicker transfer is not worth a bar, or rich's import
_LINE_EVERY = 5.0


class Terminal(Display):
    """The commands' observer. With `as_json`, the job's output goes to stderr."""

    def __init__(self, as_json: bool = False, label: str = "") -> None:
        self.label = label  # what goes before an id
        self._stdout = sys.stderr if as_json else sys.stdout
        self.may_skip_output = self._stdout.isatty()
        self._screens = [stream for stream in (self._stdout, sys.stderr) if stream.isatty()]
        self.shows_local_paths = bool(self._screens)
        self._places: tuple[tuple[str, ...], Path] | None = None
        self._paths: PathWriter | None = None
        self.keyboard: Keyboard | None = None  # while a job has this terminal
        self.when_running: Callable[[], None] | None = None  # called once
        self._running = True
        self._bar: Progress | None = None
        self._transfer: tuple[str, int, float] | None = None  # direction, first count and time
        self._line_at = 0.0
        self._shown: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_transfer()
        self.on_output_end()
        self._places = self._paths = None

    def on_notice(self, text: str) -> None:
        self._end_transfer()
        self.on_output_end()
        say(text)

    def on_warning(self, text: str) -> None:
        self.on_notice(f"warning: {text}")

    def on_output(self, stream: str, data: bytes) -> None:
        self._end_transfer()
        target = self._stdout if stream == "stdout" else sys.stderr
        is_screen = target in self._screens
        if is_screen and self._places and not self._paths and b"/" in data:
            from rvce.cli.local_paths import PathWriter

            self._paths = PathWriter(*self._places, self._write)
        if is_screen and self._paths:
            is_echo = bool(self.keyboard and self.keyboard.was_used())
            self._paths.write(target, data, is_echo)
        else:
            self._write(target, data)

    def _write(self, target: TextIO, data: bytes) -> None:
        keyboard = self.keyboard if self._running and target is self._stdout else None
        try:
            with keyboard.verbatim(data) if keyboard else contextlib.nullcontext():
                target.buffer.write(data)
                target.buffer.flush()
        except OSError as error:
            error.filename = STREAM
            raise
        note_output(target, data)

    def on_places(self, far: tuple[str, ...], folder: Path) -> None:
        if self._places != (far, folder):
            self.on_output_end()
            self._places, self._paths = (far, folder), None

    def on_running(self, running: bool) -> None:
        self._running = running
        if running and (action := self.when_running):
            self.when_running = None
            action()

    def on_output_end(self) -> None:
        if self._paths:
            self._paths.settle()

    def on_status(self, status: JobStatus) -> None:
        if self.keyboard and status.state is State.RUNNING:
            return  # the screen is the job's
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
            rate = (done - self._transfer[1]) / (now - self._transfer[2])
            say(progress_text(direction, done, total, rate))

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


def on_host(label: str, host: str, text: str) -> str:
    """The far end writes ids bare, so what it says of a job with a label must name the host."""
    return f"on {host}, {text}" if label else text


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


def progress_text(direction: str, done: int, total: int, rate: float) -> str:
    """A transfer's progress in one line. While nothing moves, there is no time to foretell."""
    text = f"{_VERBS[direction]} {size_text(done)} of {size_text(total)}"
    if rate < 1:
        return text
    return f"{text}, {size_text(rate)}/s, {duration_text((total - done) / rate)} left"
