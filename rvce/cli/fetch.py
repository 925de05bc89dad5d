"""`rvce fetch`."""

from __future__ import annotations

from typing import Annotated

import typer

from rvce.cli.common import FileOption, HostOption, JsonOption, RetryOption, folder_of, patience
from rvce.cli.outcomes import Reporter
from rvce.client.records.names import JobName, Names
from rvce.client.run.plan import RunOptions
from rvce.core.model.ids import is_foreign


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
    retry_for: RetryOption = None,
    file: FileOption = None,
    host: HostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring back a job's results, or any path in the workspace. It works during a run too."""
    paths = list(words or [])
    with Reporter(as_json) as report:
        project = report.project(folder_of(file), RunOptions(retry_for=patience(retry_for)))
        names = Names(project.folder, file, host)
        is_job = paths and names.is_job(paths[0]) and not is_foreign(JobName.parse(paths[0]).id)
        (target,) = names.targets([paths.pop(0)] if is_job else [])
        for each in project.fetch(target, paths, archive, file):
            report.carry_on(each)
