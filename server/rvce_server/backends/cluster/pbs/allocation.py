"""Inside a PBS job: its node file, and why it ended."""

from __future__ import annotations

import os
import time
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.storage import durable
from rvce_server.backends.cluster.node.allocation import ClusterAllocation
from rvce_server.runner.allocation import Share
from rvce_server.store.events import Outcome


class Allocation(ClusterAllocation):
    def wrap(self, share: Share, argv: list[str], env: dict[str, str]) -> list[str]:
        """Steps run on the first node. TORQUE lists a node for each CPU, but MPI wants ranks."""
        env["PBS_O_WORKDIR"] = str(self._job.run_folder(self._task))
        with suppressed("writing the node file", KeyError, OSError):
            slots = Path(self.env["PBS_NODEFILE"]).read_text().split()
            if self._scheduler.dialect.name == "TORQUE":
                slots = slots[:: self._job.spec.resources.cpus or 1]
            path = self._folder / "nodes"
            durable.write_file(path, "".join(f"{slot}\n" for slot in slots).encode(), flush=False)
            env["RVCE_NODEFILE"] = str(path)
        return argv

    def on_each_node(self) -> tuple[int, list[str]]:
        if not (listed := os.environ.get("PBS_NODEFILE")):
            return super().on_each_node()
        return len(set(Path(listed).read_text().split())), ["pbsdsh", "--"]  # once for each slot

    def _explain(self, outcome: Outcome, terminated: bool) -> Outcome:
        if not terminated:
            return outcome
        limit = self._job.spec.resources.time
        # PBS's clock started before this one, with the prologue.
        if limit and time.monotonic() - self._began > limit - min(60, limit / 4):
            return Outcome("timeout", "ran past PBS's time limit")
        return Outcome("cancelled", "stopped by PBS: by qdel, or for passing one of its limits")
