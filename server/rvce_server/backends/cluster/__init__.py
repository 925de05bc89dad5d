"""The back end for batch schedulers, with no daemon of rvce's own.

`driver` is what the rest of rvce calls. It submits through `submitting` and learns what happened
through `poller`. What only one scheduler needs is in the folder named for its back end, which the
shared code reaches only through `dialect.load`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every step on a node imports this file, and needs none of these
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
    from rvce_server.backends.cluster.commands import all_hosts

    if not (sizes := [host.has for host in all_hosts(env)]):
        return None
    return Nodes(
        count=len(sizes),
        all_cpus=sum(has.cpus or 0 for has in sizes),
        cpus=max(has.cpus or 0 for has in sizes),
        memory=max(has.memory or 0 for has in sizes),
        gpus=max(has.gpus or 0 for has in sizes),
    )
