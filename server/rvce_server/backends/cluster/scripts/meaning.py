"""What a batch script's directives mean for its job."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rvce.core.model import directives
from rvce.core.model.directives import Directives
from rvce.core.model.spec import Resources
from rvce_server.backends.cluster.dialect import load
from rvce_server.store.job import Job


class Meaning(Directives):
    """Each back end's `Script` says what its directives mean. This is for a script with none."""

    def time(self) -> float | None:
        return None

    def resources(self) -> Resources:
        """What the script asks for, as far as another scheduler can understand it."""
        return Resources()

    def left_open(self, described: Resources) -> Resources:
        """Those of `[job]`'s resources about which the script says nothing."""
        asked = self.resources()
        if asked.nodes or asked.ranks:  # neither makes sense with the other from elsewhere
            described = replace(described, nodes=None, ranks=None)
        if asked.gpus:
            described = replace(described, gpus=None, gpu_type=None)
        cpus, memory = (None if asked.cpus else described.cpus), described.memory
        return replace(described, cpus=cpus, memory=None if asked.memory else memory)

    def overruled(self, keys: set[str], described: Resources) -> tuple[Meaning, Resources]:
        """The directives and `[job]`'s resources, such that these keys are as `described` says."""
        return self, described

    def stand_in(self, job: Job, hosts: list[str], folder: Path) -> dict[str, str]:
        """The variables that its scheduler would set, where another back end runs the script."""
        return {}

    def array_variables(self, env: dict[str, str], indices: list[int]) -> dict[str, str]:
        """The variables that tell the script of its task, `RVCE_TASK_ID`."""
        return {}

    def file_name(self, stream: str, env: dict[str, str], name: str) -> str:
        """The file for `input`, `output` or `error`, if it names one. `name` is the job's."""
        return ""


def read(script: str, backend: str | None) -> Meaning:
    found = directives.read(script, backend)
    kind: type[Meaning] = load(found.backend, "user_script").Script if found.backend else Meaning
    return kind(found.backend, found.all)
