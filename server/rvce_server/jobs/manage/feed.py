"""The input of a job from `rvce run --tty` or `--stdin`. It is stored as that of `rvce exec` is."""

from __future__ import annotations

from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.messages.control import AbandonInput, Control, Effects, Feed
from rvce.core.model.ids import Id
from rvce.core.model.status import JobStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable
from rvce.core.wire.channel import Channel
from rvce_server.jobs.exec_step import ExecStep
from rvce_server.jobs.follow import JobStream
from rvce_server.jobs.manage import control
from rvce_server.jobs.manage.input import InputReceiver, is_whole
from rvce_server.jobs.service import Jobs
from rvce_server.jobs.tail import Tail
from rvce_server.runner.console import OF_THE_JOB
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task


def serve(jobs: Jobs, request: Feed, channel: Channel) -> None:
    """Take input until the job ends, or another command takes its terminal."""
    job, task, step = _open(jobs, request.id)
    sender, token = durable.private_folder(step.folder) / "sender", request.token.encode()
    if not request.again:
        durable.write_file(sender, token, flush=False)

    def is_wanted() -> bool:
        return sender.read_bytes() == token

    def status() -> JobStatus:
        if trouble := receiver.take_trouble():
            control.apply(jobs, job.id, Controlled(verb=JobVerb.CANCEL, reason=trouble))
        if not job.final and not is_wanted():
            raise NotAllowedError(f"another command has taken over the terminal of job {job.id}")
        return JobStatus(job.id, job.state)

    receiver = InputReceiver(step, channel, task, is_wanted)
    receiver.start()
    receiver.finish(JobStream(jobs, job, channel, Tail(), linger=0, updates=False).run(status))
    _discard(step)


def abandon(jobs: Jobs, request: AbandonInput) -> Effects:
    """A job that lacks some of its input is never told that it has ended, and so must be ended."""
    job, _, step = _open(jobs, request.id)
    effects = Effects()
    if not job.final and not is_whole(step):
        cancel = Control(JobVerb.CANCEL, request.token, (job.id,), reason="its input was cut short")
        effects = control.serve(jobs, cancel)
    if job.final:
        _discard(step)
    return effects


def _open(jobs: Jobs, id: str) -> tuple[Job, Task, ExecStep]:
    job = jobs.current(id)
    if not job.spec.console:
        raise UsageError(f"job {job.id} was not started with --tty or --stdin")
    task = job.task(Id.parse(id))
    return job, task, ExecStep(job, task, OF_THE_JOB)


def _discard(step: ExecStep) -> None:
    """The runner does this too, but the job may have had none, and input may have come since."""
    (step.folder / "input").unlink(missing_ok=True)
