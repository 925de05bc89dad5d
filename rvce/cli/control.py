"""`rvce cancel` and `rvce job VERB`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer

from rvce.cli.common import SetOption, with_options
from rvce.cli.job_filters import Ids, Reason, Selection
from rvce.cli.job_tables import local_time
from rvce.cli.terminal import on_host, print_json, print_table
from rvce.client import views
from rvce.client.observer import say
from rvce.client.records.names import JobName, Target
from rvce.client.remote.jobs import JobClient, raise_refusals
from rvce.core.errors import UsageError
from rvce.core.messages.control import Effect, HistoryEntry
from rvce.core.messages.run import Rerun
from rvce.core.model.filter import Filter
from rvce.core.model.verbs import JobVerb
from rvce.core.text import plural

_SIMPLE = {
    JobVerb.HOLD: "Keep waiting jobs from starting.",
    JobVerb.RELEASE: "Let held jobs start.",
    JobVerb.PAUSE: (
        "Stop running jobs where they are. They keep their resources; their clock stops."
    ),
    JobVerb.UNPAUSE: "Let paused jobs go on.",
    JobVerb.CHECKPOINT: "Send the signal that the job's `checkpoint` key names.",
    JobVerb.START: "Put waiting jobs ahead of the queue.",
}
_MOST_LINES = 20


def register(app: typer.Typer) -> None:
    job = typer.Typer(no_args_is_help=True, help="Control jobs, by id or by filter.")
    for verb, text in _SIMPLE.items():
        job.command(verb.value, help=text)(_simple_verb(verb))
    for command in (signal, alter, note, history, remove, rerun):
        job.command()(with_options(command))
    app.add_typer(job, name="job")
    app.command()(with_options(cancel))


def _simple_verb(verb: JobVerb) -> Callable[..., None]:
    def command(selection: Selection, ids: Ids = None, reason: Reason = "") -> None:
        _act(selection, verb, ids, reason=reason)

    return with_options(command)


def cancel(
    selection: Selection,
    ids: Ids = None,
    chain: Annotated[
        bool, typer.Option("--chain", help="Also the jobs that were submitted together with them.")
    ] = False,
    reason: Reason = "",
) -> None:
    """End jobs, tasks or steps: TERM, then KILL."""
    _act(selection, JobVerb.CANCEL, ids, chain, reason=reason)


def _words(metavar: str, what: str) -> Any:
    return typer.Argument(metavar=f"ID|{metavar}", help=f"The ids, then {what}.")


def signal(
    selection: Selection,
    words: Annotated[list[str] | None, _words("SIGNAL", "the signal's name")] = None,
    which: Annotated[
        str | None,
        typer.Option("--signal", "-s", metavar="SIGNAL", help="A name such as USR1, or a number."),
    ] = None,
    reason: Reason = "",
) -> None:
    """Send a signal to running jobs, tasks or steps."""
    ids, names = _ids_and_rest(selection, words)
    names += [which] if which else []
    if len(names) != 1:
        raise UsageError("name one signal, as in `rvce job signal 12 USR1`, or `--signal 10`")
    _act(selection, JobVerb.SIGNAL, ids, reason=reason, text=names[0])


def alter(
    selection: Selection,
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
    """Change name, project, account, tags, priority, time, queue, cpus, memory or snapshot."""
    from rvce.desc.job import read_alteration

    ids, pairs = _ids_and_rest(selection, words)
    short = {"priority": priority, "time": time, "cpus": cpus, "memory": memory}
    pairs += [f"{key}={value}" for key, value in short.items() if value is not None]
    if ids:  # then these cannot be filters
        labels = {"name": selection.name, "project": selection.project, "queue": selection.queue}
        pairs += [f"{key}={value}" for key, value in labels.items() if value is not None]
        selection = dataclasses.replace(selection, name=None, project=None, queue=None)
    alteration = read_alteration(pairs + (settings or []))
    _act(selection, JobVerb.ALTER, ids, reason=reason, alteration=alteration)


def note(
    selection: Selection,
    words: Annotated[list[str] | None, _words("TEXT", "the note")] = None,
    reason: Reason = "",
) -> None:
    """Add a note to jobs, which `status` and `history` show."""
    ids, text = _ids_and_rest(selection, words, leading=True)
    if not text and not reason:
        raise UsageError('give the note, as in `rvce job note 12 "the best so far"`')
    _act(selection, JobVerb.NOTE, ids, reason=reason if text else "", text=" ".join(text) or reason)


def history(selection: Selection, ids: Ids = None) -> None:
    """Show what happened to jobs, and who asked for it."""
    entries: list[HistoryEntry] = []
    for target, jobs in selection.by_host(ids, changing=False):
        with selection.session(target) as session:
            client, label = JobClient(session), "" if selection.as_json else target.label
            found = client.history(client.own_ids(jobs))
        entries += (dataclasses.replace(entry, id=label + entry.id) for entry in found)
    if selection.as_json:
        print_json([views.history_entry(it) for it in entries])
    else:
        rows = (
            (local_time(it.at), it.id, it.action, it.actor, it.detail, it.reason) for it in entries
        )
        print_table(("TIME", "ID", "WHAT", "BY", "DETAIL", "REASON"), rows)


def remove(
    selection: Selection,
    ids: Ids = None,
    force: Annotated[bool, typer.Option("--force", help="Even with unfetched results.")] = False,
    reason: Reason = "",
) -> None:
    """Delete finished jobs, with their logs and snapshots."""
    _act(selection, JobVerb.REMOVE, ids, reason=reason, force=force)


def rerun(
    selection: Selection,
    ids: Ids = None,
    same: Annotated[
        bool, typer.Option("--same", help="Run the job's own files and description.")
    ] = False,
    from_step: Annotated[
        str | None, typer.Option(metavar="NAME", help="Skip the steps before this one.")
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the tasks that did not succeed.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Do not follow it.")] = False,
    overrides: SetOption = None,
    force: Annotated[bool, typer.Option("--force", help="As for `rvce run`.")] = False,
    reason: Reason = "",
) -> None:
    """Run finished jobs again under the same ids, with the current files and description."""
    from rvce.cli.outcomes import Reporter
    from rvce.client.run.plan import RunOptions
    from rvce.desc.load import parse_overrides

    chosen, how = [], Rerun(same, from_step, failed, reason)
    for target, jobs in selection.by_host(ids):
        if isinstance(jobs, Filter):
            with selection.session(target) as session:
                found = list(JobClient(session).own_jobs(jobs))
            jobs, target.marks = [job.id for job in found], {job.id: job._mark for job in found}
        chosen += [(target, job) for job in jobs]
    with Reporter(selection.as_json) as report:
        project = report.project(selection.folder, RunOptions(force=force, detach=detach))
        params = parse_overrides(overrides or ())
        for target, job in chosen:
            report.carry_on(project.rerun(target, job, how, params, selection.file))


def _act(
    selection: Selection, verb: JobVerb, ids: list[str] | None, chain: bool = False, **details: Any
) -> None:
    effects: list[Effect] = []
    for target, jobs in selection.by_host(ids):
        with selection.session(target) as session:
            client = JobClient(session)
            found = client.control(verb, client.with_chains(jobs) if chain else jobs, **details)
        effects += (effect if selection.as_json else _labelled(effect, target) for effect in found)
    done = [effect for effect in effects if not effect.error]
    if selection.as_json:
        print_json([views.effect(effect) for effect in effects])
    elif not effects:
        say("no job matches")
    elif len(done) > _MOST_LINES:
        for text, count in Counter(effect.text for effect in done).items():
            say(f"{plural(count, 'job')} {text}")
    else:
        for effect in done:
            say(f"{effect.id}: {effect.text}")
    raise_refusals(effects)


def _labelled(effect: Effect, target: Target) -> Effect:
    text = on_host(target.label, target.remote.host, effect.text) if effect.error else effect.text
    return dataclasses.replace(effect, id=target.label + effect.id, text=text)


def _ids_and_rest(
    selection: Selection, words: list[str] | None, leading: bool = False
) -> tuple[list[str], list[str]]:
    """The ids, and the other words. With `leading`, the first other word ends the ids."""
    ids: list[str] = []
    rest: list[str] = []
    for word in words or ():
        is_job = selection.names.is_job(word) if leading and ids else JobName.read(word)
        (ids if is_job and "=" not in word and not (leading and rest) else rest).append(word)
    return ids, rest
