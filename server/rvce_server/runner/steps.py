"""The steps of one attempt, as processes: starting, signalling, measuring and stopping them."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from tty import setraw

from rvce.core.model.status import State
from rvce.core.storage import durable
from rvce.core.text import duration_text, size_text
from rvce_server.runner import shell, toolchain
from rvce_server.runner.allocation import Allocation, Share
from rvce_server.runner.console import OF_THE_JOB, Console
from rvce_server.runner.plan import Plan, Step
from rvce_server.runner.supervisor import Child, Supervisor
from rvce_server.store.events import Event, Outcome, StepChanged
from rvce_server.store.job import Job
from rvce_server.store.output import LogWriter
from rvce_server.store.state import Task
from rvce_server.system import processes


@dataclass
class _Live:
    child: Child
    began: float  # on the attempt's clock
    log: LogWriter
    console: Console | None = None
    verdict: Outcome | None = None  # why it is being stopped


class Steps:
    """The processes of an attempt's steps. `news` has the events yet to be recorded."""

    def __init__(
        self,
        job: Job,
        task: Task,
        allocation: Allocation,
        supervisor: Supervisor,
    ) -> None:
        self._job, self._task, self._attempt = job, task, task.attempt
        self._allocation, self._supervisor = allocation, supervisor
        self._folder = job.attempt_folder(task)
        self.plan = Plan(job.spec.of_task(task.index), allocation.nodes)
        self.log = LogWriter(self._folder)
        self.logs = [self.log]
        self.live: dict[Step, _Live] = {}
        self.news: list[Event] = []

    def start_ready(self, env: dict[str, str], clock: float) -> None:
        while True:
            if dropped := self.plan.next_to_drop():
                self.end(*dropped)
            elif step := self.plan.next_to_start():
                try:
                    self._start(step, env, clock)
                except OSError as error:
                    self.end(step, Outcome("failed", f"cannot start: {durable.file_error(error)}"))
            else:
                return

    def collect(self) -> None:
        """Take note of the steps that have ended."""
        for step, live in list(self.live.items()):
            if outcome := live.child.outcome:
                if outcome.kind == "failed" and not step.command:
                    file = self._folder / f"step-{step.number}.sh"
                    outcome = shell.located(outcome, self._job.spec, file, step.spec.script)
                self.end(step, live.verdict or outcome)

    def end(self, step: Step, outcome: Outcome) -> None:
        self.plan.end(step, outcome)
        live = self.live.pop(step, None)
        if live:
            live.log.publish()
            if usage := self._allocation.usage(step.number):
                live.child.cpu_seconds, live.child.peak_memory = usage
            if live.console:
                live.console.close()
        self.announce(step, outcome, live.child if live else None)

    def announce(
        self, step: Step, outcome: Outcome | None = None, child: Child | None = None
    ) -> None:
        self.news.append(
            StepChanged(
                task=self._task.index,
                attempt=self._attempt,
                step=step.number,
                name=step.spec.name,
                token=step.token,
                state=outcome.state if outcome else State.RUNNING if step.running else State.QUEUED,
                exit_code=outcome.exit_code if outcome else None,
                reason=outcome.reason if outcome else "",
                cpu_seconds=child.cpu_seconds if child else None,
                peak_memory=child.peak_memory if child else None,
            )
        )

    def stop(self, step: Step, verdict: Outcome) -> None:
        live = self.live.get(step)
        if live and not live.verdict:
            live.verdict = verdict
            told = self._allocation.signal(step.number, signal.SIGTERM)
            if told:
                self._allocation.signal(step.number, signal.SIGCONT)
            self._supervisor.terminate(live.child, told)
        elif not live and not step.outcome:
            self.end(step, verdict)

    def signal(self, number: int, only: int | None = None, *, must_catch: bool = False) -> bool:
        """Signal one step or all. With `must_catch`, spare a step that does not handle it."""
        delivered = False
        for step, live in self.live.items():
            if only not in (None, step.number):
                continue
            if self._allocation.signal(step.number, number):
                delivered = True
                continue
            pids = self._supervisor.members([live.child])[live.child]
            delivered |= processes.deliver(pids, number, must_catch)
            if number == signal.SIGSTOP:  # one may have forked since it was listed
                processes.send(self._supervisor.members([live.child])[live.child], number)
        return delivered

    def checkpoint(self, only: int | None = None) -> None:
        """Send the job's checkpoint signal. One that has any has `CheckpointedSteps`."""

    def conclude(self, outcome: Outcome) -> Outcome:
        """The last word before the exit record."""
        return self._allocation.conclude(outcome, self._supervisor.terminated)

    def enforce_time(self, clock: float) -> float:
        """Stop the steps that are out of time, and say how long the others have."""
        left = [float("inf")]
        for step, live in self.live.items():
            if step.spec.time and not live.verdict:
                left.append(live.began + step.spec.time - clock)
                if left[-1] <= 0:
                    self.stop(step, out_of_time(step.spec.time))
        return min(left)

    def enforce_memory(self, job_limit: int | None) -> Outcome | None:
        """Stop the steps that are over their limits. Returns a verdict if the job is over its."""
        members = self._supervisor.members(self._supervisor.children)
        for step, live in self.live.items():
            child = live.child
            if used := processes.over_limit(members[child], child.peak_memory):
                child.peak_memory = used
            if verdict := _over_memory(members[child], step.spec.memory):
                self.stop(step, verdict)
        return _over_memory(
            {p: size for found in members.values() for p, size in found.items()}, job_limit
        )

    def feed(self) -> tuple[int, ...]:
        """Pass on input, and give the descriptors that have no room for more."""
        waiting = (live.console.feed() for live in self.live.values() if live.console)
        return tuple(descriptor for descriptor in waiting if descriptor is not None)

    def _start(self, step: Step, extra: dict[str, str], clock: float) -> None:
        job, command = self._job, step.command
        cpus, ranks = self.plan.size(step)
        own = {"RVCE_STEP_ID": f"{self._task.id}.{step.number}", "RVCE_CPUS": str(cpus)}
        env = shell.environment(job, self._task, extra | own)
        prelude = toolchain.step_prelude(job.spec, toolchain.built_in(job), ranks, cpus)
        inherits = bool(command and command.folder)  # its caller has been through [setup]
        file = self._folder / f"step-{step.number}.sh"
        argv = shell.command(job, file, step.spec.script, prelude, setup=not inherits)
        log, console = self.log, None
        if wanted := command or job.spec.console:
            folder = job.command_folder(self._task, step.token or OF_THE_JOB)
            durable.private_folder(folder)
            env |= wanted.env | own
            if not command or command.tty or command.has_input:
                console = Console(folder, wanted.tty)
        if command:
            log = LogWriter(folder)
            self.logs.append(log)
            env["PWD"] = command.folder or env["PWD"]

        def sink(stream: int, data: bytes) -> None:
            log.write(step.number, stream, data)
            job.wakeups.wake(job.id)

        tty = bool(wanted and wanted.tty)
        share = Share(step.number, cpus, ranks, step.spec.memory, tty, *step.place)
        if share.gpus:
            from rvce_server.runner.parallel import gpus

            has = job.spec.of_task(self._task.index).resources.gpus
            env |= gpus.narrowed(env, has or 0, share.gpus)
        wrapped = self._allocation.wrap(share, argv, env)
        if console and tty and wrapped != argv:
            # srun makes a terminal of its own, and what is typed while it starts is for that.
            setraw(console.stdin)
        child = self._supervisor.spawn(wrapped, env, sink, console)
        self.plan.start(step)
        self.live[step] = _Live(child, clock, log, console)
        self.announce(step)


def out_of_time(limit: float) -> Outcome:
    return Outcome("timeout", f"over the time limit of {duration_text(limit)}")


def out_of_memory(limit: int, used: int) -> Outcome:
    return Outcome("memory", f"over the memory limit of {size_text(limit)}, with {size_text(used)}")


def _over_memory(resident: dict[int, int], limit: int | None) -> Outcome | None:
    if limit and (used := processes.over_limit(resident, limit)):
        return out_of_memory(limit, used)
    return None
