"""The ports that this folder's commands are forwarding, so that the dashboard can link to them.

It is only ever a help, so a write that fails is let pass.
"""

from __future__ import annotations

from pathlib import Path

from rvce.client.folder import host_key
from rvce.core.log import suppressed
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import durable, journal
from rvce.core.storage.process import Process
from rvce.core.storage.records import Record


class Forwarded(Record, kind="forwarded"):
    """One forwarding. It holds for as long as its `process` lives."""

    process: Process
    host: str  # the remote's key
    job: str | None  # None for the login host
    ports: tuple[tuple[int, int], ...]  # here, and there


def add(
    folder: Path, name: str, remote: RemoteSettings, job: str | None, ports: list[tuple[int, int]]
) -> None:
    if (folder / ".rvce").is_dir():  # `rvce forward` may be typed anywhere
        with suppressed("noting forwarded ports", OSError):
            noted = Forwarded(Process.current(), host_key(remote), job, tuple(ports))
            journal.rewrite(durable.private_folder(_place(folder)) / name, noted, flush=False)


def remove(folder: Path, name: str) -> None:
    with suppressed("forgetting forwarded ports", OSError):
        (_place(folder) / name).unlink(missing_ok=True)


def current(folder: Path, remote: RemoteSettings) -> list[Forwarded]:
    """Those of this machine's live commands. What a killed one left is removed."""
    found = []
    for path in sorted(_place(folder).glob("[!.]*")):
        if (noted := journal.first(path, Forwarded)) and noted.process.is_here:
            if noted.process.is_dead():
                remove(folder, path.name)
            elif noted.host == host_key(remote):
                found.append(noted)
    return found


def _place(folder: Path) -> Path:
    return folder / ".rvce" / "forwards"
