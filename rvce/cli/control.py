"""`rvce job VERB`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import typer

from rvce.cli.common import print_json
from rvce.cli.job_options import Choice, Ids, Reason, choosing, parsed
from rvce.cli.job_tables import local_time
from rvce.cli.table import print_table
from rvce.cli.terminal import say
from rvce.client.remote.jobs import JobClient, is_id, raise_refusals
from rvce.core.errors import UsageError
from rvce.core.messages.control import ListJobs
from rvce.core.model.spec import Alteration
from rvce.core.model.status import Filter
from rvce.core.model.units import iso_time
from rvce.core.text import plural

_SIMPLE = {
    "hold": "Keep waiting jobs from starting.",
    "release": "Let held jobs start.",
    "pause": "Stop running jobs where they are. They keep their resources; their clock stops.",
    "unpause": "Let paused jobs go on.",
    "checkpoint": "Send the signal that the job's `checkpoint` key names.",
    "start": "Put waiting jobs ahead of the queue.",
}
_MOST_LINES = 20


def register(app: typer.Typer) -> None:
    job = typer.Typer(no_args_is_help=True, help="Control jobs, by id or by filter.")
    for verb, text in _SIMPLE.items():
        job.command(verb, help=text)(simple_verb(verb))
    for command in (signal, alter, note, history, remove, rerun):
        job.command()(choosing(command))
    app.add_typer(job, name="job")


def simple_verb(verb: str) -> Callable[..., None]:
    def command(choice: Choice, ids: Ids = None, reason: Reason = "") -> None:
        _act(choice, verb, ids, reason=reason)

    return choosing(command)


def _words(metavar: str, what: str) -> Any:
    return typer.Argument(metavar=f"ID|{metavar}", help=f"The ids, then {what}.")


def signal(
    choice: Choice,
    words: Annotated[list[str] | None, _words("SIGNAL", "the signal's name")] = None,
    which: Annotated[
        str | None,
        typer.Option("--signal", "-s", metavar="SIGNAL", help="A name such as USR1, or a number."),
    ] = None,
    reason: Reason = "",
) -> None:
    """Send a signal to running jobs, tasks or steps."""
    ids, names = _ids_and_rest(words)
    names += [which] if which else []
    if len(names) != 1:
        raise UsageError("name one signal, as in `rvce job signal 12 USR1`, or `--signal 10`")
    _act(choice, "signal", ids, reason=reason, text=names[0])


def alter(
    choice: Choice,
    words: Annotated[list[str] | None, _words("KEY=VALUE", "the settings to change")] = None,
    priority: Annotated[str | None, typer.Option(metavar="V", help="Short for priority=V.")] = None,
    time: Annotated[str | None, typer.Option(metavar="V", help="Short for time=V.")] = None,
    cpus: Annotated[str | None, typer.Option(metavar="V", help="Short for cpus=V.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="V", help="Short for memory=V.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting to change.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Change name, project, account, tags, priority, time, queue, cpus or memory."""
    ids, pairs = _ids_and_rest(words)
    short = {"priority": priority, "time": time, "cpus": cpus, "memory": memory}
    pairs += [f"{key}={value}" for key, value in short.items() if value is not None]
    if ids:  # then these cannot be filters
        labels = {"name": choice.name, "project": choice.project, "queue": choice.queue}
        pairs += [f"{key}={value}" for key, value in labels.items() if value is not None]
        choice = dataclasses.replace(choice, name=None, project=None, queue=None)
    _act(choice, "alter", ids, reason=reason, alteration=_alteration(pairs + (settings or [])))


def note(
    choice: Choice,
    words: Annotated[list[str] | None, _words("TEXT", "the note")] = None,
    reason: Reason = "",
) -> None:
    """Add a note to jobs, which `status` and `history` show."""
    ids, text = _ids_and_rest(words, leading=True)
    if not text and not reason:
        raise UsageError('give the note, as in `rvce job note 12 "the best so far"`')
    _act(choice, "note", ids, reason=reason if text else "", text=" ".join(text) or reason)


