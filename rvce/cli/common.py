"""What the commands share: options, the session, and the one way to print JSON."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperCommand

from rvce.cli.terminal import Terminal, on_host
from rvce.client.folder import project_folder
from rvce.client.records.names import Names, Target
from rvce.client.remote.session import Session
from rvce.core.errors import NotAllowedError, NotFoundError, UsageError
from rvce.desc.model import Choice

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="The description.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a param. May be repeated."),
]
JobOption = Annotated[
    list[str] | None,
    typer.Option("--job", metavar="KEY=VALUE", help="Override a [job] key. May be repeated."),
]
FileOption = Annotated[
    Path | None,
    typer.Option("--file", "-f", metavar="FILE", help="Reach the remote in this description."),
]
HostOption = Annotated[
    str | None,
    typer.Option("--host", metavar="HOST", help="Reach this host.", show_default=False),
]
RetryOption = Annotated[
    str | None,
    typer.Option(
        "--retry-for", metavar="DURATION", help="How long to go on reconnecting without progress."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


@dataclass(frozen=True)
class Where:
    """The options that say which remote to ask, and how to answer."""

    file: FileOption = None
    host: HostOption = None
    as_json: JsonOption = False

    @property
    def folder(self) -> Path:
        return project_folder(self.file, self.host)

    @property
    def names(self) -> Names:
        return Names(self.folder, self.file, self.host)

    def refuse_json_beside(self, as_csv: bool) -> None:
        if as_csv and self.as_json:
            raise UsageError("choose one of --csv and --json")

    def session(self, target: Target | None = None) -> contextlib.AbstractContextManager[Session]:
        """With the target's remote, or else the one that the options or this folder name."""
        return _session(self, target or self.names.targets([])[0])


@contextlib.contextmanager
def _session(where: Where, target: Target) -> Iterator[Session]:
    terminal = Terminal(where.as_json, target.label)
    with terminal, Session(target.remote, terminal, where.folder, target.marks) as session:
        try:
            yield session
        except (NotFoundError, NotAllowedError) as error:
            raise type(error)(on_host(target.label, target.remote.host, str(error))) from None


class KeepsDashes(TyperCommand):
    """A command that sets aside what follows `--`, which the parser would mix with its arguments.

    The context's `meta` has those as `words`, and the whole line as `typed`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)
        if "--" in args:
            args, ctx.meta["words"] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that its first argument's class declares, as that argument."""
    group, *own = inspect.signature(command, eval_str=True).parameters.values()
    hints = get_type_hints(group.annotation, include_extras=True)
    declared = inspect.signature(group.annotation).parameters
    shared = {name: each.replace(annotation=hints[name]) for name, each in declared.items()}

    @functools.wraps(command)
    def grouped(**arguments: Any) -> None:
        command(group.annotation(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    vars(grouped)["__signature__"] = inspect.Signature(parameters)
    grouped.__annotations__ = {each.name: each.annotation for each in parameters}
    return grouped


def choice_of(host: str | None, settings: list[str] | None = None) -> Choice:
    """What `--host` and `--job` say."""
    from rvce.desc import overrides

    return Choice(host=host, given=overrides.parse(settings or ()))


def seconds(option: str, text: str) -> float:
    """A duration, spelt as in a description."""
    from rvce.desc import values

    try:
        return values.duration(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def patience(duration: str | None) -> float | None:
    return None if duration is None else 0 if duration == "0" else seconds("--retry-for", duration)
