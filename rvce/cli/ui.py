"""`rvce ui` and `rvce token`."""

from __future__ import annotations

import importlib.util
import threading
import time
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from rvce.cli.common import FileOption, HostOption, JsonOption
from rvce.cli.terminal import print_json, print_table
from rvce.client.folder import DEFAULT_FILE, choose_remote, project_folder
from rvce.client.observer import say
from rvce.core.errors import UsageError
from rvce.web import tokens
from rvce.web.tokens import Role

ProjectOption = Annotated[
    Path | None,
    typer.Option("--file", "-f", help="Use this description's folder.", show_default=False),
]


def register(app: typer.Typer) -> None:
    app.command()(ui)
    token = typer.Typer(no_args_is_help=True, help="Create and revoke tokens for the HTTP API.")
    token.command()(create)
    token.command("list")(list_tokens)
    token.command()(revoke)
    app.add_typer(token, name="token")


def ui(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="By default 7823 if it is free. 0 takes any."),
    ] = None,
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Listen on this address.")
    ] = "127.0.0.1",
    names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Also answer to this name."),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboard, signed in.")] = True,
    file: FileOption = None,
    host: HostOption = None,
) -> None:
    """Serve the dashboard and the HTTP API for this folder, until Ctrl-C."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UsageError("`rvce ui` needs FastAPI and uvicorn: pip install fastapi uvicorn")
    from rvce.web.server import Server

    folder = project_folder(file, host).resolve()
    remote = choose_remote(folder, file, host)
    described = file.name if file else DEFAULT_FILE
    server = Server(folder, described, remote, bind, port, names or [], say)
    say(f"the dashboard for {remote.host} is at {server.address(server.keyring.owner)}")
    if not server.is_private:
        say("warning: other machines can reach this, and tokens cross the network unencrypted")
    if browser:
        address = server.address(server.keyring.ticket)
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.serve_forever()


def create(
    role: Annotated[
        Role, typer.Option(help="A viewer reads, a user also runs jobs, an admin also has queues.")
    ] = Role.VIEWER,
    name: Annotated[str | None, typer.Option(help="What the audit log calls it.")] = None,
    file: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new token. It is stored hashed, so it cannot be shown again."""
    token, secret = tokens.create(project_folder(file).resolve(), role, name)
    say(f"created the {role} token {token.name}")
    if as_json:
        print_json(token.to_json() | {"token": secret})
    else:
        print(secret, flush=True)


def list_tokens(file: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Show this folder's tokens."""
    found = tokens.stored(project_folder(file).resolve())
    if as_json:
        return print_json([token.to_json() for token in found])
    rows = (
        (token.name, token.role, time.strftime("%Y-%m-%d %H:%M", time.localtime(token.created)))
        for token in found
    )
    return print_table(("NAME", "ROLE", "CREATED"), rows)


def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its name, or the token itself.")],
    file: ProjectOption = None,
) -> None:
    """End a token at once, in a running `rvce ui` too."""
    say(f"revoked {tokens.revoke(project_folder(file).resolve(), name).name}")
