"""`rvce queue`, `rvce hosts` and `rvce server`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from rvce.cli.common import Where, seconds, with_options
from rvce.cli.job_filters import Reason
from rvce.cli.terminal import print_json, print_table
from rvce.client import views
from rvce.client.observer import say
from rvce.client.remote.queues import QueueClient
from rvce.core.messages.queues import Cleaned, Removed, ServerStatus
from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.queues import Queue
from rvce.core.model.verbs import QueueVerb, ServerVerb
from rvce.core.text import duration_text, plural, printable, size_text, some

_SWITCHES = {
    QueueVerb.START: "Let a stopped queue start jobs again.",
    QueueVerb.STOP: (
        "Start no more jobs from a queue. It still accepts them, and running ones go on."
    ),
    QueueVerb.ENABLE: "Let a disabled queue accept jobs again.",
    QueueVerb.DISABLE: "Refuse new jobs for a queue. Those that it has still run.",
}
_SERVER_STATES = {
    "running": "running",
    "idle": "not running; it starts when a job needs it",
    "stopped": "stopped, until the next job or `rvce server start`",
    "away": "shared, but not running; its owner must run `rvce server start --shared`",
}


def register(app: typer.Typer) -> None:
    queue = typer.Typer(no_args_is_help=True, help="List, configure, stop and start queues.")
    queue.command("list")(with_options(list_queues))
    queue.command()(with_options(apply))
    for verb, text in _SWITCHES.items():
        queue.command(verb.value, help=text)(with_options(_switch(verb)))
    app.add_typer(queue, name="queue")
    app.command()(with_options(hosts))
    server = typer.Typer(no_args_is_help=True, help="Look after the far end's scheduler and disk.")
    for command in (status, start, stop, clean):
        server.command()(with_options(command))
    app.add_typer(server, name="server")


def list_queues(where: Where) -> None:
    """Show the queues, their limits, and how many jobs each has."""
    with where.session() as session:
        _show_queues(QueueClient(session).queues(), where.as_json)


def apply(
    where: Where,
    queue_file: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="The queue file.")],
    reason: Reason = "",
) -> None:
    """Replace the machine's resources, queues and roles with those of a queue file."""
    with where.session() as session:
        _show_queues(QueueClient(session).apply(queue_file, reason), where.as_json)


def _switch(verb: QueueVerb) -> Callable[..., None]:
    def command(
        where: Where,
        names: Annotated[list[str], typer.Argument(metavar="QUEUE", help="Their names.")],
        reason: Reason = "",
    ) -> None:
        with where.session() as session:
            client = QueueClient(session)
            _show_queues([client.switch(verb, name, reason) for name in names], where.as_json)

    return command


def hosts(where: Where) -> None:
    """Show the machines, their load, and how much of each resource is in use."""
    with where.session() as session:
        found = QueueClient(session).hosts()
    if where.as_json:
        return print_json([views.host(one) for one in found])
    titles = ("HOST", "STATE", "LOAD", "CPUS", "MEMORY", "GPUS", "LICENCES", "LABELS", "REASON")
    return print_table(titles, map(_host_row, found))


def status(where: Where) -> None:
    """Show whether the scheduler runs, and who shares it. This starts nothing."""
    with where.session() as session:
        _show_server(QueueClient(session).server(ServerVerb.STATUS), where.as_json)


def start(
    where: Where,
    shared: Annotated[
        bool, typer.Option("--shared", help="Serve every account on the machine, until stopped.")
    ] = False,
) -> None:
    """Start the scheduler. A private one also starts by itself, and leaves when idle."""
    with where.session() as session:
        _show_server(QueueClient(session).server(ServerVerb.START, shared), where.as_json)


def stop(where: Where) -> None:
    """Stop the scheduler. Running jobs go on, and waiting ones keep their place."""
    with where.session() as session:
        _show_server(QueueClient(session).server(ServerVerb.STOP), where.as_json)


