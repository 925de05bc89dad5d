"""The `rvce` command: gathers the commands, and turns errors into messages and exit codes."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from typing import Annotated

import typer

import rvce
from rvce.cli.terminal import say
from rvce.core import durable
from rvce.core.errors import RvceError

# Each module's `register` adds its commands. Only the one that is asked for is imported.
_COMMANDS = {
    "describe": ("init", "check"),
    "cycle": ("run", "resume", "sync", "fetch", "watch"),
    "jobs": ("status", "logs", "wait", "cancel"),
    "control": ("job",),
    "steps": ("alloc", "exec"),
    "trace": ("trace",),
    "queues": ("queue", "hosts", "server"),
    "records": ("report", "audit"),
    "ui": ("ui", "token"),
    "link": ("disconnect",),
}


def build_app(command: str | None = None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    wanted = [module for module, names in _COMMANDS.items() if command in names]
    for module in wanted or _COMMANDS:
        importlib.import_module(f"rvce.cli.{module}").register(app)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rvce {rvce.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Send, build, queue, run and fetch a job over a slow or unreliable link.

    Start with `rvce init`, then `rvce run`. After any interruption, `rvce resume` carries on.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="rvce")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(141)
    except (RvceError, OSError) as error:
        failure = durable.file_error(error) if isinstance(error, OSError) else error
        say(str(failure))
        sys.exit(failure.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares a last collection, which would only delay the exit
