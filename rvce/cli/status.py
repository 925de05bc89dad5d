"""`rvce status`, `logs` and `wait`."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from rvce.cli import job_tables, last_known
from rvce.cli.common import Where, seconds, with_options
from rvce.cli.job_filters import Ids, Selection
from rvce.cli.terminal import labelled, print_json
from rvce.client.observer import Observer, say
from rvce.client.records.journal import unfinished, without_a_job
from rvce.client.records.names import JobName, Target
from rvce.client.remote.jobs import JobClient
from rvce.core.errors import UsageError
from rvce.core.messages.control import ListJobs
from rvce.core.model.filter import Filter
from rvce.core.model.status import JobStatus
from rvce.core.text import printable


def register(app: typer.Typer) -> None:
    app.command()(with_options(status))
    app.command(cls=_NotLikeTail)(with_options(logs))
    app.command()(with_options(wait))


def status(
    selection: Selection,
    ids: Ids = None,
    steps: Annotated[bool, typer.Option("--steps", help="List each job's steps too.")] = False,
    every: Annotated[bool, typer.Option("--all", "-a", help="List the whole history.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep showing changes, until the jobs named end.")
    ] = False,
    all_hosts: Annotated[
        bool, typer.Option("--all-hosts", help="Ask every host that you have used, in any folder.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="With --all-hosts: how long a host may be silent."),
    ] = None,
) -> None:
    """List the unfinished and the latest jobs, or show one with its steps."""
    wanted, as_json = selection.filter(ids), selection.as_json
    if watch and as_json and not ids:
        raise UsageError("--json prints one document, so with --watch it needs jobs to wait for")
    single = len(ids or ()) == 1 and not watch
    request = ListJobs((), wanted, steps=steps or as_json or single, tasks=as_json or single)
    if not every and wanted == Filter():
        request = replace(request, finished=job_tables.RECENT)
    if all_hosts:
        if ids or watch or selection.host or selection.file:
            raise UsageError("--all-hosts lists every host once, so no id, --watch, --host or -f")
        from rvce.cli.all_hosts import status as of_all_hosts

        patience = None if timeout is None else seconds("--timeout", timeout)
        return of_all_hosts(request, every, patience, as_json)
    if timeout is not None:
        raise UsageError("--timeout goes with --all-hosts")
    if not (ids or as_json):
        _mention_runs_without_a_job(selection.folder)
    jobs: list[JobStatus] = []
    chain: list[JobStatus] = []
    for target in selection.names.targets(ids or []):
        asked, label = replace(request, ids=tuple(target.ids)), "" if as_json else target.label
        with selection.session(target) as session:
            client, table = JobClient(session), _LiveTable(steps, label)
            show = functools.partial(last_known.show_jobs, session, target, wanted)
            with last_known.meanwhile(session, show, wanted=not as_json):
                if watch:
                    found = client.watch(asked, (lambda _: None) if as_json else table.show)
                else:
                    found = _listed(client, asked, every)
            if single and found[0].chain and not as_json:
                chain = [labelled(job, label) for job in client.of_chain(found[0])]
        jobs += (labelled(job, label) for job in found)
    if as_json:
        print_json([job.to_json() for job in jobs])
    elif single:
        job_tables.print_job(jobs[0], every)
        job_tables.print_chain(chain)
    elif not jobs:
        say("no jobs" if wanted == Filter() else "no job matches")
    elif not watch:
        job_tables.print_jobs(jobs, steps)
    return None


def _mention_runs_without_a_job(folder: Path) -> None:
    if titles := [run.plan.title for run in without_a_job(unfinished(folder))]:
        more = f", and {len(titles) - 3} before them" * (len(titles) > 3)
        say(
            f"still to be done: {', '.join(titles[::-1][:3])}{more}. "
            "`rvce resume` carries on; `rvce resume --drop` forgets the newest."
        )


def _listed(client: JobClient, request: ListJobs, every: bool) -> list[JobStatus]:
    if every and not request.ids:
        return list(client.every(request))[::-1]
    page = client.page(request)
    if page.before is not None:
        say(f"these are the newest {request.limit}; --all lists the rest too")
    return list(page.jobs)


class _NotLikeTail(typer.core.TyperCommand):
    """Catches `logs -f 12`, which habit types to follow. In every command -f names a file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "-f" in args:
            value = "".join(args[args.index("-f") + 1 :][:1])
            if not value or (JobName.read(value) and not Path(value).exists()):
                raise UsageError("-f names a description. To follow a log, use --follow.")
        return super().parse_args(ctx, args)


def logs(
    where: Where,
    id: Annotated[
        str | None,
        typer.Argument(
            metavar="ID",
            help="A job, a task or a step; by default this folder's last job.",
            show_default=False,
        ),
    ] = None,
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
    gathered, (target,) = _Gathered(), where.names.targets_or_last([] if id is None else [id])
    plain = not (where.as_json or grep or build or attempt)
    with where.session(target) as session:
        if where.as_json:
            session.observer = gathered
        show = functools.partial(last_known.show_output, session, target, tail)
        with last_known.meanwhile(session, show, wanted=plain):
            job = JobClient(session).logs(
                target.ids[0], follow=follow, tail=tail, grep=grep, build=build, attempt=attempt
            )
    if where.as_json:
        texts = {name: data.decode(errors="replace") for name, data in gathered.streams.items()}
        print(json.dumps({"id": job.id, "state": job.state.value, **texts}))


def wait(
    where: Where,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Jobs, tasks or steps.")],
) -> None:
    """Wait until they have all ended, and exit as the first that did not succeed."""
    targets, ended = where.names.targets(ids), []
    with _leaving_them(ids):
        for target in targets if len(ids) > 1 else ():
            with where.session(target) as session:  # a mistyped id should not show only after hours
                JobClient(session).status(target.ids, tasks=False)
        for target in targets:
            with where.session(target) as session:
                ended += _wait_for(JobClient(session), target, where.as_json)
    if where.as_json:
        print_json([job.to_json() for job in ended])
    raise typer.Exit(next((code for job in ended if (code := job.exit_status())), 0))


def _wait_for(client: JobClient, target: Target, with_tasks: bool) -> list[JobStatus]:
    ended = []
    for id in target.ids:
        ended.append(client.wait(id))
        for warning in ended[-1].warnings:
            say(f"warning: job {target.label}{id}: {warning}")
        say(labelled(ended[-1], target.label).summary())
    return client.status(target.ids) if with_tasks and any(job.counts for job in ended) else ended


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

    def __init__(self, steps: bool, label: str) -> None:
        self._steps, self._label = steps, label
        self._shown: dict[str, JobStatus] | None = None

    def show(self, jobs: list[JobStatus]) -> None:
        jobs = [labelled(job, self._label) for job in jobs]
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
