"""Requests about jobs: status, logs, waiting, control, history, alloc, exec and input."""

from __future__ import annotations

from dataclasses import replace

from rvce.core.errors import NotFoundError
from rvce.core.messages import control as messages
from rvce.core.messages.following import Finished
from rvce.core.messages.run import Accepted
from rvce.core.model.ids import Id
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Done
from rvce_server.agent.context import Context, Handlers
from rvce_server.jobs.follow import JobStream
from rvce_server.jobs.manage import control, execute, feed, history, logs, query
from rvce_server.jobs.service import Jobs
from rvce_server.jobs.tail import Tail
from rvce_server.workspace import folder


def _await(request: messages.Await, context: Context) -> Finished:
    jobs = context.jobs
    job, id = jobs.current(request.id), Id.parse(request.id)

    def over(status: JobStatus) -> bool:
        return status.state.final or (request.start and status.state.started)

    stream = JobStream(jobs, job, context.channel, Tail())
    stream.run(lambda: jobs.statuses(job).brief(id), over)
    return Finished(jobs.statuses(job).full(id))


def _read_log(request: messages.ReadLog, context: Context) -> Finished:
    return logs.serve(context.jobs, request, context.channel)


def _list(request: messages.ListJobs, context: Context) -> messages.Page:
    return query.serve(context.jobs, request, context.channel)


def _control(request: messages.Control, context: Context) -> messages.Effects:
    return control.serve(context.jobs, request)


def _history(request: messages.ReadHistory, context: Context) -> messages.History:
    jobs = context.jobs
    entries: list[messages.HistoryEntry] = []
    for id in request.ids:
        jobs.status(id)
        entries += history.of(jobs.open(id), Id.parse(id))
    return messages.History(tuple(entries))


def _allocate(request: messages.Allocate, context: Context) -> messages.Allocated:
    spec = replace(request.spec, workspace=str(folder.resolve(request.dir)), alloc=True)
    return messages.Allocated(context.jobs.submit(spec, request.token, actor=request.actor))


def _execute(request: messages.Execute, context: Context) -> None:
    workspace = "" if request.id else str(folder.resolve(request.dir))
    execute.serve(context.jobs, request, context.channel, workspace)


def _feed(request: messages.Feed, context: Context) -> None:
    feed.serve(context.jobs, request, context.channel)


def _abandon_input(request: messages.AbandonInput, context: Context) -> messages.Effects:
    return feed.abandon(context.jobs, request)


def _describe(request: messages.Describe, context: Context) -> messages.Described:
    job = context.jobs.open(request.job)
    return messages.Described(job.first.token, job.spec, job.description(), job.submission.origin)


def _preview(request: messages.Preview, context: Context) -> Accepted:
    spec = replace(request.spec, workspace=str(folder.resolve(request.dir)))
    return Accepted(notices=(context.jobs.preview(spec),))


def _await_release(request: messages.AwaitRelease, context: Context) -> Done:
    jobs = context.jobs
    for job in request.jobs:
        while _is_in_the_way(jobs, job, request.to_the_end):
            jobs.await_end(job, 1)
            context.channel.poll()  # raises once nobody is waiting
    return Done()


def _is_in_the_way(jobs: Jobs, id: str, to_the_end: bool) -> bool:
    try:
        job = jobs.current(id)
    except NotFoundError:
        return False
    return not job.final if to_the_end else job.holds_workspace


HANDLERS: Handlers = {
    messages.Describe: _describe,
    messages.Preview: _preview,
    messages.AwaitRelease: _await_release,
    messages.Await: _await,
    messages.ReadLog: _read_log,
    messages.ListJobs: _list,
    messages.Control: _control,
    messages.ReadHistory: _history,
    messages.Allocate: _allocate,
    messages.Execute: _execute,
    messages.Feed: _feed,
    messages.AbandonInput: _abandon_input,
    messages.Input: lambda *_: None,  # the rest of an exec that has already failed
}
