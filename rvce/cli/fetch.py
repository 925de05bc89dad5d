"""`rvce fetch`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from rvce.cli.common import FileOption, HostOption, JsonOption, RetryOption, patience
from rvce.cli.outcomes import Reporter, in_time, print_section
from rvce.client.folder import from_project, project_folder, subfolder
from rvce.client.records.names import Names
from rvce.client.records.plan import Choices
from rvce.client.run.plan import RunOptions
from rvce.core.errors import UsageError
from rvce.core.text import plural, printable, size_text

if TYPE_CHECKING:
    from rvce.client.run.preview import Preview


def register(app: typer.Typer) -> None:
    app.command()(fetch)


def fetch(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID|PATH",
            help="A job, by default this folder's last; and paths or globs in the workspace, by "
            "default the job's results. Write ./12 for a path that looks like an id.",
            show_default=False,
        ),
    ] = None,
    archive: Annotated[
        bool, typer.Option("--archive", help="Also bring the logs, description and trace.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Bring files as the job makes them, until it ends.")
    ] = False,
    max_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Leave files above this size, such as 100M; or `none`."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave what matches by its name at the far end."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would come, and bring nothing.")
    ] = False,
    retry_for: RetryOption = None,
    file: FileOption = None,
    host: HostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring back a job's results, or any path in the workspace. It works during a run too."""
    paths = list(words or [])
    with Reporter(as_json) as report:
        folder = project_folder(file, host)
        choices = Choices(follow, _size(max_size), tuple(map(_anchored, exclude or ())))
        if dry_run and (follow or archive):
            raise UsageError(
                "--dry-run lists results as they are, so not with --follow or --archive"
            )
        project = report.project(folder, RunOptions(retry_for=patience(retry_for)))
        names = Names(project.folder, file, host)
        is_job = paths and names.is_job_with_files(paths[0])
        (target,) = names.targets([paths.pop(0)] if is_job else [])
        paths = [from_project(path, pattern=True) for path in paths]
        if dry_run:
            preview = project.preview_fetch(target, paths, file, choices)
            report.extras = {"plan": dataclasses.asdict(preview)}
            return None if as_json else _print(preview)
        for each in project.fetch(target, paths, archive, file, choices):
            report.carry_on(each)
    return None


def _anchored(pattern: str) -> str:
    """A pattern with no `/` within it matches at any depth, wherever it was typed."""
    if "/" not in pattern.rstrip("/") or not subfolder():
        return pattern
    return from_project(pattern.rstrip("/"), pattern=True) + "/" * pattern.endswith("/")


def _size(text: str | None) -> int | None:
    if text is None:
        return None
    if text.lower() == "none":
        return 0
    from rvce.desc import values

    try:
        return values.size(text)
    except ValueError as error:
        raise UsageError(f"--max-size: {error}") from None


def _print(preview: Preview) -> None:
    for verb, files in (("fetch", preview.fetch), ("leave", preview.left)):
        if files or verb == "fetch":
            largest = sorted(files.items(), key=lambda file: -file[1])
            title = f"{verb} {plural(len(files), 'file')}, {size_text(sum(files.values()))}"
            print_section(title, [f"{printable(name)}  ({size_text(n)})" for name, n in largest])
    if preview.here:
        print(f"already here: {plural(len(preview.here), 'file')}")
    if preview.missing:
        print_section("not to be had", list(map(printable, preview.missing)))
    print(
        f"At most {size_text(preview.link_bytes)} would cross the link{in_time(preview.seconds)}."
    )
