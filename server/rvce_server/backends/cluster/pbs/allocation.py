"""Inside a PBS job: its node file, and why it ended."""

from __future__ import annotations

import os
import re
import resource
import time
from pathlib import Path

from rvce.core.errors import BackendError, RvceError
from rvce.core.log import suppressed
from rvce.core.storage import durable
from rvce.core.text import size_text
from rvce_server.backends.cluster import witness
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.node.allocation import ClusterAllocation
from rvce_server.backends.cluster.pbs.dialect import TIMEOUT
from rvce_server.backends.cluster.submissions import Submissions
from rvce_server.backends.cluster.submitting import Submitter
from rvce_server.runner import shell
from rvce_server.runner.allocation import Share
from rvce_server.runner.checkpoints import restarts
from rvce_server.store.events import Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task

# How runtimes and the C library word a failed allocation.
_NO_MEMORY = re.compile(
    r"(?i)MemoryError|bad_alloc|(cannot|could not|unable to|failed to) allocate|out of memory"
    r"|memory allocation.* failed|memory exhausted|insufficient virtual memory"
)


class Allocation(ClusterAllocation):
    def __init__(self, scheduler: SchedulerCommands, job: Job, task: Task, log: Path) -> None:
        super().__init__(scheduler, job, task, log)
        witness.start(self._folder, self._as_witnessed, self._restart)

    def wrap(self, share: Share, argv: list[str], env: dict[str, str]) -> list[str]:
        """Steps run on the first node. TORQUE lists a node for each CPU, but MPI wants ranks."""
        env["PBS_O_WORKDIR"] = str(self._job.run_folder(self._task))
        with suppressed("writing the node file", KeyError, OSError):
            slots = Path(self.env["PBS_NODEFILE"]).read_text().split()
            if self._scheduler.dialect.name == "TORQUE":
                slots = slots[:: self._asked.cpus or 1]
            path = self._folder / "nodes"
            durable.write_file(path, "".join(f"{slot}\n" for slot in slots).encode(), flush=False)
            env["RVCE_NODEFILE"] = str(path)
        return argv

    def on_each_node(self) -> tuple[int, list[str]]:
        if not (listed := os.environ.get("PBS_NODEFILE")):
            return super().on_each_node()
        return len(set(Path(listed).read_text().split())), ["pbsdsh", "--"]  # once for each slot

    def _explain(self, outcome: Outcome, terminated: bool) -> Outcome:
        if outcome.kind in ("timeout", "memory"):
            return outcome
        if not terminated:
            return self._for_want_of_memory(outcome) if outcome.kind == "failed" else outcome
        limit = self._known_limit()
        # The queue may have set the limit, or an operator changed it.
        with suppressed("asking for the job's walltime", BackendError):
            for entry in self._scheduler.entries([os.environ.get("PBS_JOBID", "")]):
                limit = -1 if entry.failure == "timeout" else entry.limit or limit
        return self._stopped(limit)

    def _as_witnessed(self) -> Outcome:
        with suppressed("reading the job's events", RvceError, OSError):
            self._job.refresh()
        return self._stopped(self._known_limit())

    def _restart(self) -> None:
        """Do for a runner that was killed at the time limit what no client may be there to do."""
        job, task = self._job, self._task
        if not (word := witness.word(self._folder)) or self._folder != job.attempt_folder(task):
            return  # a poll has seen to it
        if (outcome := restarts.judged(job, task, word)).restart:
            with suppressed("submitting from the node", RvceError, OSError):
                job.end(task, task.attempt, outcome)
                Submitter(self._scheduler, Submissions(job)).submit([task])

    def _known_limit(self) -> float:
        return self._asked.time or float(os.environ.get("PBS_WALLTIME") or 0)

    def _stopped(self, limit: float) -> Outcome:
        # PBS's clock started before this one, with the prologue.
        if limit and time.monotonic() - self._began > limit - min(60, limit / 4):
            return Outcome(*TIMEOUT)
        return Outcome("cancelled", "stopped by PBS: by qdel, or for passing one of its limits")

    def _for_want_of_memory(self, failure: Outcome) -> Outcome:
        """TORQUE enforces `mem` as `ulimit -d`, so it is the program that fails, and says why."""
        limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
        said = shell.end_of(self._folder / "output")
        if limit != resource.RLIM_INFINITY and _NO_MEMORY.search(said):
            return Outcome("memory", f"ran out of memory, at PBS's limit of {size_text(limit)}")
        return failure