def clean(
    where: Where,
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="Remove fetched jobs that ended this long ago.")
    ] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even snapshots with large output that was not fetched.")
    ] = False,
) -> None:
    """Give back disk at both ends: caches, unused agents, and old jobs that have been fetched."""
    from rvce.client.history import clean as near_end

    age = seconds("--older-than", older_than)
    with where.session() as session:
        far = QueueClient(session).clean(age, dry_run, force)
    near = near_end.trim(where.folder, age, dry_run)
    cleaned = Cleaned(far.items + near.items, far.spared, far.stores + near.stores)
    if where.as_json:
        print_json(views.cleaned(cleaned, dry_run))
    else:
        _show_cleaned(cleaned, "would free" if dry_run else "freed")


def _show_cleaned(cleaned: Cleaned, done: str) -> None:
    groups: dict[tuple[str, str], list[Removed]] = {}
    for item in sorted(cleaned.items, key=lambda item: (item.near, item.kind)):
        groups.setdefault(("near" if item.near else "far", item.kind), []).append(item)
    rows = []
    for (end, kind), items in groups.items():
        noun = {"displaced": "displaced folder", "half-made": "half-made snapshot"}.get(kind, kind)
        size = size_text(sum(item.size for item in items))
        rows.append((plural(len(items), noun), end, size, some([item.name for item in items])))
    if rows:
        print_table(("WHAT", "END", "SIZE", "WHICH"), rows)
    for store in cleaned.stores:
        use = f"{size_text(store.size)} of its {size_text(store.budget)}"
        say(f"the {'near' if store.near else 'far'} end's store, {store.path}, had {use}")
    for job in cleaned.spared:
        say(
            f"kept job {job.name}, whose snapshot has {size_text(job.size)} of output that [fetch] "
            "does not name; --force removes it"
        )
    total = sum(item.size for item in cleaned.items)
    say(f"{done} {size_text(total)}" if cleaned.items else "nothing to clean")


def _show_queues(queues: Sequence[QueueInfo], as_json: bool) -> None:
    if as_json:
        return print_json([views.queue(queue) for queue in queues])
    titles = ("QUEUE", "STATE", "RUNNING", "WAITING", "SETTINGS")
    rows = [
        (q.name, _state(q.settings), q.running, q.waiting, _settings(q.settings)) for q in queues
    ]
    return print_table(titles, rows)


def _state(queue: Queue) -> str:
    return (
        ",".join(["stopped"] * (not queue.started) + ["disabled"] * (not queue.enabled)) or "open"
    )


def _settings(queue: Queue) -> str:
    shown = vars(queue) | {"max_time": queue.max_time and duration_text(queue.max_time)}
    words = [
        f"{key.replace('_', '-')}={value}"
        for key, value in shown.items()
        if value and not isinstance(value, bool)
    ]
    return " ".join(["default"] * queue.default + words)


def _host_row(host: HostInfo) -> tuple[object, ...]:
    def share(used: int | None, has: int | None, text: Callable[[int], str] = str) -> str:
        return "" if not has else text(has) if used is None else f"{text(used)}/{text(has)}"

    has, used = host.has, host.used
    licences = [f"{name}:{used.licenses.get(name, 0)}/{n}" for name, n in has.licenses.items()]
    return (
        *(host.name, host.state, host.load, share(used.cpus, has.cpus)),
        share(used.memory, has.memory, lambda size: size_text(size).replace(" ", "")),
        *(share(used.gpus, has.gpus), ",".join(licences), ",".join(has.labels), host.reason),
    )


def _show_server(server: ServerStatus, as_json: bool) -> None:
    if as_json:
        return print_json(views.server(server))
    state = _SERVER_STATES[server.state] + (f", as process {server.pid}" if server.pid else "")
    lines = {
        "scheduler": state,
        "shared by": server.shared_by and f"{server.shared_by}; your role is {server.role}",
        "jobs": f"{server.running:,} running, {server.waiting:,} waiting",
        "home": f"{server.host}:{server.home}",
    }
    return print("\n".join(f"{key:10} {printable(text)}" for key, text in lines.items() if text))
