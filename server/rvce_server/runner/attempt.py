"""Running one attempt of one task, from its claim to its exit record.

Only the claim's winner runs anything. The exit record is written last, after every process has
gone, so a job that shows as ended has stopped changing its files. Time does not count while the
job is paused.
"""

from __future__ import annotations

import contextlib
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rvce.core.errors import RvceError
from rvce.core.model.status import State
from rvce.core.model.verbs import JobVerb
from rvce_server.runner import outputs, plan, shell
from rvce_server.runner.allocation import Allocation
from rvce_server.runner.steps import Steps, out_of_time
from rvce_server.runner.supervisor import Supervisor, failure, patiently
from rvce_server.store.events import Controlled, Measured, Noticed, Outcome, Warned
from rvce_server.store.job import Job
from rvce_server.store.state import Task, cancellation
from rvce_server.store.store import Store

if TYPE_CHECKING:
    from rvce_server.runner.metrics.meter import Metrics
    from rvce_server.runner.snapshots.tasks import TaskFolder

_LOOK_EVERY = 0.5  # for requests from other hosts, which cannot wake this process
_FEED_EVERY = 0.03  # the same for typed input, on a cluster
_WEIGH_EVERY = 0.2
_SHARED_RESULTS = 10_000


def run(job: Job, task: Task, attempt: int, allocation: Allocation | None = None) -> int:
    """Returns an exit status for the runner's own process, which must have no other children."""
    allocation = allocation or Allocation()
    if not patiently(lambda: job.claim(task, attempt, allocation.host)):
        return 1
    with Supervisor() as supervisor:
        running = _Attempt(job, task, allocation, supervisor)
        try:
            outcome = running.run()
        except Exception as error:
            outcome = failure(error, job)
        running.stop_measuring()
    outcome = running.steps.conclude(running.finish(outcome))
    # An array in place has one folder, so only its last task lists that, unless NFS may lag.
    one_of_many = task.index is not None and not job.spec.snapshot
    if not one_of_many:
        outputs.record(job, task, attempt)
    elif allocation.host:
        outputs.record(job, task, attempt, _SHARED_RESULTS)
    patiently(lambda: job.end(task, attempt, outcome, running.steps.log.size))
    if one_of_many and job.only is None and job.final:
        outputs.record(job, task, attempt)
    if job.spec.notify and allocation.host:
        from rvce_server.runner import notify

        notify.see_through(job)
    return 0 if outcome.kind == "success" else outcome.exit_code or 1


def main() -> int:
    job = Store(Path(sys.argv[1])).open(sys.argv[2])
    return run(job, job.tasks[None], 1)


