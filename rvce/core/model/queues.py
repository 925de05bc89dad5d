"""What a queue file says: the machine's resources, its named queues, and who may do what.

Sizes are bytes and durations seconds. None means no limit, or for a resource, what the machine has.
"""

from __future__ import annotations

from dataclasses import field

from rvce.core.storage.records import Frozen, Record


class Capacity(Frozen):
    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    max_load: float | None = None
    licenses: dict[str, int] = field(default_factory=dict)
    labels: tuple[str, ...] = ()


class Queue(Frozen):
    default: bool = False
    priority: int = 0  # added to each job's own
    max_time: float | None = None
    max_running: int | None = None
    max_running_per_project: int | None = None
    max_running_per_user: int | None = None
    max_failures: int | None = None
    enabled: bool = True  # it accepts jobs
    started: bool = True  # it starts jobs


class QueueConfig(Record, kind="queues"):
    resources: Capacity = field(default_factory=Capacity)
    queues: dict[str, Queue] = field(default_factory=lambda: {"default": Queue(default=True)})
    roles: dict[str, str] = field(default_factory=dict)  # by account; "*" stands for all others

    @property
    def default_queue(self) -> str:
        """The one marked so, else the first."""
        return max(self.queues, key=lambda name: self.queues[name].default)
