"""`rvce alloc` and `rvce exec`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from rvce.cli.common import (
    FileOption,
    HostOption,
    Where,
    with_options,
)
from rvce.cli.terminal import labelled, print_json
from rvce.client.observer import say
from rvce.client.records.names import JobName
from rvce.client.remote.exec import Execution
from rvce.client.remote.jobs import JobClient
from rvce.core.errors import UsageError
from rvce.core.model.spec import Command
from rvce.core.model.status import JobStatus

Cpus = Annotated[int | None, typer.Option(min=1, metavar="N", help="CPUs for each rank.")]
Ranks = Annotated[int | None, typer.Option(min=1, metavar="N", help="Ranks, for $RVCE_LAUNCH.")]
Memory = Annotated[str | None, typer.Option(metavar="SIZE", help="A memory limit, such as 2G.")]
Time = Annotated[str | None, typer.Option(metavar="DURATION", help="A time limit, such as 30m.")]
Name = Annotated[str, typer.Option("--name", metavar="NAME", help="Its name in `rvce status`.")]


def register(app: typer.Typer) -> None:
    app.command()(with_options(alloc))
    app.command("exec", cls=_KeepsDashes)(execute)


def alloc(
    where: Where,
    cpus: Cpus = None,
    ranks: Ranks = None,
    nodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Nodes.")] = None,
    memory: Memory = None,
    gpus: Annotated[int | None, typer.Option(min=1, metavar="N", help="GPUs a node.")] = None,
    time: Time = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The queue or partition.")
    ] = None,
    name: Name = "alloc",
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Do not wait for them.")] = False,
) -> None:
    """Hold resources for `rvce exec`, and print the job's id. `rvce cancel` gives them back.

    What the options leave out comes from the description, as do its environment and setup.
    """
    from rvce.client import loading

    asked = {"cpus": cpus, "ranks": ranks, "nodes": nodes, "gpus": gpus, "queue": queue}
    spec = loading.to_allocate(where.file, name=name, **asked, **_limits(memory, time))
    (target,) = where.names.targets([])
    with where.session(target) as session:
        client = JobClient(session)
        id = client.allocate(spec, elsewhere=bool(target.label))
        if not where.as_json:
            print(id, flush=True)
        job = client.status([id])[0] if detach else client.wait(id, for_start=True)
    if where.as_json:
        print_json(job.to_json())
    job, id = labelled(job, target.label), target.label + id
    if job.state.final:
        say(job.summary())
        raise typer.Exit(job.exit_status())
    say(f"{job.summary()}. Use it with `rvce exec {id} -- COMMAND`; end it with `rvce cancel {id}`")


class _KeepsDashes(TyperCommand):
    """The parser drops the first `--`, so a second marks where the command begins."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["rvce.words"] = list(args)
        at = args.index("--") if "--" in args else None
        return super().parse_args(ctx, args if at is None else [*args[:at], "--", *args[at:]])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[ID]", "-- COMMAND"]


def execute(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID", help="A running job. What to run follows the --."),
    ] = None,
    tty: Annotated[
        bool, typer.Option("--tty", "-t", help="Give it a terminal; with no command, a shell.")
    ] = False,
    cpus: Cpus = None,
    ranks: Ranks = None,
    memory: Memory = None,
    time: Time = None,
    name: Name = "",
    file: FileOption = None,
    host: HostOption = None,
) -> None:
    """Run a command as a further step of a job, or with no ID unqueued in the workspace.

    Inside a job, the ID is that job's.
    """
    if "RVCE_RUNNER" in os.environ and not (file or host):
        own = Path(os.environ["RVCE_RUNNER"]).with_name("bin") / "rvce"
        os.execv(own, ["rvce", "exec", *context.meta["rvce.words"]])
    name_of_job, argv = _id_and_command(words or [], tty)
    where = Where(file, host)
    (target,) = where.names.targets([name_of_job] if name_of_job else [], changing=True)
    id = next(iter(target.ids), None)
    command = Command(
        *(argv, name, cpus, ranks),
        **_limits(memory, time),
        tty=_terminal_size() if tty else None,
        has_input=tty or not os.isatty(0),
        env={"TERM": os.environ.get("TERM", "xterm")} if tty else {},
    )
    with where.session(target) as session:
        session.converse(lambda _: None)  # a login may prompt, before the input is taken
        ending = _attend(Execution(session, command, id), command)
    if ending.exit_code is None:
        say(labelled(ending, target.label).summary() if id else f"{ending.state}: {ending.reason}")
    raise typer.Exit(ending.exit_status())


def _limits(memory: str | None, time: str | None) -> dict[str, Any]:
    given = {key: text for key, text in (("memory", memory), ("time", time)) if text is not None}
    if not given:
        return {}
    from rvce.desc.job import read_option

    return {key: read_option(f"--{key}", key, text) for key, text in given.items()}


def _id_and_command(words: list[str], tty: bool) -> tuple[str | None, tuple[str, ...]]:
    if "--" in words:
        before, argv = words[: words.index("--")], words[words.index("--") + 1 :]
    else:
        named = int(bool(words and JobName.read(words[0])))
        before, argv = words[:named], words[named:]
    if len(before) > 1 or not all(map(JobName.read, before)) or not (argv or tty):
        raise UsageError("write it as `rvce exec [ID] -- COMMAND`, or give --tty for a shell")
    return before[0] if before else None, tuple(argv) or ("sh", "-c", 'exec "${SHELL:-sh}"')


def _attend(execution: Execution, command: Command) -> JobStatus:
    def pass_input() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                execution.write(data)
        execution.end_input()

    with _raw_terminal(execution) if command.tty else contextlib.nullcontext():
        if command.has_input:
            threading.Thread(target=pass_input, daemon=True).start()
        try:
            return execution.run()
        except KeyboardInterrupt:
            say("stopping the command; Ctrl-C again leaves it running")
            execution.cancel()
            raise


def _terminal_size() -> tuple[int, int]:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:
        return 24, 80
    return rows or 24, columns or 80


@contextlib.contextmanager
def _raw_terminal(execution: Execution) -> Iterator[None]:
    """Keys, Ctrl-C among them, go to the far end as typed."""
    if sys.platform == "win32" or not os.isatty(0):
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: execution.resize(*_terminal_size()))
    try:
        tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
