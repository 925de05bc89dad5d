"""`rvce status`, `logs`, `wait` and `cancel`."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from rvce.cli import job_tables
from rvce.cli.common import (
    Where,
    print_json,
    with_options,
)
from rvce.cli.control import simple_verb
from rvce.cli.job_filters import Choice, Ids
from rvce.client.observer import Observer, say
from rvce.client.remote.jobs import JobClient
from rvce.core.errors import UsageError
from rvce.core.messages.control import ListJobs
from rvce.core.model.ids import is_id
from rvce.core.model.status import Filter, JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.text import printable

_RECENT = 20


def register(app: typer.Typer) -> None:
    app.command()(with_options(status))
    app.command(cls=_NotLikeTail)(with_options(logs))
    app.command()(with_options(wait))
    app.command("cancel", help="End jobs, tasks or steps: TERM, then KILL.")(
        simple_verb(JobVerb.CANCEL)
    )


def status(
    choice: Choice,
    ids: Ids = None,
    steps: Annotated[bool, typer.Option("--steps", help="List each job's steps too.")] = False,
    every: Annotated[bool, typer.Option("--all", "-a", help="List the whole history.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep showing changes, until the jobs named end.")
    ] = False,
) -> None:
    """List the unfinished and the latest jobs, or show one with its steps."""
    wanted, as_json = choice.filter(), choice.as_json
    if ids and wanted != Filter():
        raise UsageError("name jobs by id or by filter, not both")
    if watch and as_json and not ids:
        raise UsageError("--json prints one document, so with --watch it needs jobs to wait for")
    single = len(ids or ()) == 1 and not watch
    request = ListJobs(
        tuple(ids or ()), wanted, steps=steps or as_json or single, tasks=as_json or single
    )
    if not every and wanted == Filter():
        request = replace(request, finished=_RECENT)
    with choice.session() as session:
        client = JobClient(session)
        if watch:
            jobs = client.watch(request, (lambda _: None) if as_json else _LiveTable(steps).show)
        elif every and not ids:
            jobs = list(client.every(request))[::-1]
        else:
            page = client.page(request)
            jobs = list(page.jobs)
            if page.before is not None:
                say(f"these are the newest {request.limit}; --all lists the rest too")
    if as_json:
        print_json([job.to_json() for job in jobs])
    elif single:
        job_tables.print_job(jobs[0], every)
    elif not jobs:
        say("no jobs" if wanted == Filter() else "no job matches")
    elif not watch:
        job_tables.print_jobs(jobs, steps)


class _NotLikeTail(typer.core.TyperCommand):
    """Catches `logs -f 12`, which habit types to follow. In every command -f names a file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "-f" in args:
            value = "".join(args[args.index("-f") + 1 :][:1])
            if not value or (is_id(value) and not Path(value).exists()):
                raise UsageError("-f names a description. To follow a log, use --follow.")
        return super().parse_args(ctx, args)


def logs(
    where: Where,
    id: Annotated[str, typer.Argument(metavar="ID", help="A job, a task or a step.")],
    follow: Annotated[bool, typer.Option("--follow", help="Go on until it ends.")] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", metavar="N", min=0, help="Only the last N lines.")
    ] = None,
    grep: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Only lines that match; filtered remotely.")
    ] = None,
    build: Annotated[bool, typer.Option("--build", help="The build's output.")] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="An earlier attempt's output.")
    ] = None,
) -> None:
    """Print what a job printed: its stdout on stdout, and its stderr on stderr."""
    gathered = _Gathered()
    with where.session() as session:
        if where.as_json:
            session.observer = gathered
        client = JobClient(session)
        job = client.logs(id, follow=follow, tail=tail, grep=grep, build=build, attempt=attempt)
    if where.as_json:
        texts = {name: data.decode(errors="replace") for name, data in gathered.streams.items()}
        print(json.dumps({"id": job.id, "state": job.state.value, **texts}))


def wait(
    where: Where,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Jobs, tasks or steps.")],
) -> None:
    """Wait until they have all ended, and exit as the first that did not succeed."""
    ended = []
    with where.session() as session, _leaving_them(ids):
        client = JobClient(session)
        if len(ids) > 1:
            client.status(ids, tasks=False)  # a mistyped id should not show only after hours
        for id in ids:
            ended.append(client.wait(id))
            say(ended[-1].summary())
        if where.as_json:
            whole = client.status(ids) if any(job.counts for job in ended) else ended
            print_json([job.to_json() for job in whole])
    raise typer.Exit(next((code for job in ended if (code := job.exit_status())), 0))


@contextlib.contextmanager
def _leaving_them(ids: list[str]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"no longer waiting. To stop the work too: rvce cancel {' '.join(ids)}")
        raise


class _Gathered(Observer):
    def __init__(self) -> None:
        self.streams = {"stdout": bytearray(), "stderr": bytearray()}

    def on_output(self, stream: str, data: bytes) -> None:
        self.streams[stream] += data


class _LiveTable:
    """Shows changing jobs: a terminal has its table redrawn, and anything else gets lines."""

    def __init__(self, steps: bool) -> None:
        self._steps = steps
        self._shown: dict[str, JobStatus] | None = None

    def show(self, jobs: list[JobStatus]) -> None:
        if sys.stdout.isatty():
            print("\x1b[H\x1b[J", end="")
        if sys.stdout.isatty() or self._shown is None:
            job_tables.print_jobs(jobs, self._steps)
        else:
            for job in jobs:
                before = self._shown.get(job.id)
                if not before or (before.summary(), before.metrics) != (job.summary(), job.metrics):
                    metrics = "".join(f" {name}={value}" for name, value in job.metrics.items())
                    print(printable(job.summary() + metrics), flush=True)
        self._shown = {job.id: job for job in jobs}
