"""Which of an attempt's steps may start, and what their endings mean for the job. No I/O."""

from __future__ import annotations

import heapq
import shlex
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Optional

from rvce.core.model.spec import Command, JobSpec, StepSpec
from rvce.core.text import plural, size_text
from rvce_server.store.events import Outcome

KEPT = Outcome("success", "kept from an earlier attempt", 0)
Place = tuple[Optional[int], tuple[int, ...]]  # a `Share`'s node and GPUs


@dataclass(eq=False)
class Step:
    number: int
    spec: StepSpec
    command: Command | None = None  # for a step that `rvce exec` added,
    token: str = ""  # and that request's token
    running: bool = False
    outcome: Outcome | None = None
    place: Place = (None, ())

    def __lt__(self, other: Step) -> bool:
        return self.number < other.number


def declared(spec: JobSpec) -> list[Step]:
    """Step 1 is `[run]`, and `[step]` sections count from 2 even where there is no `[run]`."""
    steps = [Step(number, step) for number, step in enumerate(spec.steps, 2)]
    if spec.run is None:
        return steps
    return [Step(1, StepSpec("run", spec.run, after=spec.run_after)), *steps]


def excess(spec: JobSpec, step: StepSpec | Command) -> str | None:
    """Why the step would outgrow the job, if it would."""
    job = spec.resources
    cpus, has = step.total_cpus, spec.resources.asked_cpus
    if has and cpus > has:
        return f"asks for {plural(cpus, 'CPU')}, and the job has {has}"
    if job.memory and step.memory and step.memory > job.memory:
        return f"asks for {size_text(step.memory)}, and the job has {size_text(job.memory)}"
    return None


class Plan:
    def __init__(self, spec: JobSpec, nodes: int = 1) -> None:
        self._spec, self._nodes = spec, nodes
        self.steps = declared(spec)
        self._named = {step.spec.name: step for step in self.steps}
        self._failed: Step | None = None
        self._open = len(self.steps)  # declared steps that have not ended
        self._running: set[Step] = set()
        self._followers: dict[Step, list[Step]] = {step: [] for step in self.steps}
        self._awaited = {step: set(self._after(step)) for step in self.steps}
        self._ready: dict[object, list[Step]] = {}  # heaps, by what the steps ask for
        self._doomed: deque[tuple[Step, Outcome]] = deque()
        for step in self.steps:
            for other in self._awaited[step]:
                self._followers[other].append(step)
            self._offer(step)

    def kept(self, from_step: str, passed: Collection[str]) -> list[Step]:
        """What `--from-step` skips: all before that step, and what succeeded beside it."""
        start = self._named[from_step]
        before = _reached(start, self._after) - {start}
        after = _reached(start, self._followers.__getitem__)
        beside = {step for name, step in self._named.items() if name in passed} - after
        return sorted(before | beside)

    def add(self, command: Command, token: str) -> Step:
        program, script = command.argv[0], shlex.join(command.argv)
        if len(command.argv) == 1:  # shell text, unless a program has just that name
            script = f"if command -v -- {script} >/dev/null; then {script}; else eval {script}; fi"
            program = (program.split() or [""])[0]
        name = command.name or program.rpartition("/")[2]
        limits = (command.cpus, command.ranks, command.memory, command.time)
        spec = StepSpec(name, f"{script}\n", *limits)
        number = self.steps[-1].number + 1 if self.steps else 2
        self.steps.append(Step(number, spec, command, token))
        self._offer(self.steps[-1])
        return self.steps[-1]

    def next_to_start(self) -> Step | None:
        """The first step whose turn has come and that fits beside those that are running."""
        for heap in self._ready.values():
            while heap and (heap[0].running or heap[0].outcome):
                heapq.heappop(heap)
        return min(
            filter(self._fits, (heap[0] for heap in self._ready.values() if heap)), default=None
        )

    def next_to_drop(self) -> tuple[Step, Outcome] | None:
        """A step that comes after one which did not succeed."""
        while self._doomed and self._doomed[0][0].outcome:
            self._doomed.popleft()
        return self._doomed[0] if self._doomed else None

    def start(self, step: Step) -> None:
        step.running = True
        self._running.add(step)

    def end(self, step: Step, outcome: Outcome) -> None:
        step.running, step.outcome = False, outcome
        self._running.discard(step)
        self._open -= not step.command
        for follower in self._followers.get(step, ()):
            if outcome.kind == "success":
                self._awaited[follower].discard(step)
                self._offer(follower)
            else:
                why = Outcome("cancelled", f"step {step.spec.name} did not succeed")
                self._doomed.append((follower, why))
        if not step.command and outcome.kind != "success":
            worst = self._failed and self._failed.outcome
            if not worst or worst.kind == "cancelled" != outcome.kind:
                self._failed = step

    def outcome(self) -> Outcome | None:
        """The job's, once the declared steps are over. `rvce exec` steps have no say in it."""
        if self._spec.alloc or self._open:
            return None
        if not self._failed or not (failure := self._failed.outcome):
            return Outcome("success", exit_code=0)
        where = f"step {self._failed.spec.name}: " if self._spec.steps else ""
        return replace(failure, reason=where + failure.reason)

    def size(self, step: Step) -> tuple[int, int]:
        """CPUs for each rank, and ranks. What a step leaves unset is the job's, where it fits."""
        job, own = self._spec.resources, step.spec
        whole = not (own.cpus or own.gpus or step.command)
        ranks = own.ranks or (job.ranks if whole else None) or 1
        cpus = own.cpus or job.cpus or 1
        if most := job.asked_cpus:  # a rehearsal's job may be smaller than its steps ask
            ranks = min(ranks, most)
            cpus = min(cpus, most // ranks)
        return cpus, ranks

    def _after(self, step: Step) -> list[Step]:
        return [self._named[name] for name in step.spec.after if name in self._named]

    def _offer(self, step: Step) -> None:
        if not self._awaited.get(step):
            asks = (
                step.spec.cpus,
                step.spec.ranks,
                step.spec.memory,
                step.spec.gpus,
                not step.command,
            )
            heapq.heappush(self._ready.setdefault(asks, []), step)

    def _fits(self, step: Step) -> bool:
        """A declared step counts one CPU unless it says more; an added one only what it says.

        An added step does not wait for the declared ones, since one of them may be waiting for it.
        """
        if self._spec.resources.gpus and self._spec.steps:
            from rvce_server.runner.parallel import gpus

            if not (place := gpus.place(self._spec, self._nodes, step, self._running, self.size)):
                return False
            step.place = place
        if not (self._spec.resources.asked_cpus or self._spec.resources.memory):
            return True
        rivals = [step, *(other for other in self._running if other.command or not step.command)]
        cpus = [each.spec.asked_cpus or int(not each.command) for each in rivals]
        memory = [each.spec.memory or 0 for each in rivals]
        limits = ((cpus, self._spec.resources.asked_cpus), (memory, self._spec.resources.memory))
        return all(
            not most or sum(asked) <= most or not asked[0] or sum(asked) == asked[0]
            for asked, most in limits
        )


def _reached(start: Step, next_to: Callable[[Step], list[Step]]) -> set[Step]:
    found, pending = {start}, [start]
    while pending:
        new = set(next_to(pending.pop())) - found
        found |= new
        pending += new
    return found
