"""`rvce disconnect`."""

from __future__ import annotations

from typing import Annotated

import typer

from rvce.cli.common import FileOption, HostOption
from rvce.client.folder import choose_remote, project_folder
from rvce.client.observer import say
from rvce.client.records import hosts as used_hosts
from rvce.link import connect


def register(app: typer.Typer) -> None:
    app.command()(disconnect)


def disconnect(
    file: FileOption = None,
    host: HostOption = None,
    everywhere: Annotated[
        bool, typer.Option("--all", help="Close the kept connection to every host.")
    ] = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Also drop it from `rvce status --all-hosts`.")
    ] = False,
) -> None:
    """Close the kept connection. Jobs carry on, and the next command logs in again."""
    chosen = None if everywhere else host or choose_remote(project_folder(file), file).host
    if forget:
        say(f"forgot {', '.join(used_hosts.forget(chosen)) or 'nothing'}")
    hosts = connect.disconnect(chosen)
    say(f"disconnected from {', '.join(hosts)}" if hosts else "no connection was open")
