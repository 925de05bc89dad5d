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
    from collections.abc import Mapping

    from rvce.core.messages.probe import Nodes
    from rvce_server.backends.cluster.driver import Cluster
    from rvce_server.store.store import Store


def backend(name: str, store: Store) -> Cluster:
    from rvce_server.backends.cluster.driver import Cluster

    return Cluster(name, store)


def nodes(env: Mapping[str, str]) -> Nodes | None:
    """The size of the cluster that a login shell with `env` reaches, if its scheduler tells."""
    from rvce.core.messages.probe import Nodes
    from rvce_server.backends.cluster.scheduler import Scheduler

    scheduler = Scheduler("slurm", env, "Slurm", patience=5)
    reply = scheduler.run([*scheduler.dialect.host_command, "--all"])
    sizes = [host.has for host in scheduler.dialect.hosts(reply.out)]
    if not sizes:
        return None
    return Nodes(
        count=len(sizes),
        all_cpus=sum(has.cpus or 0 for has in sizes),
        cpus=max(has.cpus or 0 for has in sizes),
        memory=max(has.memory or 0 for has in sizes),
        gpus=max(has.gpus or 0 for has in sizes),
    )
