"""The options by which commands choose jobs, declared once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from rvce.cli.common import Where
from rvce.client.records.names import Target
from rvce.core.errors import UsageError
from rvce.core.model.filter import Filter
from rvce.core.model.status import State

Ids = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ID", help="Jobs (12), tasks (12_3) or steps (12.2); on another host, big:12."
    ),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the history and audit log.")]


def _only(metavar: str, what: str) -> Any:
    return typer.Option(metavar=metavar, help=f"Only {what}.", rich_help_panel="Filters")


ProjectFilter = Annotated[str | None, _only("NAME", "this project's jobs")]
NameFilter = Annotated[str | None, _only("GLOB", "jobs with this name")]
QueueFilter = Annotated[str | None, _only("NAME", "this queue's jobs")]
UserFilter = Annotated[str | None, _only("NAME", "this user's jobs")]


@dataclass(frozen=True)
class Selection(Where):
    """Which remote to ask, and the filters."""

    state: Annotated[list[str] | None, _only("STATES", "these, such as queued,held")] = None
    project: ProjectFilter = None
    tag: Annotated[list[str] | None, _only("TAGS", "jobs with all these tags")] = None
    name: NameFilter = None
    queue: QueueFilter = None
    user: UserFilter = None

    def filter(self, ids: list[str] | None) -> Filter:
        states = tuple(map(_state, _split(self.state)))
        wanted = Filter(states, self.project, _split(self.tag), self.name, self.queue, self.user)
        if ids and wanted != Filter():
            raise UsageError("name jobs by id or by filter, not both")
        return wanted

    def targets(self, ids: list[str] | None) -> list[str] | Filter:
        """The jobs that a command is to change. To choose none is an error, and never means all."""
        wanted = self.filter(ids)
        if not ids and wanted == Filter():
            raise UsageError("say which jobs: give ids, or a filter such as --name or --state")
        return ids or wanted

    def by_host(
        self, ids: list[str] | None, *, changing: bool = True
    ) -> list[tuple[Target, list[str] | Filter]]:
        """`targets`, for each remote that they are on."""
        wanted = self.targets(ids)
        found = self.names.targets(ids or [], changing=changing)
        return [(target, wanted if isinstance(wanted, Filter) else target.ids) for target in found]


def _split(values: list[str] | None) -> tuple[str, ...]:
    return tuple(word for value in values or () for word in value.replace(",", " ").split())


def _state(word: str) -> State:
    try:
        return State(word.lower())
    except ValueError:
        raise UsageError(f"there is no state {word!r}; there are {', '.join(State)}") from None
