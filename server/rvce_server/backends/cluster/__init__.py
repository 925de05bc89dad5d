"""Slurm, TORQUE and OpenPBS, with no daemon of rvce's own.

dialect, slurm, pbs     build commands and parse their output
scheduler               runs those commands
tickets, submitting     what was asked of the scheduler, and asking exactly once
board, verdicts, watch  one shared poll, and what follows from it
driver                  the back end that the rest of rvce calls
node, allocation, step  what runs on a compute node
directives, script      existing batch scripts: what they ask for,
launcher, srun          and starting them
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvce_server.backends.cluster.driver import Cluster
    from rvce_server.store.store import Store


def backend(name: str, store: Store) -> Cluster:
    from rvce_server.backends.cluster.driver import Cluster

    return Cluster(name, store)
