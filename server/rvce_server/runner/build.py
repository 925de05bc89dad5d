"""What comes before the queue: the build, then the snapshot. Then the job goes to its back end.

Both happen under one lock on the workspace, so that two builds there never overlap. A job
whose files were set aside builds in its own folder, and waits for nobody.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from rvce.core.model.status import State
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.storage.process import Process
from rvce_server.runner import shares, shell, toolchain
from rvce_server.runner.supervisor import Child, Supervisor, failure, patiently
from rvce_server.store import leases
from rvce_server.store.events import Building, Built, Outcome
from rvce_server.store.job import Job
from rvce_server.store.output import LogWriter

_LOOK_EVERY = 0.5
_TRY_EVERY = 0.05


def run(job: Job, hand_over: Callable[[Job], None]) -> None:
    """Build, in the main thread of a process with no other children. A twin does nothing."""
    job.refresh()
    start = Building(round=job.round, runner=Process.current())
    if chain := job.round == 1 and job.first.origin and job.first.origin.chain:
        from rvce_server.runner.chains import building

        if building.follow(job, hand_over):
            return
    if not job.counts[State.CREATED] or not patiently(lambda: job.claim_build(start)):
        return
    build = _Build(job)
    try:
        build.rest = building.claim(job, start) if chain else []
        outcome = build.run()
    except Exception as error:
        outcome = failure(error, job)
    build.log.publish()
    durable.remove_tree(job.incoming_folder())
    usage = (build.child.cpu_seconds, build.child.peak_memory) if build.child else (None, None)
    ending = Built(round=start.round, outcome=outcome, cpu_seconds=usage[0], peak_memory=usage[1])
    patiently(lambda: job.end_build(ending))
    hand_over(job)
    if chain:
        building.conclude(job, build.rest, ending, hand_over)


def is_in_place(job: Job) -> bool:
    """Whether the workspace's last build was of this job's files, and the same as its own."""
    mark = _built_mark(job)
    return mark.exists() and mark.read_bytes() == _what_is_built(job)


def _built_mark(job: Job) -> Path:
    return Path(job.spec.workspace, ".rvce", "built")


def _what_is_built(job: Job) -> bytes:
    origin = job.submission.origin
    return f"{leases.build_digest(job.spec)} {origin.version_text if origin else ''}".encode()


class _Build:
    def __init__(self, job: Job) -> None:
        self._job, self._round = job, job.round
        self._folder = job.build_folder()
        self.log = LogWriter(self._folder)
        self.child: Child | None = None
        self.rest: list[Job] = []  # of its chain

    def run(self) -> Outcome:
        job, outcome = self._job, Outcome("success", exit_code=0)
        aside = bool(job.submission.origin and job.submission.origin.aside)
        with contextlib.ExitStack() as stack:
            with Supervisor() as supervisor:
                if aside:
                    from rvce_server.runner.snapshots import taking

                    taking.move_in(job)
                else:
                    stack.enter_context(self._turn(supervisor))
                if job.spec.builds and not self._given_up(supervisor):
                    with shares.watched(job):
                        outcome = (self._build if aside else self._build_in_place)(supervisor)
            outcome = self._given_up(supervisor) or outcome
            if self.rest and outcome.kind == "success":
                from rvce_server.runner.chains import building

                building.share_environment(job, self.rest)
            if job.spec.snapshot and outcome.kind == "success":
                from rvce_server.runner.snapshots import common

                common.take(job, self.rest, self._say)
        return outcome

    def _build_in_place(self, supervisor: Supervisor) -> Outcome:
        mark = _built_mark(self._job)
        mark.unlink(missing_ok=True)
        outcome = self._build(supervisor)
        if outcome.kind == "success":
            with durable.if_there_is_room():
                durable.write_file(mark, _what_is_built(self._job), flush=False)
        return outcome

    @contextlib.contextmanager
    def _turn(self, supervisor: Supervisor) -> Iterator[None]:
        lock = Lock(durable.private_folder(Path(self._job.spec.workspace, ".rvce")) / "building")
        waited = 0.0
        while not lock.take() and not self._given_up(supervisor):
            if waited < 1 <= waited + _TRY_EVERY:
                self._say("waiting for another build in this workspace")
            supervisor.wait(_TRY_EVERY)
            waited += _TRY_EVERY
        try:
            yield
        finally:
            lock.release()

    def _build(self, supervisor: Supervisor) -> Outcome:
        job = self._job
        marks = {"RVCE_STEP_ID": f"{job.id}.0", "RVCE_RUNNER": str(self._folder)}
        prelude = toolchain.build_prelude(job.spec, toolchain.built_in(job))
        argv = shell.command(job, self._folder / "build.sh", job.spec.build, prelude)
        self.child = supervisor.spawn(argv, shell.environment(job, None, marks), self._print)
        while not (outcome := self.child.outcome):
            if self._given_up(supervisor):
                supervisor.terminate(self.child)
            supervisor.wait(_LOOK_EVERY)
        if outcome.kind == "success":
            return outcome
        outcome = shell.located(outcome, job.spec, self._folder / "build.sh", job.spec.build)
        return replace(outcome, reason=f"the build failed: {outcome.reason}")

    def _given_up(self, supervisor: Supervisor) -> Outcome | None:
        self._job.refresh()
        if self._job.round != self._round or not self._job.counts[State.BUILDING]:
            return Outcome("cancelled")
        if supervisor.terminated:
            return Outcome("lost", "lost: its build was told to stop, as at a shutdown")
        return None

    def _say(self, text: str) -> None:
        self.log.say(1, text)
        self._job.wakeups.wake(self._job.id)

    def _print(self, stream: int, data: bytes) -> None:
        self.log.write(1, stream, data)
        self._job.wakeups.wake(self._job.id)
