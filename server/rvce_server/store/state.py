"""A job's state, as the sum of its events. No I/O.

Hosts write separately and their clocks differ, so an event may be read late: one that names an
earlier attempt, or asks for a change that `CHANGES` does not list, is passed over.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import CHANGES, State, StepStatus
from rvce.core.model.verbs import JobVerb
from rvce.core.text import some
from rvce_server.store import events
from rvce_server.store.events import Controlled, Event, Outcome, Submission

# An unfinished array is in the first of these states that any of its tasks is in.
_LIVELIEST = [State(name) for name in ("running", "building", "created", "dispatched", "queued")]
_LIVELIEST += [State(name) for name in ("retrying", "unknown", "paused", "held")]


@dataclass(eq=False)
class Task:
    """One task's latest attempt. A job with no array is one task, whose index is None."""

    id: Id
    state: State = State.CREATED
    reason: str = ""
    attempt: int = 1
    round: int = 1  # the last that it was part of
    first_attempt: int = 1  # of this round
    restart: int = 0  # how many of `restarts` this round has used
    before: float = 0  # how long the segments before them ran
    held: Controlled | None = None
    urgent: bool = False  # `rvce job start`
    not_before: float = 0  # the end of a retry's delay
    queued: float | None = None
    start: events.Started | None = None
    outcome: Outcome | None = None  # between attempts, the last attempt's
    ended: float | None = None
    output: int = 0
    stopping: Controlled | None = None  # cancelled, and its runner has yet to finish
    requests: list[Controlled] = field(default_factory=list)  # for this attempt's runner
    steps: dict[int, StepStatus] = field(default_factory=dict)
    commands: dict[str, int] = field(default_factory=dict)  # each `rvce exec` step, by token
    metrics: dict[str, str] = field(default_factory=dict)
    passed: set[str] = field(default_factory=set)  # steps that succeeded when they last ran
    spec: JobSpec | None = None  # the job's, when it last ended

    @property
    def index(self) -> int | None:
        return self.id.task


