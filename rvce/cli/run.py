"""`rvce run`, `resume`, `sync`, `fetch` and `watch`."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from rvce.cli.common import FileOption, HostOption, JsonOption
from rvce.cli.outcomes import Report, show_dry_run
from rvce.cli.terminal import Terminal, say
from rvce.client import fetching, targets
from rvce.client.folder import DEFAULT_FILE, choose_remote
from rvce.client.run import plan
from rvce.client.run.journal import job_number, unfinished
from rvce.client.run.lifecycle import Run
from rvce.core.errors import UsageError
from rvce.core.messages.run import Rerun

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="The description.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a param. May be repeated."),
]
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
RetryOption = Annotated[
    str | None,
    typer.Option(
        "--retry-for", metavar="DURATION", help="How long to go on reconnecting without progress."
    ),
]


def register(app: typer.Typer) -> None:
    app.command(cls=_KeepsDashes, context_settings={"allow_extra_args": True})(run)
    for command in (resume, sync, fetch, watch):
        app.command()(command)


class _KeepsDashes(typer.core.TyperCommand):
    """Sets aside what follows `--`, which the parser would mix with the file's name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta["words"] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def run(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A description, or an sbatch or PBS script."),
    ] = Path(DEFAULT_FILE),
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id once it is submitted, and stop.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be sent, removed and run.")
    ] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Rehearse on this machine, scaled down to its CPUs.")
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
    with Report(as_json) as report:
        if context.args:
            raise UsageError(
                "`rvce run` takes one file. A command, or a script's arguments, go after --: "
                "`rvce run -- make test`, `rvce run job.sh -- 100`"
            )
        description, intent = targets.to_run(
            file, context.meta.get("words"), overrides or [], host=host, local=local
        )
        for warning in description.warnings:
            report.terminal.on_warning(warning)
        if dry_run:
            from rvce.client.run.dry_run import dry_run as preview

            show_dry_run(preview(description.folder, intent, report.terminal), as_json)
            return report.dismiss()
        if local:
            say(f"rehearsing on this machine, in {intent.remote.dir}")
        intent = plan.guarded(intent, wait, replace, force)
        begun = Run.begin(
            description.folder, intent, report.terminal, _seconds(retry_for), description
        )
        return report.carry_on(begun, detach=detach, wait=wait)


def resume(
    job: Annotated[
        str | None, typer.Argument(metavar="ID", help="Only the run of this job.")
    ] = None,
    retry_for: RetryOption = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", metavar="FILE", help="Only this description's runs."),
    ] = None,
    host: Annotated[
        str | None, typer.Option("--host", metavar="HOST", help="Only the runs on this host.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Carry on this folder's unfinished runs, oldest first, each from where it stopped."""
    folder = _folder(file)
    with Report(as_json) as report:
        pending = [
            journal
            for journal in unfinished(folder)
            if not job or job_number(job) == job_number(journal.job or journal.intent.job)
            if host in (None, journal.intent.remote.host)
            if not file or file.name == journal.intent.spec.description
        ]
        if file and not pending and not file.is_file():
            raise UsageError(f"there is no description {file}")
        if job and not pending and not fetching.is_id(job):
            raise UsageError(f"{job!r} is not a job's id. For a description, use -f FILE.")
        if not pending:
            say(f"nothing to resume{f' for job {job}' if job else ''}")
        for journal in pending:
            if resumed := Run.resumed(folder, journal, report.terminal, _seconds(retry_for)):
                report.carry_on(resumed)
            else:
                what = f"job {journal.job}" if journal.job else "a run"
                say(f"{what} is in the hands of another rvce command")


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
    with Report(as_json) as report:
        description = targets.described(file, overrides or [], host)
        intent = plan.guarded(plan.to_sync(description), wait, replace, force)
        begun = Run.begin(
            description.folder, intent, report.terminal, _seconds(retry_for), description
        )
        report.carry_on(begun, wait=wait)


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
    folder, paths = _folder(file), list(words or [])
    job = paths.pop(0) if paths and fetching.is_id(paths[0]) else ""
    with Report(as_json) as report:
        remote = choose_remote(folder, file, host)
        for intent in fetching.fetches(folder, remote, job, paths, archive=archive, file=file):
            report.carry_on(Run.begin(folder, intent, report.terminal, _seconds(retry_for)))


def watch(
    file: FileArgument = Path(DEFAULT_FILE),
    rerun: Annotated[
        bool, typer.Option("--run", help="Also run the job on each change, replacing its last.")
    ] = False,
    overrides: SetOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Apply --force, as in `rvce sync`, to the first sync.")
    ] = False,
    host: HostOption = None,
) -> None:
    """Keep the workspace up to date as you edit, until Ctrl-C.

    It rides out any outage, and holds back while a job needs the old files.
    """
    from rvce.client.watch.loop import Watch

    with Terminal() as terminal:
        describe = functools.partial(targets.described, file, overrides or [], host)
        Watch(describe, terminal, run=rerun, force=force).keep_current()


def rerun(
    ids: list[str],
    file: Path | None,
    host: str | None,
    as_json: bool,
    *,
    same: bool,
    from_step: str | None,
    failed: bool,
    detach: bool,
    reason: str,
    overrides: list[str],
    force: bool,
) -> None:
    """The body of `rvce job rerun`."""
    folder, how = _folder(file), Rerun(same, from_step, failed, reason)
    with Report(as_json) as report:
        remote = choose_remote(folder, file, host)
        for job in ids:
            intent = fetching.rerun(folder, remote, job, how, targets.params(overrides), file)
            intent = dataclasses.replace(intent, force=force)
            report.carry_on(Run.begin(folder, intent, report.terminal), detach=detach)


def _folder(file: Path | None) -> Path:
    return file.absolute().parent if file else Path.cwd()


def _seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    from rvce.cli import durations

    return 0 if duration == "0" else durations.seconds("--retry-for", duration)
