"""The steps of a job that has a `checkpoint` signal or `restarts`.

A program that hears the signal may save its work and exit 0, so with `restarts` a step that heard
it never counts as done. No step begins once such a step has ended, nor after the signal was due.
The plan still gets each step's own outcome, from which a scheduler's cancel can be told.
"""

from __future__ import annotations

import signal
import time
from dataclasses import replace

from rvce.core.log import suppressed
from rvce.core.model.spec import JobSpec
from rvce.core.model.verbs import JobVerb
from rvce_server.runner import plan
from rvce_server.runner.allocation import Allocation
from rvce_server.runner.checkpoints import restarts
from rvce_server.runner.plan import Step
from rvce_server.runner.steps import Steps, out_of_time
from rvce_server.runner.supervisor import Child, Supervisor, patiently
from rvce_server.store.events import Noticed, Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task, cancellation

_SIGNALLED = "ended after its checkpoint signal"
_MAY_BE_UNFINISHED = (
    f"it {_SIGNALLED}, and may be unfinished. With `restarts` in [job] it would be queued again"
)
_PUT_OFF = Outcome("cancelled", "left for the next segment")
_CUT_OFF = Outcome("timeout", "ended as its job was being stopped")
_TIME_TO_SUBMIT = 30.0  # of a cluster's limit, for stopping the steps and queueing the restart
_TERM_LEAD = 2.0  # by how much a scheduler's TERM may reach a step before it reaches the runner