class JobState:
    def __init__(self, number: int, submission_of: Callable[[int], Submission]) -> None:
        self._submission_of = submission_of
        self.number = number
        self.first = self.submission = submission_of(1)
        self.spec: JobSpec = self.first.spec  # with any alterations
        self.round = 1
        self.bytes_read = 0  # of the stored events
        self.builder: events.Building | None = None
        self.build: events.Built | None = None
        self.tokens = {self.first.token}
        self.notes: list[str] = []
        self.warnings: list[str] = []  # of this round
        indexes = self.spec.tasks.indexes() if self.spec.tasks else [None]
        self.tasks: dict[int | None, Task] = {i: Task(Id(number, i)) for i in indexes}
        self.counts = Counter({State.CREATED: len(self.tasks)})
        self._begin_round(list(self.tasks.values()))

    @property
    def final(self) -> bool:
        return not any(self.counts[state] for state in _LIVELIEST)

    @property
    def state(self) -> State:
        return next((s for s in _LIVELIEST if self.counts[s]), None) or self.decisive().state

    @property
    def has_started(self) -> bool:
        """Whether any task has had a runner in this round."""
        tasks = (task for task in self.tasks.values() if task.round == self.round)
        return any(task.start or task.attempt > task.first_attempt for task in tasks)

    @property
    def has_run(self) -> bool:
        """Whether the latest attempt of any task, of whichever round, has had a runner."""
        return any(task.start for task in self.tasks.values())

    @property
    def is_being_prepared(self) -> bool:
        """Whether its build or its snapshot has yet to end."""
        return bool(self.counts[State.CREATED] + self.counts[State.BUILDING])

    @property
    def ended(self) -> float:
        """When a task last ended, or 0."""
        return max(task.ended or 0 for task in self.tasks.values())

    def spec_of(self, task: Task) -> JobSpec:
        """A task that a rerun left out keeps the spec that it ended with."""
        return task.spec if task.spec and task.round < self.round else self.spec

    def decisive(self) -> Task:
        """The lowest task that failed; failing that, one that was cancelled, or the first."""
        rank = {State.FAILED: 0, State.TIMEOUT: 0, State.CANCELLED: 1}
        return min(self.tasks.values(), key=lambda task: rank.get(task.state, 2))

    def named(self, indexes: tuple[int, ...]) -> list[Task]:
        """Those tasks, or all if there are none."""
        return [self.tasks[i] for i in indexes or self.tasks if i in self.tasks]

    def apply(self, event: Event) -> None:
        if isinstance(event, events.AttemptEvent):
            task = self.tasks.get(event.task)
            if task and event.attempt > task.attempt:
                self._move(task, State.CREATED)
                self._next_attempt(task, event.attempt, event.at)
                self._move(task, State.QUEUED)
            if task and event.attempt == task.attempt:
                self._advance(task, event)
        elif isinstance(event, Controlled):
            self._control(event)
        elif isinstance(event, events.Reran) and event.round > self.round:
            self._rerun(event)
        elif isinstance(event, events.Warned) and event.round == self.round:
            self.warnings += [event.text] * (event.text not in self.warnings)
        elif isinstance(event, events.Building) and event.round == self.round:
            self.builder = event
            for task in self._unbuilt():
                self._move(task, State.BUILDING)
        elif isinstance(event, events.Built) and event.round == self.round and not self.build:
            self.build = event
            for task in self._unbuilt():
                if event.outcome.kind == "success":
                    self._enqueue(task, event.at)
                else:
                    self._finish(task, event.outcome, event.at)

    def _advance(self, task: Task, event: events.AttemptEvent) -> None:
        if isinstance(event, events.StepChanged):
            self._step(task, event)
        elif isinstance(event, events.Measured):
            task.metrics = task.metrics | event.metrics
        elif isinstance(event, events.Noticed):
            if event.state:
                self._move(task, event.state, event.reason)
        elif isinstance(event, events.Started):
            if task.state in (State.CREATED, State.BUILDING):
                self._move(task, State.QUEUED)
            if not task.start and self._move(task, State.RUNNING):
                task.start, task.outcome = event, None
        elif isinstance(event, events.Ended) and not task.state.final:
            task.output = event.output
            if task.start:
                self.spans.append((task.start.at, event.at))
                self.seconds[task.index] += event.at - task.start.at
            if event.retry_at is None or task.stopping:
                self._finish(task, event.outcome, event.at)
            else:
                if event.outcome.restart:
                    task.restart, task.before = event.outcome.restart, self.seconds[task.index]
                self._next_attempt(task, task.attempt + 1, event.at)
                task.outcome, task.not_before = event.outcome, event.retry_at
                self._move(task, State.RETRYING, event.outcome.reason)
                self._enqueue(task, event.at)

    def _step(self, task: Task, event: events.StepChanged) -> None:
        known = task.steps.get(event.step)
        running = event.state is State.RUNNING
        task.steps[event.step] = StepStatus(
            *(f"{task.id}.{event.step}", event.name, event.state, event.exit_code, event.reason),
            started=event.at if running else (known.started if known else None),
            ended=event.at if event.state.final else None,
            cpu_seconds=event.cpu_seconds,
            peak_memory=event.peak_memory,
        )
        if event.token:
            task.commands[event.token] = event.step
        elif event.state is State.SUCCESS:
            task.passed.add(event.name)
        else:
            task.passed.discard(event.name)

    def _control(self, request: Controlled) -> None:
        if request.token and request.token in self.tokens:
            return
        self.tokens.add(request.token)
        if request.alteration:
            too_late = request.alteration.snapshot and self.has_started
            self.spec = self.spec if too_late else request.alteration.applied_to(self.spec)
        elif request.verb == JobVerb.NOTE:
            self.notes.append(request.text)
        else:
            for task in self.named(request.tasks):
                if not task.state.final:
                    self._control_task(task, request)

    def _control_task(self, task: Task, request: Controlled) -> None:
        if request.verb in (JobVerb.HOLD, JobVerb.RELEASE, JobVerb.START):
            task.held = request if request.verb == JobVerb.HOLD else None
            if request.verb == JobVerb.START:
                task.urgent, task.not_before = True, 0
            if task.state.waiting:
                self._enqueue(task, task.queued)
        elif request.verb != JobVerb.CANCEL or request.step:
            if task.state.started or request.verb not in (JobVerb.SIGNAL, JobVerb.CHECKPOINT):
                task.requests.append(request)
        elif task.state.started:
            task.stopping = task.stopping or request
        else:
            self._finish(task, cancellation(request), request.at)

    def _rerun(self, event: events.Reran) -> None:
        self.round, self.builder, self.build = event.round, None, None
        self.submission = self._submission_of(event.round)
        self.spec = self.submission.spec
        self.tokens.add(event.token)
        again = []
        for task, attempt in zip(self.named(event.tasks), event.attempts):
            task.first_attempt, task.round, task.restart, task.before = attempt, event.round, 0, 0
            if attempt > task.attempt:
                self._finish(task, Outcome("lost"), event.at)  # its ending may be read later
                self._move(task, State.CREATED)
                self._next_attempt(task, attempt, event.at)
                again.append(task)
        self._begin_round(again)

    def _begin_round(self, tasks: list[Task]) -> None:
        submission, self.warnings = self.submission, []
        self.spans: list[tuple[float, float]] = []  # when each attempt of this round ran
        self.seconds: dict[int | None, float] = defaultdict(float)  # and for how long, by task
        if submission.origin and (standing := submission.origin.standing):
            self.warnings.append(f"it has the far end's newer {some(standing)}, not what was sent")
        if submission.origin and (unseen := submission.origin.out_of_sight):
            self.warnings.append(
                f"it runs in the workspace, which lacks what job {some(unseen)} makes in its "
                "snapshot. With `snapshot = yes` that is brought in"
            )
        hold = Controlled(submission.at, JobVerb.HOLD, reason="submitted with hold = yes")
        for task in tasks:
            task.held, task.urgent = hold if submission.spec.hold else None, False
            if not submission.prepare:
                self._enqueue(task, submission.at)

    def _unbuilt(self) -> list[Task]:
        return [t for t in self.tasks.values() if t.state in (State.CREATED, State.BUILDING)]

    def _enqueue(self, task: Task, at: float | None) -> None:
        task.queued = at
        if task.held:
            self._move(task, State.HELD, task.held.reason or f"held by {task.held.actor}")
        else:
            state = State.RETRYING if task.outcome and not task.outcome.restart else State.QUEUED
            self._move(task, state, task.outcome.reason if task.outcome else "")

    def _next_attempt(self, task: Task, attempt: int, at: float) -> None:
        task.attempt, task.queued, task.not_before, task.output = attempt, at, 0, 0
        task.start = task.outcome = task.ended = task.stopping = None
        task.requests, task.steps, task.commands = [], {}, {}
        task.metrics = task.metrics if task.restart else {}

    def _finish(self, task: Task, outcome: Outcome, at: float) -> None:
        if self._move(task, outcome.state, outcome.reason):
            task.outcome, task.ended, task.spec = outcome, at, self.spec
            for number, step in task.steps.items():
                if not step.state.final:
                    task.steps[number] = replace(step, state=outcome.state, ended=at)

    def _move(self, task: Task, state: State, reason: str = "") -> bool:
        if state not in CHANGES[task.state]:
            return False
        self.counts[task.state] -= 1
        self.counts[state] += 1
        task.state, task.reason = state, reason
        return True


def cancellation(request: Controlled) -> Outcome:
    by = f"cancelled by {request.actor}" if request.actor else ""
    return Outcome("cancelled", ": ".join(filter(None, [by, request.reason])))
