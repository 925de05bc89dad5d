"""`rvce checkout`, `diff` and `compare`."""

from __future__ import annotations

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rvce.cli.common import Where, with_options
from rvce.cli.job_filters import Ids, Selection
from rvce.cli.terminal import Terminal, print_json, print_table
from rvce.client import views
from rvce.client.history import checkout as checkouts
from rvce.client.history import diff as diffs
from rvce.client.history import submissions
from rvce.client.history.compare import Comparison, Gatherer, Row
from rvce.client.history.submissions import Submission
from rvce.client.observer import say
from rvce.core.model.filter import Filter
from rvce.core.secrets import mask_text, mask_values
from rvce.core.sync import manifest
from rvce.core.text import duration_text, plural, printable, size_text

_ID = "A job or a task, or the folder under results/ that it filled."


def register(app: typer.Typer) -> None:
    for command in (checkout, diff, compare):
        app.command()(with_options(command))


def checkout(
    where: Where,
    id: Annotated[str, typer.Argument(metavar="ID", help=_ID)],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write the files and the description that a job was submitted with. It needs no link."""
    job, failure = _submission(where, id), None
    try:
        checkouts.write(job, folder)
    except checkouts.IncompleteError as error:
        failure = error
    files, size = manifest.tally(job.rows.values())
    if where.as_json:
        missing = failure.missing if failure else ()
        print_json(views.submission(job) | {"files": files - len(missing), "missing": missing})
    if failure:
        raise failure
    commit = f", from git {job.git}" if job.git else ""
    say(f"wrote {job.title} to {folder}: {plural(files, 'file')} ({size_text(size)}){commit}")
    if typed := _typed(job):
        say(f"it was run with {typed}")


def diff(
    where: Where,
    id: Annotated[str, typer.Argument(metavar="ID", help=_ID)],
    other: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="Another; by default the folder as it is now."),
    ] = None,
) -> None:
    """Show how the params, settings and files of two jobs differ. It needs no link."""
    old = _submission(where, id)
    new = _submission(where, other) if other else submissions.of_folder(old, where.file)
    difference = diffs.between(old, new)
    if where.as_json:
        print_json(views.difference(difference))
    elif not (text := difference.text()):
        say(f"{old.title} and {new.title} have the same params, settings and files")
    elif sys.stdout.isatty():
        print(printable(text.replace("\r\n", "\n"), keep="\n\t"), end="", flush=True)
    else:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()


def compare(
    selection: Selection,
    ids: Ids = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="METRIC",
            help="Lowest first, by a metric, param, resource or `time`.",
        ),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Highest, or newest, first.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, in seconds and bytes.")] = False,
) -> None:
    """List jobs or tasks with the params and resources that differ, and then their metrics."""
    selection.refuse_json_beside(as_csv)
    wanted, rows = selection.targets(ids), []
    folder, names = selection.folder, selection.names
    with Terminal(selection.as_json) as terminal:
        if isinstance(wanted, Filter):
            rows += Gatherer(folder, names.targets([])[0], terminal).matching(wanted)
        else:
            for target in submissions.targets_of(folder, names, wanted):
                rows += Gatherer(folder, target, terminal).named()
    table = Comparison.of(rows, sort, reverse)
    if selection.as_json:
        print_json([views.compared(row) for row in table.rows])
    elif as_csv:
        print(table.csv(), end="", flush=True)
    elif not rows:
        say("no job matches")
    else:
        _print(table)


def _submission(where: Where, word: str) -> Submission:
    (target,) = submissions.targets_of(where.folder, where.names, [word])
    job = submissions.of_job(where.folder, target)
    for caveat in job.caveats:
        say(f"warning: {caveat}")
    return job


def _typed(job: Submission) -> str:
    """What the command line added to the description."""
    plan = job.plan
    words = [
        word for pair in mask_values(plan.overrides).items() for word in ("--set", "=".join(pair))
    ]
    words += [Path(plan.script_file).name] * bool(plan.script_file)
    rest = [plan.command] if plan.command else list(plan.spec.script_args)
    place = f", in {plan.spec.subfolder}" if plan.spec.subfolder else ""
    return mask_text(shlex.join(words + ["--"] * bool(rest) + rest)) + place


def _print(table: Comparison) -> None:
    def shown(row: Row) -> list[object]:
        units = {"memory": size_text, "disk": size_text, "time": duration_text}
        resources = dict(row.resources)
        for name, value in row.resources.items():
            if name in units and isinstance(value, int | float):
                resources[name] = units[name](value)
        cells = list(
            table.cells(replace(row, resources=resources, version=(row.version or "none")[:8]))
        )
        cells[-1 - len(table.metrics)] = None if row.seconds is None else duration_text(row.seconds)
        return cells

    own = {*table.metrics, *table.params, *(f"param_{name}" for name in table.params)}
    own -= {*table.resources, "time"} - {*table.metrics}
    titles = [title if title in own else title.upper() for title in table.titles()]
    print_table(titles, map(shown, table.rows))