class _Attempt:
    def __init__(self, job: Job, task: Task, allocation: Allocation, supervisor: Supervisor):
        self._job, self._task, self._number = job, task, task.attempt
        self._allocation, self._supervisor = allocation, supervisor
        self._folder = job.attempt_folder(task)
        self._metrics: Metrics | None = None
        kind = Steps
        if job.spec.checkpoints:
            from rvce_server.runner.checkpoints.steps import CheckpointedSteps

            kind = CheckpointedSteps
        self.steps = kind(job, task, allocation, supervisor)
        self._verdict: Outcome | None = None
        self._requests_seen = self._warnings_seen = 0
        self._snapshot: TaskFolder | None = None
        self._began = time.monotonic()
        self._paused_at: float | None = None
        self._look_at = self._began + _LOOK_EVERY
        self._weigh_at = self._began + _WEIGH_EVERY
        self._measure_at = 0.0

    def run(self) -> Outcome:
        job, task = self._job, self._task
        if job.spec.snapshot:
            from rvce_server.runner.snapshots.tasks import TaskFolder

            self._snapshot = TaskFolder(job, task)
            self._snapshot.prepare(self._say)
        if job.spec.metrics:
            from rvce_server.runner.metrics.meter import Metrics

            env = shell.environment(job, task, {})
            self._metrics = Metrics(job, task, env, self.steps.logs)
        if job.submission.from_step:
            for step in self.steps.plan.kept(job.submission.from_step, task.passed):
                self.steps.end(step, plan.KEPT)
        env = self._allocation.env | {"RVCE_RUNNER": str(self._folder)}
        if not job.spec.trace.kinds:
            return self._run_steps(env)
        from rvce_server.runner.tracing.recorder import record

        with record(job.spec, self._allocation, self._folder / "trace") as tracing:
            return self._run_steps(env | tracing)

    def stop_measuring(self) -> None:
        if self._metrics:
            self._metrics.stop()

    def finish(self, outcome: Outcome) -> Outcome:
        """Record what was left to say, once no process can print any more."""
        if self._metrics:
            self._metrics.finish(outcome.kind)
        self._measure(last=True)
        news, unkept = self.steps.news, None
        try:
            if news:
                self._job.record(*news)
        except OSError as error:  # the ending must not wait for room for every step's
            unkept, news = error, [it for it in news if isinstance(it, (Measured, Warned))]
            patiently(lambda: self._job.record(*news))
        self._tell_warnings()
        self._publish()
        if self._snapshot:
            try:
                self._snapshot.finish()
            except RvceError as error:
                outcome = failure(error, self._job) if outcome.kind == "success" else outcome
        if unkept := unkept or self.steps.log.error:
            note = f"some output was not kept in {self._folder}: {unkept.strerror}"
            return replace(outcome, reason="; ".join(filter(None, [outcome.reason, note])))
        return outcome

    def _run_steps(self, env: dict[str, str]) -> Outcome:
        steps = self.steps
        self._began = time.monotonic()
        while True:
            steps.collect()
            self._obey()
            timeout = self._enforce()
            if not self._verdict and self._paused_at is None:
                steps.start_ready(env, self._clock())
                timeout = min(timeout, steps.enforce_time(self._clock()))
            if outcome := self._verdict or steps.plan.outcome() or self._unqueued_outcome():
                self._stop(outcome)
                if not steps.live:
                    return outcome
            if self._record():
                timeout = 0  # recording may have read new requests
            if self._allocation.host and any(live.console for live in steps.live.values()):
                timeout = min(timeout, _FEED_EVERY)
            self._supervisor.wait(min(timeout, self._look_at - time.monotonic()), steps.feed())
            self._look()

    def _unqueued_outcome(self) -> Outcome | None:
        """An unqueued `rvce exec` is a job that holds nothing and ends with its one step."""
        steps = self.steps.plan.steps
        return steps[0].outcome if steps and self._job.spec.backend == "unqueued" else None

    def _look(self) -> None:
        due = time.monotonic() >= self._look_at
        if due or self._supervisor.woken:
            self._supervisor.woken = False
            with contextlib.suppress(OSError):  # a shared home that is away must not end the job
                self._job.refresh()
        if due:
            self._look_at = time.monotonic() + _LOOK_EVERY
            self._publish()
            self._measure()

    def _measure(self, last: bool = False) -> None:
        if not self._metrics:
            return
        while self._metrics.warnings:
            self.steps.news.append(
                Warned(round=self._job.round, text=self._metrics.warnings.pop(0))
            )
        known = self._task.metrics
        changed = {k: v for k, v in self._metrics.values.items() if known.get(k) != v}
        if changed and (last or "stage" in changed or self._clock() >= self._measure_at):
            # On a full disk the news waits, and only the latest figures are worth its room.
            news = self.steps.news = [it for it in self.steps.news if not isinstance(it, Measured)]
            news.append(Measured(task=self._task.index, attempt=self._number, metrics=changed))
            # A long job reports less often, so that its events stay quick to read.
            self._measure_at = self._clock() + min(self._clock() / 120, 10)

    def _obey(self) -> None:
        task = self._task
        if task.attempt != self._number or not task.state.started:
            self._stop(task.outcome or Outcome("lost", "ended from outside"))
        elif task.stopping:
            self._stop(cancellation(task.stopping))
        elif self._supervisor.terminated:
            self._stop(Outcome("lost", "lost: its runner was told to stop, as at a shutdown"))
        self._tell_warnings()
        for request in task.requests[self._requests_seen :]:
            self._requests_seen += 1
            if not self._verdict:
                self._serve(request)

    def _tell_warnings(self) -> None:
        for warning in self._job.warnings[self._warnings_seen :]:
            self._warnings_seen += 1
            self._say(f"warning: job {self._job.id}: {warning}")

    def _serve(self, request: Controlled) -> None:
        steps = self.steps
        if request.command:
            steps.announce(steps.plan.add(request.command, request.token))
        elif request.verb in (JobVerb.CANCEL, JobVerb.WITHDRAW):
            for step in steps.plan.steps:
                if step.number == request.step or (step.token and step.token == request.text):
                    steps.stop(step, cancellation(request))
        elif request.verb == JobVerb.SIGNAL:
            steps.signal(signal.Signals[f"SIG{request.text}"], request.step)
        elif request.verb == JobVerb.CHECKPOINT:
            steps.checkpoint(request.step)
        elif request.verb == JobVerb.PAUSE and self._paused_at is None:
            steps.signal(signal.SIGSTOP)
            self._paused_at = time.monotonic()
            self._notice(request.reason or f"paused by {request.actor}", State.PAUSED)
        elif request.verb == JobVerb.UNPAUSE and self._paused_at is not None:
            steps.signal(signal.SIGCONT)
            self._began += time.monotonic() - self._paused_at
            self._paused_at = None
            self._notice("", State.RUNNING)

    def _enforce(self) -> float:
        """Act on the job's limits, and say how soon they need another look."""
        spec, clock, soonest = self._job.spec.of_task(self._task.index), self._clock(), _LOOK_EVERY
        if self._verdict or self._paused_at is not None:
            return soonest
        if limit := spec.resources.time:
            if clock >= limit:
                self._stop(out_of_time(limit))
            soonest = min(soonest, limit - clock)
        if spec.resources.memory or any(step.spec.memory for step in self.steps.live):
            if (before := time.monotonic()) >= self._weigh_at:
                if verdict := self.steps.enforce_memory(spec.resources.memory):
                    self._stop(verdict)
                self._weigh_at = before + max(_WEIGH_EVERY, 30 * (time.monotonic() - before))
            soonest = min(soonest, self._weigh_at - before)
        return soonest

    def _stop(self, verdict: Outcome) -> None:
        self._verdict = self._verdict or verdict
        leftover = Outcome("cancelled", "its job ended")
        for step in self.steps.plan.steps:
            shares_it = step.running and self._verdict.kind not in ("success", "failed")
            self.steps.stop(step, self._verdict if shares_it else leftover)

    def _clock(self) -> float:
        return (self._paused_at or time.monotonic()) - self._began

    def _say(self, text: str) -> None:
        self.steps.log.say(0, text)
        self._job.wakeups.wake(self._job.id)

    def _notice(self, reason: str, state: State) -> None:
        event = Noticed(task=self._task.index, attempt=self._number, state=state, reason=reason)
        self.steps.news.append(event)

    def _publish(self) -> None:
        for log in self.steps.logs:
            log.publish()

    def _record(self) -> bool:
        """On a full disk the events wait here, and the job goes on."""
        with contextlib.suppress(OSError):
            if self.steps.news:
                self._job.record(*self.steps.news, can_wait=True)
                self.steps.news.clear()
                return True
        return False
