"""A step that `rvce exec` adds to a job, as its caller sees it. Its token is its name.

The caller only leaves a request and input in the job's folder. The runner starts the step, so it
can neither outlive nor outgrow the job, and the caller may be on any host that shares the home.
"""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace

from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.model.spec import Command
from rvce.core.model.status import Cursor, JobStatus, State, StepStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.storage import durable
from rvce.core.wire import resumable
from rvce_server.jobs.tail import Log, Tail
from rvce_server.runner import plan
from rvce_server.store import audit
from rvce_server.store.events import Controlled
from rvce_server.store.job import Job
from rvce_server.store.state import Task


def words(command: Command) -> str:
    return shlex.join(command.argv)


def log_of(job: Job, task: Task, token: str) -> Log:
    def length() -> int | None:
        step = _step(task, token)
        over = step.state.final if step else _withdrawn(task, token)
        return 0 if over or task.attempt != attempt or task.state.final else None

    attempt = task.attempt
    return Log(job.command_folder(task, token), length)


class ExecStep:
    """One such step: asking for it, feeding it, and how it ended."""

    def __init__(self, job: Job, task: Task, token: str) -> None:
        if not re.fullmatch(r"\w{1,100}", token, re.ASCII):
            raise UsageError("a command's token must be 1 to 100 letters or digits")
        self._job, self._task, self.token = job, task, token
        self.folder = job.command_folder(task, token)
        self._which = () if task.index is None else (task.index,)

    def ask(self, command: Command, actor: str = "") -> None:
        """Ask the runner for the step. A job that has yet to start runs it once it does."""
        job, task = self._job, self._task
        if self.token in job.tokens:
            return
        if task.state.final or task.stopping:
            raise NotAllowedError(f"job {task.id} has ended, and a step needs a running job")
        if not any(command.argv):
            raise UsageError("give the command after `--`")
        if problem := plan.excess(job.spec.of_task(task.index), command):
            raise UsageError(f"the step {problem}")
        durable.private_folder(self.folder)
        request = Controlled(
            verb=JobVerb.EXEC, tasks=self._which, token=self.token, command=command
        )
        actor = actor or audit.user_name(os.getuid())
        job.control(replace(request, actor=actor, text=words(command)))
        audit.record(job.home, "exec", str(task.id), words(command), actor=actor)

    def cancel(self, reason: str = "interrupted") -> None:
        request = Controlled(verb=JobVerb.WITHDRAW, tasks=self._which, text=self.token)
        self._job.control(replace(request, reason=reason))

    def status(self, job: JobStatus) -> JobStatus:
        """The step's status. Until the runner has taken it up, the job's own says why not."""
        task = self._task
        if step := _step(task, self.token):
            state = step.state if step.state.final else State.RUNNING
            return JobStatus(step.id, state, step.reason, step.exit_code)
        if task.state.final or not any(each.token == self.token for each in task.requests):
            return JobStatus(job.id, State.CANCELLED, "its job ended")
        if _withdrawn(task, self.token):
            return JobStatus(job.id, State.CANCELLED, "interrupted")
        return job

    def output(self, cursor: Cursor) -> Tail:
        return Tail(lambda: iter([log_of(self._job, self._task, self.token)]), cursor)

    def give(
        self, data: bytes, offset: int, last: bool, size: tuple[int, int] | None = None
    ) -> None:
        step = _step(self._task, self.token)
        if size:
            durable.write_file(self.folder / "size", b"%d %d" % size, flush=False)
        if data and not (step and step.state.final):
            resumable.store(self.folder / "input", offset, data)
        if last:
            (self.folder / "input-ended").touch()
        self._job.wake([self._task])


def _withdrawn(task: Task, token: str) -> bool:
    return any(each.verb == JobVerb.WITHDRAW and each.text == token for each in task.requests)


def _step(task: Task, token: str) -> StepStatus | None:
    return task.steps.get(task.commands.get(token, 0))
