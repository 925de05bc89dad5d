"""What the allocations of all schedulers have in common."""

from __future__ import annotations

import abc
import os
import re
import sys
import time
from pathlib import Path

from rvce.core.model.spec import Resources
from rvce.core.storage import durable
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import DIALECT
from rvce_server.runner.allocation import Allocation
from rvce_server.store.events import Outcome
from rvce_server.store.job import Job
from rvce_server.store.state import Task
from rvce_server.system import parts

# With the scheduler's own, these describe the allocation, so they outrank the login shell's.
_GRANTED = r"CUDA_VIS|ROCR_VIS|GPU_DEVICE|(TMPDIR|HOSTNAME)$"


class ClusterAllocation(Allocation, abc.ABC):
    """The runner's view of what a scheduler granted. `log` is the batch job's own output."""

    def __init__(self, scheduler: SchedulerCommands, job: Job, task: Task, log: Path) -> None:
        login, granted = job.login().env, f"{_GRANTED}|{scheduler.dialect.job_variables}"
        env = {k: v for k, v in os.environ.items() if k not in login or re.match(granted, k)}
        env |= {parts.PYTHON: sys.executable, DIALECT: scheduler.dialect.name}
        super().__init__(env, os.environ.get(scheduler.dialect.node_variable, ""))
        self._scheduler, self._job, self._task, self._log = scheduler, job, task, log
        self._folder = durable.private_folder(job.attempt_folder(task))
        self._began = time.monotonic()
        self.requeued = False  # the scheduler means to start this batch job again

    @property
    def _asked(self) -> Resources:
        """What this task asks for, with any alterations."""
        return self._job.spec.of_task(self._task.index).resources

    def conclude(self, outcome: Outcome, terminated: bool) -> Outcome:
        return outcome if self._task.stopping else self._explain(outcome, terminated)

    @abc.abstractmethod
    def _explain(self, outcome: Outcome, terminated: bool) -> Outcome:
        """The true outcome of an attempt, since the scheduler may have ended it."""
