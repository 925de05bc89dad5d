"""`rvce alloc` and `rvce exec`."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from rvce.cli.common import FileOption, HostOption, KeepsDashes, Where, with_options
from rvce.cli.keyboard import Keyboard, terminal_size, terminal_variables
from rvce.cli.piped_input import PipedInput
from rvce.cli.terminal import Terminal, labelled, print_json
from rvce.client.folder import in_subfolder, subfolder
from rvce.client.observer import say
from rvce.client.records.names import JobName, Target
from rvce.client.remote.exec import Execution
from rvce.client.remote.jobs import JobClient
from rvce.core.errors import LinkError, UsageError
from rvce.core.model.spec import Command
from rvce.core.model.status import JobStatus
from rvce.core.text import some

Cpus = Annotated[int | None, typer.Option(min=1, metavar="N", help="CPUs for each rank.")]
Ranks = Annotated[int | None, typer.Option(min=1, metavar="N", help="Ranks, for $RVCE_LAUNCH.")]
Memory = Annotated[str | None, typer.Option(metavar="SIZE", help="A memory limit, such as 2G.")]
Time = Annotated[str | None, typer.Option(metavar="DURATION", help="A time limit, such as 30m.")]
Name = Annotated[str, typer.Option("--name", metavar="NAME", help="Its name in `rvce status`.")]


def register(app: typer.Typer) -> None:
    app.command()(with_options(alloc))
    app.command("exec", cls=KeepsDashes)(execute)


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
    from rvce.client.python import supply

    asked: dict[str, object] = {
        "cpus": cpus,
        "ranks": ranks,
        "nodes": nodes,
        "gpus": gpus,
        "queue": queue,
    }
    asked |= {"name": name, **_limits(memory, time)}
    (target,) = where.names.targets([])
    spec = loading.to_allocate(where.file, target.remote.host, **asked)
    with where.session(target) as session:
        client = JobClient(session)
        submit = functools.partial(supply.call, session, spec=spec)
        id = client.allocate(spec, bool(target.label), submit)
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

    One word is shell text; several are a command and its arguments. Inside a job, the ID is that
    job's.
    """
    if "RVCE_RUNNER" in os.environ and not (file or host):
        own = Path(os.environ["RVCE_RUNNER"]).with_name("bin") / "rvce"
        os.execv(own, ["rvce", "exec", *context.meta["typed"]])
    name_of_job, argv = _id_and_command(words or [], context.meta.get("words"), tty)
    where = Where(file, host)
    (target,) = where.names.targets([name_of_job] if name_of_job else [], changing=True)
    id = next(iter(target.ids), None)
    if subfolder():
        name = name or (argv[0].split() or [""])[0].rpartition("/")[2]
        argv = (in_subfolder(subfolder(), argv[0] if len(argv) == 1 else shlex.join(argv)),)
    command = Command(
        *(argv, name, cpus, ranks),
        **_limits(memory, time),
        tty=terminal_size() if tty else None,
        has_input=tty or not os.isatty(0),
        env=terminal_variables() if tty else {},
    )
    if not id:
        _say_if_behind(where, target)
    with where.session(target) as session:
        session.converse(lambda _: None)  # a login may prompt, before the input is taken
        assert isinstance(session.observer, Terminal)
        ending = _attend(Execution(session, command, id), command, session.observer)
    if ending.exit_code is None:
        say(labelled(ending, target.label).summary() if id else f"{ending.state}: {ending.reason}")
    raise typer.Exit(ending.exit_status())


def _say_if_behind(where: Where, target: Target) -> None:
    from rvce.client.run.unsent import unsent

    if paths := unsent(where.folder, where.file, target.remote):
        say(f"the workspace is behind this folder, in {some(paths)}. `rvce sync` updates it.")
    elif paths is None:
        say("the workspace is behind this folder, which has sent it nothing. `rvce sync` does.")


def _limits(memory: str | None, time: str | None) -> dict[str, Any]:
    given = {key: text for key, text in (("memory", memory), ("time", time)) if text is not None}
    if not given:
        return {}
    from rvce.desc.job import read_option

    return {key: read_option(f"--{key}", key, text) for key, text in given.items()}


def _id_and_command(
    before: list[str], argv: list[str] | None, tty: bool
) -> tuple[str | None, tuple[str, ...]]:
    """The words are those before and after `--`, which may be left out."""
    if argv is None:
        named = int(bool(before and JobName.read(before[0])))
        before, argv = before[:named], before[named:]
    if len(before) > 1 or not all(map(JobName.read, before)) or not (argv or tty):
        raise UsageError("write it as `rvce exec [ID] -- COMMAND`, or give --tty for a shell")
    return before[0] if before else None, tuple(argv) or ("sh", "-c", 'exec "${SHELL:-sh}"')


def _attend(execution: Execution, command: Command, terminal: Terminal) -> JobStatus:
    with contextlib.ExitStack() as stack:
        pipe = None
        if command.tty and os.isatty(0):
            terminal.keyboard = stack.enter_context(Keyboard(execution.input))
        elif command.has_input:
            piped = PipedInput(execution.input, execution.interrupt, to_terminal=bool(command.tty))
            pipe = stack.enter_context(piped)
        try:
            return execution.run()
        except KeyboardInterrupt:
            stack.close()
            terminal.on_notice("stopping the command; Ctrl-C again leaves it running")
            execution.cancel()
            raise
        except LinkError:
            if not (pipe and pipe.error):
                raise
            execution.cancel()
            raise pipe.error from None
