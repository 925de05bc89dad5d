"""`rvce exec` from the near end.

With no job it becomes a job of its own that skips the queue, in a store apart so that it takes no
number. It is therefore started once, outlasts a cut, and leaves no process behind, like any other.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from rvce.core.errors import NotFoundError
from rvce.core.messages.control import Execute
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import JobStatus
from rvce.core.wire.channel import Channel
from rvce_server.backends.base import Backend
from rvce_server.jobs import exec_step
from rvce_server.jobs.follow import JobStream, places
from rvce_server.jobs.manage.input import InputReceiver
from rvce_server.jobs.service import Jobs
from rvce_server.runner import lost
from rvce_server.store import audit
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task

_KEEP_FOR = 86400  # an unqueued command's output, if nobody came back for it


def serve(jobs: Jobs, request: Execute, channel: Channel, workspace: str) -> None:
    """Carry out the request. `workspace` is where a command with no job runs."""
    id, command = request.id, request.command
    if id is None:
        jobs, id = _unqueued(jobs, request, workspace)
        if command.tty and not command.time:  # no job will end a shell that is abandoned
            command = replace(command, time=_KEEP_FOR)
    job = jobs.current(id)
    task = job.task(Id.parse(id))
    step = exec_step.ExecStep(job, task, request.token)
    step.ask(command, request.actor)
    if request.cancel:
        step.cancel()
    receiver = InputReceiver(step, channel, task)
    receiver.start(more=not command.has_input)
    if request.places:
        channel.send(places(job), more=True)
    tail = step.output(request.cursor)
    linger = 0 if request.command.tty else 0.05
    waits = request.id is not None and not task.state.started  # then say for what
    stream = JobStream(jobs, job, channel, tail, linger=linger, updates=waits)

    def status() -> JobStatus:
        if trouble := receiver.take_trouble():
            step.cancel(trouble)
        return step.status(jobs.statuses(job).brief(task.id))

    receiver.finish(stream.run(status))
    if request.id is None and receiver.delivered and jobs.await_end(id, 10):
        jobs.store.discard(job.number)


def _unqueued(main: Jobs, request: Execute, workspace: str) -> tuple[Jobs, str]:
    jobs = Jobs(main.store.home / "unqueued")
    jobs.backends["unqueued"] = _Unqueued("unqueued", jobs.store)
    token = f"job-{request.token}"
    if not jobs.store.find(token):
        words = exec_step.words(request.command)
        audit.record(main.store.home, "exec", "unqueued", words, actor=request.actor)
        for old in jobs.store.recent(50):
            if old.final and old.first.at < time.time() - _KEEP_FOR:
                jobs.store.discard(old.number)
    spec = JobSpec(backend="unqueued", workspace=workspace, alloc=True)
    id = jobs.submit(spec, token, actor=request.actor)
    try:
        jobs.open(id)
    except NotFoundError:
        raise NotFoundError("the command ended too long ago for its output to be kept") from None
    return jobs, id


class _Unqueued(Backend):
    def preview(self, spec: JobSpec) -> str:
        return "run at once"

    def submit(self, job: Job) -> None:
        if job.state.waiting:
            job.detach("rvce_server.runner.attempt")

    def poll(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            lost.check(job)

    def control(self, job: Job, tasks: Sequence[Task], request: Controlled) -> None:
        """There is no queue to tell."""
