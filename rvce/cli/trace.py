"""`rvce trace`."""

from __future__ import annotations

import enum
import os
import shutil
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from rvce.cli.common import FileOption, HostOption, Where
from rvce.client import replays
from rvce.client.folder import from_here, state_folder
from rvce.client.observer import say
from rvce.replay import page, perfetto, text


class Format(enum.StrEnum):
    HTML = "html"
    PERFETTO = "perfetto"
    TEXT = "text"


def register(app: typer.Typer) -> None:
    app.command()(trace)


def trace(
    job: Annotated[
        str,
        typer.Argument(metavar="ID", help="A job, a task, or a .trace file.", show_default=False),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write here, or to stdout for -, and open nothing.",
            show_default=False,
        ),
    ] = None,
    form: Annotated[
        Format,
        typer.Option("--format", help="A page, Chrome trace JSON for Perfetto, or plain text."),
    ] = Format.HTML,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Fetch the trace again, though it is stored here.")
    ] = False,
    file: FileOption = None,
    host: HostOption = None,
) -> None:
    """Replay what a job did: its phases, processes and messages.

    It writes a page and opens it. A trace that came back with the results needs no link.
    """
    if job.endswith(".trace"):
        replay = replays.of_a_file(Path(job))
    else:
        where = Where(file, host)
        (target,) = where.names.targets([job])
        with where.session(target) as session:
            refresh = refresh or bool(target.marks)  # what is stored is of the latest such job
            replay = replays.of_a_job(session, where.folder, target.ids[0], refresh=refresh)
    if form is Format.TEXT:
        document, suffix = text.render(replay, shutil.get_terminal_size().columns), None
    elif form is Format.PERFETTO:
        document, suffix = perfetto.render(replay), ".json"
    else:
        document, suffix = page.render(replay), ".html"
    if output == Path("-") or not (output or suffix):
        print(document, end="", flush=True)
        return
    # Beside the project's own files it would be sent with the next run.
    path = output or state_folder(Path(from_here("."))) / f"trace-{replay.overview.job}{suffix}"
    path.write_text(document, encoding="utf-8")
    say(f"wrote {path}")
    if form is Format.HTML and output is None and _has_browser():
        webbrowser.open(path.absolute().as_uri())


def _has_browser() -> bool:
    """Without a desktop, `webbrowser` would start a text browser, which cannot draw the page."""
    desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return "BROWSER" in os.environ or bool(desktop and sys.stderr.isatty())
