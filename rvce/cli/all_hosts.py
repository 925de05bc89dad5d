"""`rvce status --all-hosts`: its table, its JSON document and its exit code."""

from __future__ import annotations

import time
from dataclasses import replace

import typer

from rvce.cli import job_tables
from rvce.cli.terminal import labelled, print_json
from rvce.client.observer import say
from rvce.client.remote import every_host
from rvce.client.remote.every_host import Answer
from rvce.core.messages.control import ListJobs
from rvce.core.model.documents import iso_time
from rvce.core.model.filter import Filter
from rvce.core.model.status import JobStatus
from rvce.core.text import duration_text


def status(request: ListJobs, every: bool, patience: float | None, as_json: bool) -> None:
    """Exits with 0 only if every host has answered, and else as the first that has not."""
    answers = every_host.ask(request, say, patience or every_host.PATIENCE, every)
    if as_json:
        print_json(_document(answers))
    elif jobs := [_row(each, job, at) for each in answers for job, at in each.jobs]:
        job_tables.print_jobs(jobs, request.steps)
    elif not answers:
        say("no host has been used yet")
    elif not all(each.error for each in answers):
        say("no jobs" if request.filter == Filter() else "no job matches")
    for each in answers:
        name = each.host.remote.host
        if each.error:
            say(f"{name} is out of reach: {each.error}")
        elif each.has_more:
            say(f"those of {name} are the newest {request.limit}; --all lists the rest too")
    if errors := [each.error for each in answers if each.error]:
        say("`rvce disconnect --forget --host HOST` drops a host from this list")
        raise typer.Exit(errors[0].exit_code)


def _named(answer: Answer, job: JobStatus) -> JobStatus:
    return replace(labelled(job, f"{answer.host.remote.host}:"), id=answer.id_of(job))


def _row(answer: Answer, job: JobStatus, heard_at: float) -> JobStatus:
    job = _named(answer, job)
    if not answer.error:
        return job
    age = f"last known, {duration_text(max(0, time.time() - heard_at))} ago"
    reason = "; ".join(filter(None, [age, job.reason]))
    return replace(job, reason=reason, ended=job.ended or heard_at)


def _document(answers: list[Answer]) -> dict[str, object]:
    jobs = [
        _named(each, job).to_json()
        | {"remote": each.host.remote.host, "stale": bool(each.error), "heard": iso_time(at)}
        for each in answers
        for job, at in each.jobs
    ]
    hosts = [
        {
            "host": each.host.remote.host,
            "reached": not each.error,
            "error": each.error and {"kind": each.error.kind, "message": str(each.error)},
        }
        for each in answers
    ]
    return {"jobs": jobs, "hosts": hosts}
