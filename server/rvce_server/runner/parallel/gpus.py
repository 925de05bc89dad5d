"""Sharing a job's GPUs among its steps. A step is told of its own through the usual variables."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from rvce.core.model.spec import JobSpec

if TYPE_CHECKING:
    from rvce_server.runner.plan import Place, Step

_CUDA, _ROCR = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_VARIABLES = (_CUDA, _ROCR, "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")


def place(
    spec: JobSpec,
    nodes: int,
    step: Step,
    running: Collection[Step],
    size: Callable[[Step], tuple[int, int]],
) -> Place | None:
    """Where `step` can start now, if anywhere.

    A step of one rank goes to the least busy node with GPUs to spare. Any other, and `[run]`, may
    use every node, and has the same GPUs on each.
    """
    has = spec.resources.gpus or 0
    wanted = min(step.spec.gpus or 0, has)  # a rehearsal's job may have fewer

    def on(node: int | None) -> list[Step]:
        return [other for other in running if node is None or other.place[0] in (None, node)]

    choices: list[int | None] = [None]
    if size(step)[1] == 1 and step.number > 1 and not step.command:
        choices = sorted(range(nodes), key=lambda node: sum(size(it)[0] for it in on(node)))
    for node in choices:
        free = sorted(set(range(has)).difference(*(other.place[1] for other in on(node))))
        if len(free) >= wanted:
            return node, tuple(free[:wanted])
    return None


def narrowed(env: Mapping[str, str], has: int, own: Sequence[int]) -> dict[str, str]:
    """The variables that leave in sight only the GPUs at the places `own`, of the job's `has`."""
    listed = {name: env[name].split(",") for name in _VARIABLES if env.get(name)}
    listed = listed or {_CUDA: [str(number) for number in range(has)]}
    found = {name: ",".join(ids[n] for n in own) for name, ids in listed.items() if len(ids) >= has}
    if _ROCR in found and os.path.exists("/dev/kfd"):  # AMD's others count among what it leaves
        found |= dict.fromkeys(found.keys() - {_ROCR}, ",".join(map(str, range(len(own)))))
    return found


def main() -> None:
    """Slurm's task prolog. The arguments are `has` and `own`."""
    has, *own = map(int, sys.argv[1:])
    for name, value in narrowed(os.environ, has, own).items():
        print(f"export {name}={value}")