def history(choice: Choice, ids: Ids = None) -> None:
    """Show what happened to jobs, and who asked for it."""
    targets = choice.targets(ids)
    with choice.session() as session:
        client = JobClient(session)
        happenings = client.history(_resolved(client, targets))
    if choice.as_json:
        print_json([vars(it) | {"at": iso_time(it.at)} for it in happenings])
    else:
        rows = (
            (local_time(it.at), it.id, it.action, it.actor, it.detail, it.reason)
            for it in happenings
        )
        print_table(("TIME", "ID", "WHAT", "BY", "DETAIL", "REASON"), rows)


def remove(
    choice: Choice,
    ids: Ids = None,
    force: Annotated[bool, typer.Option("--force", help="Even with unfetched results.")] = False,
    reason: Reason = "",
) -> None:
    """Delete finished jobs, with their logs and snapshots."""
    _act(choice, "remove", ids, reason=reason, force=force)


def rerun(
    choice: Choice,
    ids: Ids = None,
    same: Annotated[
        bool, typer.Option("--same", help="Send nothing, and keep the job's own description.")
    ] = False,
    from_step: Annotated[
        str | None, typer.Option(metavar="NAME", help="Skip the steps before this one.")
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the tasks that did not succeed.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Do not follow it.")] = False,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a param.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="As for `rvce run`.")] = False,
    reason: Reason = "",
) -> None:
    """Run finished jobs again under the same ids, with the current files and description."""
    from rvce.cli import run

    targets = choice.targets(ids)
    if isinstance(targets, Filter):
        with choice.session() as session:
            targets = _resolved(JobClient(session), targets)
    run.rerun(
        *(targets, choice.file, choice.host, choice.as_json),
        same=same,
        from_step=from_step,
        failed=failed,
        detach=detach,
        reason=reason,
        overrides=overrides or [],
        force=force,
    )


def _act(choice: Choice, verb: str, ids: list[str] | None, **details: Any) -> None:
    targets = choice.targets(ids)
    with choice.session() as session:
        effects = JobClient(session).control(verb, targets, **details)
    done = [effect for effect in effects if not effect.error]
    if choice.as_json:
        print_json([vars(effect) for effect in effects])
    elif not effects:
        say("no job matches")
    elif len(done) > _MOST_LINES:
        changed = [effect for effect in done if effect.changed]
        say(f"{plural(len(changed), 'job')} {changed[0].text if changed else 'changed'}")
    else:
        for effect in done:
            say(f"{effect.id}: {effect.text}")
    raise_refusals(effects)


def _resolved(client: JobClient, targets: list[str] | Filter) -> list[str]:
    if not isinstance(targets, Filter):
        return targets
    found = [job.id for job in client.every(ListJobs(filter=targets)) if "/" not in job.id]
    if not found:
        raise UsageError("no job matches")
    return found[::-1]


def _ids_and_rest(words: list[str] | None, leading: bool = False) -> tuple[list[str], list[str]]:
    """With `leading`, the ids end at the first word that is not one."""
    ids: list[str] = []
    rest: list[str] = []
    for word in words or ():
        (ids if is_id(word) and "=" not in word and not (leading and rest) else rest).append(word)
    return ids, rest


def _alteration(pairs: list[str]) -> Alteration:
    from rvce.desc import values
    from rvce.desc.mistakes import unknown

    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("name", "project", "account", "queue"), str),
        "tags": values.words,
        "priority": values.priority,
        "cpus": values.count,
        "memory": values.size,
        "time": values.positive_duration,
    }
    changes = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"{pair!r} is neither an id nor KEY=VALUE")
        if (key := values.fold(key)) not in parsers:
            raise UsageError(f"cannot alter: {unknown('key', key, parsers)}")
        changes[key] = parsed(key, text, parsers[key])
    if not changes:
        raise UsageError("say what to alter, as in `rvce job alter 12 priority=10`")
    return Alteration(**changes)
