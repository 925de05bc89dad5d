"""`rvce run`, `resume`, `sync` and `watch`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Annotated

import typer

from rvce.cli.common import (
    FileArgument,
    HostOption,
    JobOption,
    JsonOption,
    KeepsDashes,
    RetryOption,
    SetOption,
    choice_of,
    patience,
)
from rvce.cli.outcomes import Reporter
from rvce.cli.terminal import Terminal
from rvce.client.folder import DEFAULT_FILE, description_file, project_folder
from rvce.client.observer import say
from rvce.client.project import Project
from rvce.client.records.journal import RunJournal
from rvce.client.records.names import Names
from rvce.client.run.plan import RunOptions
from rvce.core.errors import NotFoundError, UsageError

ForceOption = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Go ahead despite files changed at the far end, an emptied folder, another feeding "
        "folder or an unfinished job.",
    ),
]
WaitOption = Annotated[
    bool, typer.Option("--wait", help="First see through any job that is in the way.")
]
ReplaceOption = Annotated[
    bool,
    typer.Option("--replace", help="Cancel any job that is in the way, and forget its results."),
]


WithinOption = Annotated[
    Path | None,
    typer.Option("--file", "-f", metavar="FILE", help="The description that has the named job."),
]
OnlyOption = Annotated[
    bool, typer.Option("--only", help="Run the named job without those that it comes after.")
]
FromOption = Annotated[
    str, typer.Option("--from", metavar="NAME", help="Start the chain at this named job.")
]


def register(app: typer.Typer) -> None:
    app.command(cls=KeepsDashes, context_settings={"allow_extra_args": True})(run)
    for command in (resume, sync):
        app.command()(command)
    app.command(cls=KeepsDashes)(watch)


def run(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="NAME|FILE", help="A named job, a description, or an sbatch or PBS script."
        ),
    ] = Path(DEFAULT_FILE),
    within: WithinOption = None,
    only: OnlyOption = False,
    start: FromOption = "",
    settings: JobOption = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id once it is submitted, and stop.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be sent, removed and run.")
    ] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Rehearse on this machine, scaled down to its CPUs.")
    ] = False,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Run in a copy of its own, beside any other job.")
    ] = False,
    later: Annotated[
        bool, typer.Option("--later", help="Record the run and its files, and do not connect.")
    ] = False,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Name the job.")] = "",
    tty: Annotated[
        bool,
        typer.Option(
            "--tty", "-t", help="Give the job a terminal. It gets Ctrl-C; Enter ~ . detaches."
        ),
    ] = False,
    stdin: Annotated[
        bool, typer.Option("--stdin", help="Give the job this command's input.")
    ] = False,
    overrides: SetOption = None,
    wait: WaitOption = False,
    replace: ReplaceOption = False,
    force: ForceOption = False,
    retry_for: RetryOption = None,
    host: HostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send, build, queue, run and fetch. Exits with the job's own code.

    Words after -- run in place of the steps, and fetch nothing; after a script they are its
    arguments. Ctrl-C detaches: the job goes on, and `rvce resume` picks it up.
    """
    with Reporter(as_json) as report:
        if context.args:
            raise UsageError(
                "`rvce run` takes one file, or one named job. A command, or a script's arguments, "
                "go after --: `rvce run -- make test`, `rvce run job.sh -- 100`. For another "
                "description's job, write `rvce run -f FILE NAME`"
            )
        console = None
        if tty or stdin:
            from rvce.cli.attending import console_for

            console = console_for(tty)
        options = RunOptions(
            *(local, wait, replace, force, detach, patience(retry_for)),
            snapshot=snapshot,
            later=later,
            name=name,
            console=console,
            only=only,
            start=start,
        )
        report.run(
            file,
            options,
            words=context.meta.get("words"),
            overrides=overrides or (),
            choice=choice_of(host, settings),
            within=within,
            dry_run=dry_run,
        )


def resume(
    job: Annotated[
        str | None,
        typer.Argument(
            metavar="ID", help="Only this job and its chain, even if it was submitted elsewhere."
        ),
    ] = None,
    retry_for: RetryOption = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", metavar="FILE", help="Only this description's runs."),
    ] = None,
    host: Annotated[
        str | None, typer.Option("--host", metavar="HOST", help="Only the runs on this host.")
    ] = None,
    drop: Annotated[
        bool, typer.Option("--drop", help="Instead, forget the newest run that has no job yet.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Carry on this folder's unfinished runs, oldest first, each from where it stopped."""
    with Reporter(as_json) as report:
        project = report.project(project_folder(file), RunOptions(retry_for=patience(retry_for)))
        pending = project.unfinished(job, host, file)
        if drop:
            if job:
                raise UsageError(f"--drop is for a run with no job. Use `rvce cancel {job}`.")
            return _drop(project, pending)
        if not pending and not (
            job and _take_over(report, project, Names(project.folder, file, host), job)
        ):
            say(f"nothing to resume{f' for job {job}' if job else ''}")
        return report.resume(project, pending)


def _drop(project: Project, pending: list[RunJournal]) -> None:
    plan = project.drop(pending)
    doubt = (
        ". If the link was cut just as it was submitted, `rvce status` shows its job, and "
        "`rvce resume ID` takes that over."
    )
    say(f"dropped {plan.title}{doubt * bool(plan.token)}")


def _take_over(report: Reporter, project: Project, names: Names, job: str) -> bool:
    """Follow and fetch a job that has no run here, if there is such a job."""
    try:
        (target,) = names.targets([job])
        run = project.take_over(target)
    except (UsageError, NotFoundError):
        return False
    if run:
        report.carry_on(run)
    return bool(run)


def sync(
    file: FileArgument = Path(DEFAULT_FILE),
    overrides: SetOption = None,
    wait: WaitOption = False,
    replace: ReplaceOption = False,
    force: ForceOption = False,
    retry_for: RetryOption = None,
    host: HostOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring the workspace up to date with this folder, and run nothing."""
    from rvce.client import loading

    with Reporter(as_json) as report:
        description = loading.described(file, overrides or [], choice_of(host))
        options = RunOptions(wait=wait, replace=replace, force=force, retry_for=patience(retry_for))
        report.carry_on(report.project(description.folder, options).sync(description))


def watch(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="NAME|FILE", help="A named job, or a description.")
    ] = Path(DEFAULT_FILE),
    rerun: Annotated[
        bool, typer.Option("--run", help="Also run the job on each change, replacing its last.")
    ] = False,
    overrides: SetOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Apply --force, as in `rvce sync`, to the first sync.")
    ] = False,
    host: HostOption = None,
    within: WithinOption = None,
    only: OnlyOption = False,
    start: FromOption = "",
    settings: JobOption = None,
) -> None:
    """Keep the workspace up to date as you edit, until Ctrl-C.

    It rides out any outage, and holds back while a job needs the old files. With --run, words
    after -- run in place of the steps.
    """
    from rvce.client import loading
    from rvce.client.watch.loop import Watch

    with Terminal() as terminal:
        words = context.meta.get("words")
        file, choice = loading.choose(file, within, choice_of(host, settings), terminal.on_warning)
        if not rerun and (words is not None or choice.job or only or start or settings):
            raise UsageError("to run that on each change, add --run")
        file = description_file(file)  # which a command needs to know its subfolder
        describe = functools.partial(loading.described, file, overrides or [], choice)
        options = RunOptions(force=force, only=only, start=start)
        program = None if words is None else loading.command(words)
        Watch(describe, terminal, options, run=rerun, program=program).keep_current()
