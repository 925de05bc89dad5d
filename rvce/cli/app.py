"""The tree of commands. Only the module of the one that is asked for is imported."""

from __future__ import annotations

import importlib
import os
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from rvce.cli import plain_values
from rvce.cli.pipes import until_pipe_closes
from rvce.core import VERSION
from rvce.core.errors import UsageError
from rvce.link import log_files

_HELP = ["--help", "-h"]

# The groups of `rvce --help`, in order. Each command is added by the `register` of its module.
_GROUPS = {
    "Every day": {
        "run": "run",
        "status": "status",
        "logs": "status",
        "resume": "run",
        "fetch": "fetch",
    },
    "Describe and send": {"init": "describe", "check": "describe", "sync": "run", "watch": "run"},
    "Control jobs": {"cancel": "control", "wait": "status", "job": "control"},
    "Work at the far end": {
        "ls": "browse",
        "cat": "browse",
        "forward": "forward",
        "exec": "steps",
        "alloc": "steps",
    },
    "Study results": {
        "metrics": "metrics",
        "compare": "history",
        "diff": "history",
        "checkout": "history",
        "trace": "trace",
        "ui": "ui",
    },
    "Look after a host": {
        "hosts": "queues",
        "queue": "queues",
        "server": "queues",
        "report": "reports",
        "audit": "reports",
        "token": "ui",
        "disconnect": "link",
    },
}
_MODULES = {name: module for group in _GROUPS.values() for name, module in group.items()}


def build_app(command: str | None = None) -> typer.Typer:
    app = typer.Typer(
        cls=_Root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": _HELP},
    )
    app.callback()(_root)
    wanted = _MODULES.get(command or "")
    for module in [wanted] if wanted else dict.fromkeys(_MODULES.values()):
        importlib.import_module(f"rvce.cli.{module}").register(app)
    if wanted:  # typer would work out the options of its module's other commands too
        app.registered_commands = [it for it in app.registered_commands if _name(it) == command]
    return app


def _name(command: typer.models.CommandInfo) -> str | None:
    return command.name or getattr(command.callback, "__name__", None)


class _Root(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare_group = not args or isinstance(self.commands.get(args[-1]), TyperGroup)
        if bare_group or not set(args).isdisjoint(_HELP):
            _tidy_help(self)
            self._arrange()
        plain_values.let_pass(self, ctx)
        return super().parse_args(ctx, args)

    def _arrange(self) -> None:
        titles = {name: title for title, group in _GROUPS.items() for name in group}
        for name, command in self.commands.items():
            vars(command)["rich_help_panel"] = titles[name]
        self.commands = {name: self.commands[name] for name in titles if name in self.commands}

    def invoke(self, ctx: Any) -> Any:
        with until_pipe_closes():  # typer would exit with 1, which passes for the job's own code
            return super().invoke(ctx)


def _tidy_help(command: Any) -> None:
    """Typer would show `--detach <bool>` and `<list[str]>`, and keep a docstring's line breaks.

    It would also take `[job]` for rich's markup, and drop it.
    """
    from rich.markup import escape

    paragraphs = (command.help or "").split("\n\n")
    command.help = escape("\n\n".join(" ".join(text.split()) for text in paragraphs))
    for param in command.get_params(typer.Context(command, help_option_names=_HELP)):
        param.help = param.help and escape(param.help)
        if isinstance(param, TyperOption) and param.is_flag:
            param.metavar = ""
        elif isinstance(param, TyperArgument):
            vars(param)["display_type_rich"] = lambda ctx: None
    for subcommand in getattr(command, "commands", {}).values():
        _tidy_help(subcommand)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rvce {VERSION}")
        raise typer.Exit


def _be_verbose(asked: bool) -> None:
    log_files.start(to_stderr=asked, path=None)
    log_files.to_file()


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            callback=_be_verbose,
            is_eager=True,
            help="Print a debug log on stderr. RVCE_LOG=FILE adds it to a file.",
        ),
    ] = False,
) -> None:
    """Send, build, queue, run and fetch a job over a slow or unreliable link.

    Start with `rvce init`, then `rvce run`. After any interruption, `rvce resume` carries on.
    """
    try:
        os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder has been removed; `cd` to one that exists") from None
