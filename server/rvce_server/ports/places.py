"""Where a relay runs: finding the one that a request names, and starting it if there is none."""

from __future__ import annotations

import itertools
import logging
import os
import re
import shlex
import socket
import time
from pathlib import Path

from rvce.core.errors import BackendError, NotAllowedError, RvceError, UsageError
from rvce.core.log import suppressed
from rvce.core.messages.ports import Attach
from rvce.core.model.ids import Id
from rvce.core.model.spec import Command
from rvce.core.model.status import Cursor, JobStatus, State
from rvce.core.storage import durable
from rvce.core.wire.channel import Channel
from rvce_server.jobs import exec_step
from rvce_server.jobs.follow import JobStream
from rvce_server.jobs.service import Jobs
from rvce_server.jobs.tail import Tail
from rvce_server.ports import access
from rvce_server.system import parts, processes

_log = logging.getLogger(__name__)
_RELAY = "rvce_server.ports.relay"
_LOOK_EVERY = 0.05
_START_PATIENCE = 30.0
_CALL_PATIENCE = 10.0


class LoginHost:
    """A relay that is nobody's child, on the agent's own host."""

    def __init__(self, home: Path, channel: Channel) -> None:
        self._folder, self._channel = durable.private_folder(home / "relays"), channel
        self.host = socket.gethostname()

    def reach(self, request: Attach) -> socket.socket:
        path, errors = self._folder / _checked(request.token), self._folder / "errors"
        if address := access.read(path):  # perhaps on another of a site's login hosts
            with suppressed("reaching the earlier relay", OSError):
                end, self.host = access.reach(path, address), address.process.host
                return end
            if not address.process.is_here:
                _log.warning("%s is out of reach; using %s", address.process.host, self.host)
        path.unlink(missing_ok=True)
        for other in self._folder.iterdir():
            if (address := access.read(other)) and address.process.is_dead():
                other.unlink(missing_ok=True)
        errors.write_bytes(b"")
        processes.detach(_RELAY, errors, str(path), str(request.keep_for), self.host, "")
        deadline = time.monotonic() + _START_PATIENCE
        while not (address := access.read(path)):
            if time.monotonic() > deadline:
                raise _did_not_start(self.host, errors.read_bytes())
            self._channel.poll(_LOOK_EVERY)
        return access.call(address)

    def has_moved_on(self) -> bool:
        return False


class JobNode:
    """A relay that is a step of a job, so that it is where the job is and ends when that does."""

    def __init__(self, jobs: Jobs, id: str, channel: Channel) -> None:
        self._jobs, self._channel = jobs, channel
        self._job = job = jobs.current(id)
        parsed = Id.parse(id)
        only = parsed.task is None and len(job.tasks) == 1
        self.task = next(iter(job.tasks.values())) if only else job.task(parsed)
        self._attempt = self.task.attempt

    @property
    def host(self) -> str:
        return self.task.start.host if self.task.start else ""

    def status(self) -> JobStatus:
        return self._jobs.statuses(self._job).brief(self.task.id)

    def await_start(self) -> bool:
        """Tell the near end of the job's state until it runs. False if it ends instead."""
        if not self._is_running():
            stream = JobStream(self._jobs, self._job, self._channel, Tail())
            stream.run(self.status, lambda _: self._is_running() or self.task.state.final)
        self._attempt = self.task.attempt
        return not self.task.state.final

    def reach(self, request: Attach) -> socket.socket | None:
        """None if the job ends first."""
        while self.await_start():
            try:
                if end := self._reach_in_attempt(request):
                    return end
            except NotAllowedError:  # it has just been told to stop
                self._job.refresh()
        return None

    def has_moved_on(self) -> bool:
        """Whether the attempt is over. A node that has died closes no socket."""
        self._job.refresh()
        self._jobs.poll([self._job])
        return self.task.attempt != self._attempt or self.task.state.final

    def _is_running(self) -> bool:
        task = self.task
        return task.state.started and task.state is not State.PAUSED and not task.stopping

    def _reach_in_attempt(self, request: Attach) -> socket.socket | None:
        """None once the attempt no longer runs."""
        step = self._step(request)
        path = step.folder / "relay"
        if is_new := step.token not in self._job.tokens:
            step.ask(self._command(path, request))
        failing_since, warned = 0.0, False
        while not self.has_moved_on() and self._is_running():
            if (ending := step.status(JobStatus())).state.final:
                if is_new and ending.state is State.FAILED:
                    said = b"".join(it.blob for it in step.output(Cursor()).read(1 << 16))
                    raise _did_not_start(self.host, said, ending.reason)
                return None
            if address := access.read(path):
                failing_since = failing_since or time.monotonic()
                try:
                    return access.reach(path, address)
                except OSError as error:
                    is_due = time.monotonic() > failing_since + _CALL_PATIENCE and not warned
                    if is_due and not self.has_moved_on():
                        warned = self._warn_or_give_up(step, request, error)
            self._channel.poll(1 if failing_since else _LOOK_EVERY)
        return None

    def _warn_or_give_up(self, step: exec_step.ExecStep, request: Attach, error: OSError) -> bool:
        text = f"{socket.gethostname()} cannot connect to {self.host}, the job's node ({error})"
        if not request.again:
            step.cancel()
            raise BackendError(f"{text}. Forwarding needs TCP between them, either way.")
        _log.warning("%s; still trying", text)
        return True

    def _step(self, request: Attach) -> exec_step.ExecStep:
        """The first of this attempt's relays that has not ended."""
        for number in itertools.count():
            token = f"{_checked(request.token)}_{self._attempt}_{number}"
            step = exec_step.ExecStep(self._job, self.task, token)
            if token not in self._job.tokens or not step.status(JobStatus()).state.final:
                break
        return step

    def _command(self, path: Path, request: Attach) -> Command:
        """It replaces the step's shell, which a signal meant for the job would end."""
        arguments = shlex.join([str(path), str(request.keep_for), socket.gethostname(), self.host])
        script = durable.private_folder(path.parent) / "forward.sh"
        text = f"exec {parts.shell_command(_RELAY)} {arguments}\n"
        durable.write_file(script, os.fsencode(text), flush=False)
        return Command((".", str(script)), "forward", folder="/")  # a folder spares it [setup]


def _checked(token: str) -> str:
    if not re.fullmatch("[0-9a-f]{8,40}", token):
        raise UsageError("a relay's token must be 8 to 40 hexadecimal digits")
    return token


def _did_not_start(host: str, output: bytes, reason: str = "no word from it") -> RvceError:
    lines = output.decode(errors="replace").splitlines() or [reason]
    return RvceError(f"the relay for ports could not start on {host}: {lines[-1]}")
