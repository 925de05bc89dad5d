"""Which of an attempt's steps may start, and what their endings mean for the job. No I/O."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import dataclass

from rvce.core.model.spec import Command, JobSpec, StepSpec
from rvce.core.text import plural, size_text
from rvce_server.store.events import Outcome

KEPT = Outcome("success", "kept from an earlier attempt", 0)


@dataclass(eq=False)
class Step:
    number: int
    spec: StepSpec
    command: Command | None = None  # for a step that `rvce exec` added,
    token: str = ""  # and that request's token
    running: bool = False
    outcome: Outcome | None = None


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
    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self.steps = declared(spec)
        self._named = {step.spec.name: step for step in self.steps}
        self._failed: Step | None = None

    def kept(self, from_step: str, passed: Collection[str]) -> list[Step]:
        """What `--from-step` skips: all before that step, and what succeeded beside it."""
        before = self._before(from_step)
        return [
            step
            for name, step in self._named.items()
            if name in before
            or (name in passed and name != from_step and from_step not in self._before(name))
        ]

    def add(self, command: Command, token: str) -> Step:
        name = command.name or command.argv[0].rpartition("/")[2]
        limits = (command.cpus, command.ranks, command.memory, command.time)
        spec = StepSpec(name, f"{shlex.join(command.argv)}\n", *limits)
        number = max([1, *(step.number for step in self.steps)]) + 1
        self.steps.append(Step(number, spec, command, token))
        return self.steps[-1]

    def waiting(self) -> list[Step]:
        return [step for step in self.steps if not step.running and not step.outcome]

    def next_to_start(self) -> Step | None:
        """The first step whose turn has come and that fits beside those that are running."""
        running = [step for step in self.steps if step.running]
        for step in self.waiting():
            ready = all(other.outcome for other in self._after(step))
            if ready and self._fits(step, running):
                return step
        return None

    def next_to_drop(self) -> tuple[Step, Outcome] | None:
        """A step that comes after one which did not succeed."""
        for step in self.waiting():
            for other in self._after(step):
                if other.outcome and other.outcome.kind != "success":
                    return step, Outcome("cancelled", f"step {other.spec.name} did not succeed")
        return None

    def end(self, step: Step, outcome: Outcome) -> None:
        step.running, step.outcome = False, outcome
        if not step.command and outcome.kind != "success":
            worst = self._failed and self._failed.outcome
            if not worst or worst.kind == "cancelled" != outcome.kind:
                self._failed = step

    def outcome(self) -> Outcome | None:
        """The job's, once the declared steps are over. `rvce exec` steps have no say in it."""
        if self._spec.alloc or not all(step.outcome for step in self._named.values()):
            return None
        if not self._failed or not (failure := self._failed.outcome):
            return Outcome("success", exit_code=0)
        where = f"step {self._failed.spec.name}: " if self._spec.steps else ""
        return Outcome(failure.kind, where + failure.reason, failure.exit_code)

    def size(self, step: Step) -> tuple[int, int]:
        """CPUs for each rank, and ranks. What a step leaves unset is the job's, where it fits."""
        job, own = self._spec.resources, step.spec
        whole = not (own.cpus or step.command)
        ranks = own.ranks or (job.ranks if whole else None) or 1
        cpus = own.cpus or job.cpus or 1
        if (
            most := self._spec.resources.asked_cpus
        ):  # a rehearsal's job may be smaller than its steps ask
            ranks = min(ranks, most)
            cpus = min(cpus, most // ranks)
        return cpus, ranks

    def _after(self, step: Step) -> list[Step]:
        return [self._named[name] for name in step.spec.after if name in self._named]

    def _before(self, name: str) -> set[str]:
        found = self._after(self._named[name])
        for step in found:
            found += [other for other in self._after(step) if other not in found]
        return {step.spec.name for step in found}

    def _fits(self, step: Step, running: list[Step]) -> bool:
        """A declared step counts one CPU unless it says more; an added one only what it says.

        An added step does not wait for the declared ones, since one of them may be waiting for it.
        """
        rivals = [step, *(other for other in running if other.command or not step.command)]
        cpus = [each.spec.asked_cpus or int(not each.command) for each in rivals]
        memory = [each.spec.memory or 0 for each in rivals]
        limits = ((cpus, self._spec.resources.asked_cpus), (memory, self._spec.resources.memory))
        return all(
            not most or sum(asked) <= most or not asked[0] or sum(asked) == asked[0]
            for asked, most in limits
        )