class CheckpointedSteps(Steps):
    """An attempt's steps, with the checkpoint signal and what it means for their endings."""

    def __init__(
        self, job: Job, task: Task, allocation: Allocation, supervisor: Supervisor
    ) -> None:
        super().__init__(job, task, allocation, supervisor)
        name = job.spec.checkpoint_signal
        self._signal = signal.Signals[f"SIG{name}"] if name else None
        self._restarts = job.spec.restarts
        self._granted_at = time.monotonic()
        self._has_begun = self._was_due = self._has_put_off = False
        self._listeners: dict[Step, set[Step]] = {}  # those that got the signal on a step's behalf
        self._signalled: dict[Step, Outcome] = {}
        self._unsignalled: dict[Step, float] = {}  # when each ended by itself, or at its own limit
        self._stopped_at: float | None = None  # by a signal to the runner
        self._last_end = 0.0

    @property
    def _spec(self) -> JobSpec:
        """The task's own, with any alterations."""
        return self._job.spec.of_task(self._task.index)

    def start_ready(self, env: dict[str, str], clock: float) -> None:
        if self._task.restart and not self._has_begun:
            self._carry_on()
        self._has_begun = True
        super().start_ready(env | {"RVCE_RESTART": str(self._task.restart)}, clock)

    def checkpoint(self, only: int | None = None) -> None:
        assert self._signal
        name, heard = self._signal.name, self.signal(self._signal, only, must_catch=True)
        reason = f"sent {name}" if heard else f"no process handles {name}, so it was not sent"
        self.news.append(Noticed(task=self._task.index, attempt=self._attempt, reason=reason))

    def signal(self, number: int, only: int | None = None, *, must_catch: bool = False) -> bool:
        """The checkpoint signal counts as such when `rvce job signal` sends it, too."""
        deliver = super().signal
        if number != self._signal:
            return deliver(number, only, must_catch=must_catch)
        chosen = [step for step in self.live if only in (None, step.number)]
        told = {step for step in chosen if deliver(number, step.number, must_catch=must_catch)}
        for step in self.live:  # it may be waiting for one that it added with `rvce exec`
            own = {other for other in told if other is step or other.command}
            self._listeners.setdefault(step, set()).update(own)
        return bool(told)

    def enforce_time(self, clock: float) -> float:
        soonest, spec = super().enforce_time(clock), self._spec
        if not (limit := spec.resources.time):
            return soonest
        if self._signal and spec.checkpoint_before and not self._was_due:
            soonest = min(soonest, left := limit - spec.checkpoint_before - clock)
            if left <= 0:
                self._was_due = True
                self.checkpoint()
                if self._task.restart < (self._restarts or 0):
                    self._put_off_the_rest()
        if self._allocation.host and self._task.restart < (self._restarts or 0):
            soonest = min(soonest, self._stop_ahead_of_the_scheduler(limit))
        return soonest

    def announce(
        self, step: Step, outcome: Outcome | None = None, child: Child | None = None
    ) -> None:
        if outcome and child and not step.command:
            outcome = self._note_ending(step, outcome)
        super().announce(step, outcome, child)

    def stop(self, step: Step, verdict: Outcome) -> None:
        if verdict.kind == "lost":
            self._stopped_at = self._stopped_at or time.monotonic()
        super().stop(step, verdict)

    def conclude(self, outcome: Outcome) -> Outcome:
        ending = super().conclude(outcome)
        if self._restarts is None:
            self._warn_if_signalled(ending)
            return ending
        if ending != outcome or self._supervisor.terminated:
            self._doubt_the_last_endings(ending)
        if ending.requeued or ending.kind in ("cancelled", "memory"):
            return ending
        if not (why := self._why_unfinished(ending)):
            return ending
        if self._task.stopping:
            return cancellation(self._task.stopping)
        if fault := self._fault():
            note = f"; not restarted, since step {fault.spec.name} did not succeed"
            return replace(ending, reason=ending.reason + note * bool(self._job.spec.steps))
        return restarts.unfinished(self._job, self._task, why)

    def _carry_on(self) -> None:
        """Begin a later segment, without the steps that are done."""
        self.log.say(0, f"restart {self._task.restart} of {self._restarts}")
        self._job.wakeups.wake(self._job.id)
        done = restarts.finished_steps(self._job.history(), self._task)
        for step in self.plan.steps:
            if step.spec.name in done and not (step.command or step.outcome):
                self.end(step, plan.KEPT)

    def _put_off_the_rest(self) -> None:
        """The plan takes them for done, so that its outcome is that of the steps which ran."""
        for step in self.plan.steps:
            if not (step.command or step.running or step.outcome):
                self._has_put_off = True
                self.plan.end(step, plan.KEPT)
                self.announce(step, _PUT_OFF)

    def _stop_ahead_of_the_scheduler(self, limit: float) -> float:
        """A scheduler may leave no time to submit the restart. Returns how long is left."""
        to_save = self._job.spec.checkpoint_before or limit
        margin = min(_TIME_TO_SUBMIT, limit / 10, to_save / 4)
        if (left := self._granted_at + limit - margin - time.monotonic()) > 0:
            return left
        self._put_off_the_rest()
        for step in list(self.live):
            self.stop(step, out_of_time(limit))
        return float("inf")

    def _note_ending(self, step: Step, outcome: Outcome) -> Outcome:
        """Returns the outcome to record for a declared step that ran."""
        self._last_end = time.monotonic()
        listeners, number = self._listeners.get(step, ()), self._signal or 0
        heard = any(self._allocation.was_delivered(it.number, number) for it in listeners)
        if heard and outcome.kind not in ("cancelled", "memory"):
            self._signalled[step] = outcome
            if self._restarts is None:
                return outcome
            self._put_off_the_rest()
            return Outcome("timeout", _after_the_signal(outcome), outcome.exit_code)
        if outcome.kind != "lost" and outcome != out_of_time(self._spec.resources.time or 0):
            self._unsignalled[step] = self._last_end
        if self._restarts is not None and self._supervisor.terminated and outcome.kind == "success":
            return _CUT_OFF  # now, since the runner may not live to doubt it
        return outcome

    def _doubt_the_last_endings(self, ending: Outcome) -> None:
        """A program may answer a scheduler's TERM by exiting 0, or by failing."""
        if ending.kind in ("timeout", "lost"):
            since = (self._stopped_at or self._last_end) - _TERM_LEAD
            self.news.clear()  # they have been recorded, or given up
            for step in [step for step, at in self._unsignalled.items() if at >= since]:
                del self._unsignalled[step]
                self.announce(step, _CUT_OFF)
            if self.news:
                patiently(lambda: self._job.record(*self.news))

    def _why_unfinished(self, ending: Outcome) -> str:
        """Empty unless a restart would have more to do."""
        if ending.kind == "timeout":
            return ending.reason
        if not self._signalled:
            return "its next step was too near the time limit to begin" * self._has_put_off
        step, outcome = next(iter(self._signalled.items()))
        subject = f"step {step.spec.name}" if self._job.spec.steps else "it"
        return f"{subject} {_after_the_signal(outcome)}"

    def _fault(self) -> Step | None:
        """A step that failed for a reason of its own, which a restart would not mend."""
        cancelled = {it.step for it in self._task.requests if it.verb == JobVerb.CANCEL}
        for step in self.plan.steps:
            if step.command or not step.outcome or step.outcome.kind == "success":
                continue
            if step.number in cancelled or step in self._unsignalled:
                return step
        return None

    def _warn_if_signalled(self, ending: Outcome) -> None:
        is_last = ending.kind == "success" or (
            ending.kind == "failed" and not self._job.spec.retry.count
        )
        if self._signalled and is_last:
            self.log.say(0, f"warning: job {self._job.id}: {_MAY_BE_UNFINISHED}")
            self.log.publish()
            with suppressed("warning of an unfinished job", OSError):
                self._job.warn(_MAY_BE_UNFINISHED)


def _after_the_signal(outcome: Outcome) -> str:
    return f"{_SIGNALLED} ({outcome.reason})" if outcome.reason else _SIGNALLED
