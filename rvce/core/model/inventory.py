"""What a back end says of its queues and hosts."""

from __future__ import annotations

from dataclasses import field

from rvce.core.model.queues import Capacity, Queue
from rvce.core.storage.records import Frozen


class QueueInfo(Frozen):
    """A row of `rvce queue list`: a builtin queue, or a cluster's queue or partition."""

    name: str
    settings: Queue = field(default_factory=Queue)
    running: int = 0
    waiting: int = 0


class HostInfo(Frozen):
    """A row of `rvce hosts`. None means that the back end does not say."""

    name: str
    state: str  # "idle", "busy", "full", "down", or the cluster's own word
    has: Capacity = field(default_factory=Capacity)
    used: Capacity = field(default_factory=Capacity)
    load: float | None = None
    reason: str = ""
