"""`rvce ls` and `rvce cat`."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import sys
from dataclasses import replace
from typing import Annotated

import typer

from rvce.cli.common import Where, with_options
from rvce.cli.terminal import print_json
from rvce.client import views
from rvce.client.browse import places
from rvce.client.browse.listing import Listed, list_folder
from rvce.client.browse.reading import Reading
from rvce.client.observer import STREAM, Observer, note_output, say
from rvce.core.errors import UsageError
from rvce.core.messages import browsing
from rvce.core.messages.browsing import Span
from rvce.core.text import printable, size_text

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID] PATH",
        help="A job or a task, by default this folder's last job; and a path in its folder, or "
        "one that starts with / or '~'. Write ./12 for a path that looks like an id.",
        show_default=False,
    ),
]
Workspace = Annotated[
    bool, typer.Option("--workspace", help="Look in the workspace, not in the last job's folder.")
]

_ROW = "{:>11}  {:>8}  {:<9}  {}"  # fixed, so that each page can be printed as it comes
_RANGE = re.compile(r"([0-9]{1,18})?-([0-9]{1,18})?")


def register(app: typer.Typer) -> None:
    app.command()(with_options(ls))
    app.command()(with_options(cat))


def ls(where: Where, words: Words = None, workspace: Workspace = False) -> None:
    """List a far folder, with sizes, folders' totals and what is already here."""
    chosen, table = places.choose(where.names, words or [], workspace), _Table()
    found: list[Listed] = []
    show = found.extend if where.as_json else table.show
    with where.session(chosen.target) as session:
        snapshot = places.or_workspace(
            chosen, session, lambda place: list_folder(session, where.folder, place, show)
        )
    if where.as_json:
        print_json([views.listed(_as_typed(each, chosen)) for each in found])
    else:
        table.close()
    if snapshot and chosen.by_default:
        job = chosen.target.label + snapshot
        say(f"that is in the snapshot of job {job}; --workspace lists the workspace")


def _as_typed(listed: Listed, chosen: places.Chosen) -> Listed:
    """With its path as `cat` takes it in this folder."""
    return replace(listed, path=posixpath.normpath(posixpath.join(chosen.typed, listed.entry.name)))


def cat(
    where: Where,
    words: Words = None,
    head: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only the first N lines.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only the last N lines.")
    ] = None,
    offsets: Annotated[
        str | None,
        typer.Option(
            "--bytes",
            metavar="A-B",
            help="Only bytes A to B, both included, counting from 0. A- is from A on, and -N is "
            "the last N.",
        ),
    ] = None,
    workspace: Workspace = False,
) -> None:
    """Print a far file, or part of one. Only that part crosses the link."""
    span, chosen = _span(head, tail, offsets), places.choose(where.names, words or [], workspace)
    if not (path := chosen.typed):
        hint = f" For a file called {words[0]}, write ./{words[0]}" if words else ""
        raise UsageError(f"name the file to print: rvce cat [ID] PATH.{hint}")
    kept = bytearray()
    with where.session(chosen.target) as session:
        write = (lambda data, _: kept.extend(data)) if where.as_json else _Output(session.observer)
        opened = places.or_workspace(chosen, session, Reading(session, span, write).read)
    if opened.is_later and not chosen.by_default:
        say(f"warning: {path} was written after job {chosen.target.label}{chosen.place.job} ended")
    if span.start and opened.start == opened.end:
        say(f"warning: {path} has only {opened.end:,} bytes")
    if where.as_json:
        print_json(views.file_part(path, opened.start, bytes(kept)))


def _span(head: int | None, tail: int | None, offsets: str | None) -> Span:
    if [head, tail, offsets].count(None) < 2:
        raise UsageError("choose one of --head, --tail and --bytes")
    if offsets is None:
        return Span(lines=head) if tail is None else Span(lines=tail, last=True)
    texts = found.groups() if (found := _RANGE.fullmatch(offsets)) else (None, None)
    first, last = (int(text) if text else None for text in texts)
    if first is None and last is not None:
        return Span(size=last, last=True)
    if first is None or (last is not None and last < first):
        raise UsageError(
            f"--bytes: {offsets!r} is not a range. 0-99 is the first 100 bytes, 100- is the rest, "
            "and -100 is the last 100."
        )
    return Span(first, size=None if last is None else last + 1 - first)


class _Output:
    """Writes to stdout. If that is a file, nothing else shows progress, so the observer does."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._done = observer, 0
        out, errors = (os.fstat(stream.fileno()) for stream in (sys.stdout, sys.stderr))
        self._shows_progress = stat.S_ISREG(out.st_mode) and not os.path.samestat(out, errors)

    def __call__(self, data: bytes, left: int) -> None:
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except OSError as error:
            error.filename = STREAM
            raise
        note_output(sys.stdout, data)
        self._done += len(data)
        if self._shows_progress:
            self._observer.on_transfer("fetch", self._done, self._done + left)


class _Table:
    """Prints a listing page by page."""

    def __init__(self) -> None:
        self._rows = 0
        self._has_bounds = False

    def show(self, page: list[Listed]) -> None:
        if page:
            titles = [] if self._rows else [_ROW.format("SIZE", "FILES", "HERE", "NAME")]
            print("\n".join([*titles, *map(_row, page)]), flush=True)
        self._rows += len(page)
        self._has_bounds |= any(each.entry.at_least for each in page)

    def close(self) -> None:
        if not self._rows:
            say("the folder is empty")
        elif self._has_bounds:
            say("a total with + is a lower bound: that folder was too large or unreadable in part")


def _row(listed: Listed) -> str:
    entry, size, files = listed.entry, "-", ""
    name, more = printable(entry.name or listed.path), "+" * entry.at_least
    if entry.type in (browsing.FILE, browsing.FOLDER):
        size = size_text(entry.size) + more
    if entry.type == browsing.FOLDER:
        name, files = f"{name}/", f"{entry.files:,}{more}"
    elif entry.type == browsing.LINK:
        name += f" -> {printable(entry.target)}"
    return _ROW.format(size, files, listed.here or "-", name)
