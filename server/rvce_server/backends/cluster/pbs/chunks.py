"""Dividing a job's ranks into the chunks that PBS is asked for. No I/O."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from rvce.core.model.inventory import HostInfo
from rvce.core.model.spec import Resources


def equal(asked: Resources) -> tuple[int, int]:
    """How many equal chunks to ask for, and the ranks in each.

    Without `nodes` each rank may go anywhere, unless something is wanted by the node.
    """
    ranks = asked.ranks or 1
    count = asked.nodes or (1 if asked.memory or asked.gpus else ranks)
    return count, math.ceil(ranks / count)


def packed(asked: Resources, hosts: Sequence[HostInfo]) -> Counter[int]:
    """How many nodes to ask for with each `ppn`. TORQUE puts no two of them on one host.

    A node counts as no larger than the median unless it must, since large ones are often reserved.
    """
    cpus = asked.cpus or 1
    suited = [host.has for host in hosts if set(asked.needs) <= set(host.has.labels)]
    sizes = sorted(filter(None, ((has.cpus or 0) // cpus for has in suited)), reverse=True)
    for most in (sizes[(len(sizes) - 1) // 2], sizes[0]) if sizes else ():
        left, taken = asked.ranks or 1, []
        for size in sizes:
            taken.append(min(size, most, left))
            if not (left := left - taken[-1]):
                return Counter(ranks * cpus for ranks in taken)
    return Counter()
