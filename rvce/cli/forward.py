"""`rvce forward`."""

from __future__ import annotations

import re
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from rvce.cli.common import FileOption, HostOption, Where
from rvce.cli.terminal import labelled
from rvce.client.observer import Observer, say
from rvce.client.records.names import JobName
from rvce.client.remote.ports import Forwarding, Listener
from rvce.core.errors import NotFoundError, UsageError
from rvce.core.model.ids import Id
from rvce.core.model.status import JobStatus


def register(app: typer.Typer) -> None:
    app.command(cls=_WithUsage)(forward)


class _WithUsage(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[ID]", "[LOCAL:]PORT..."]


def forward(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[ID] [LOCAL:]PORT...",
            help="A job or task, and its ports. Of several words, a plain number first is the ID.",
        ),
    ],
    file: FileOption = None,
    host: HostOption = None,
) -> None:
    """Make ports of a job's node, or with no ID of the login host, appear on 127.0.0.1 here.

    It goes on until Ctrl-C or the job's end. Open connections survive a cut of the link.
    """
    name, ports = _name_and_ports(words)
    where = Where(file, host)
    (target,) = where.names.targets([name] if name else [])
    id = next(iter(target.ids), None)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to tell the relay
    with where.session(target) as session:
        session.converse(lambda _: None)  # a login may prompt, and Ctrl-C must reach that
        place = f"job {target.label}{id}" if id else target.remote.host
        messages = _Alone(session.observer, place, target.label)
        forwarding = Forwarding(session, id, ports, messages)
        forwarding.start()
        try:
            forwarding.wait()
        finally:
            forwarding.stop()
        if error := messages.error:
            if isinstance(error, NotFoundError) and name and _may_be_a_port(name):
                raise NotFoundError(f"{error} If you meant a port, write it {name}:{name}.")
            raise error
    if forwarding.ending:
        say(f"{labelled(forwarding.ending, target.label).summary()}; forwarding has ended")


class _Alone(Listener):
    """A listener for a command that does nothing else, and so also tells of the job's state."""

    def __init__(self, observer: Observer, place: str, label: str) -> None:
        super().__init__(observer.on_notice, place)
        self._label, self._said = label, ""

    def on_waiting(self, job: JobStatus) -> None:
        self._say_if_new(f"waiting for it to run: {labelled(job, self._label).summary()}")

    def on_attached(self, host: str) -> None:
        self._say_if_new(f"connected to {host}; Ctrl-C stops forwarding")

    def _say_if_new(self, line: str) -> None:
        if line != self._said:
            self._said = line
            self._say(line)


def _name_and_ports(words: list[str]) -> tuple[str | None, tuple[tuple[int, int], ...]]:
    from rvce.desc.job import read_option

    is_port = re.fullmatch(r"\d+:\d+" if words[1:] else r"(\d+:)?\d+", words[0])
    name = None if is_port else JobName.read(words[0])
    if name and Id.parse(name.id, any_owner=True).step is not None:
        raise UsageError(f"{words[0]} is a step. Name its job or task.")
    if not (ports := read_option("forward", "ports", " ".join(words[bool(name) :]))):
        raise UsageError(f"give a port, as in `rvce forward {words[0] if name else 12} 8888`")
    return words[0] if name else None, ports


def _may_be_a_port(name: str) -> bool:
    return name.isdecimal() and 1024 <= int(name) < 65536
