"""What `restarts` makes of a segment: one attempt of a job that is queued again until it is done.

A segment that leaves work undone always ends as `timeout`, whatever its steps exited with. So a
job can only succeed by finishing unsignalled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rvce.core.model.spec import JobSpec
from rvce.core.model.status import State
from rvce.core.text import plural
from rvce_server.runner import plan
from rvce_server.store.events import AttemptEvent, Ended, Event, Outcome, StepChanged
from rvce_server.store.state import JobState, Task


def unfinished(job: JobState, task: Task, why: str) -> Outcome:
    """The outcome of a segment that left work undone: the next restart, if there is one."""
    allowed = job.spec.restarts or 0
    if task.restart < allowed:
        return Outcome("timeout", why, restart=task.restart + 1)
    advice = f"To go on from there: `{_rerun_command(job, task)}`"
    return Outcome("timeout", f"unfinished after {plural(allowed, 'restart')}: {why}. {advice}")


def judged(job: JobState, task: Task, outcome: Outcome) -> Outcome:
    """The outcome of an attempt that a scheduler ended, when its runner could not say so."""
    if job.spec.restarts is not None and task.start and outcome.kind == "timeout":
        return unfinished(job, task, outcome.reason)
    return outcome


def finished_steps(history: Iterable[Event], task: Task) -> set[str]:
    """The steps that earlier segments saw through.

    An attempt that was retried before the first restart does not count: its retry began afresh.
    """
    own = [
        event
        for event in history
        if isinstance(event, AttemptEvent)
        and event.task == task.index
        and task.first_attempt <= event.attempt < task.attempt
    ]
    restarted = (it.attempt for it in own if isinstance(it, Ended) and it.outcome.restart)
    first = min(restarted, default=task.attempt)
    states = {
        it.name: it.state
        for it in sorted(own, key=lambda event: event.attempt)  # hosts' clocks may differ
        if isinstance(it, StepChanged) and not it.token and it.attempt >= first
    }
    return {name for name, state in states.items() if state is State.SUCCESS}


def advise(spec: JobSpec, notice: Callable[[str], None]) -> None:
    """Say what `restarts` cannot do for this job, as its back end has admitted it."""
    if all(own.resources.time for own in spec.shapes().values()):
        return
    if spec.backend == "builtin":
        by_hand = " but after `rvce job checkpoint`" * bool(spec.checkpoint_signal)
        notice(f"`restarts` does nothing{by_hand}, since the job has no time limit. Set `time`")
    elif spec.checkpoint_before:
        notice(
            "the job has no `time`, so it will be restarted at the queue's limit without its "
            "`checkpoint` signal. Set `time` to that limit"
        )


def _rerun_command(job: JobState, task: Task) -> str:
    """Only `--from-step` keeps a snapshot as it was left, and the finished steps."""
    command = f"rvce job rerun {task.id}"
    if not (job.spec.snapshot or job.spec.steps):
        return command
    steps = plan.declared(job.spec)
    known = {number: step.state for number, step in task.steps.items()}
    begun = [it for it in steps if known.get(it.number) in (State.TIMEOUT, State.RUNNING)]
    left = [it for it in steps if known.get(it.number) is not State.SUCCESS]
    return f"{command} --from-step {(begun or left or steps[::-1])[0].spec.name}"
