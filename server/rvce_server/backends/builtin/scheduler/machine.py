"""The queue configuration in force: the queue file, with this machine's own figures filled in."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path

from rvce.core.model.queues import QueueConfig
from rvce.core.storage import durable, journal


def stored_config(home: Path) -> QueueConfig:
    return journal.first(home / "builtin" / "queues", QueueConfig) or QueueConfig()


def store_config(home: Path, config: QueueConfig) -> None:
    journal.rewrite(durable.private_folder(home / "builtin") / "queues", config)


def in_force(config: QueueConfig) -> QueueConfig:
    given = config.resources
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    model = re.search(r"Model:\s*(.*)", cards[0].read_text()) if cards else None
    resources = dataclasses.replace(
        given,
        cpus=given.cpus or _cpus(),
        memory=given.memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        gpus=len(cards) if given.gpus is None else given.gpus,
        gpu_type=given.gpu_type or (model[1] if model else None),
    )
    return dataclasses.replace(config, resources=resources)


def _cpus() -> int:
    allowed = getattr(os, "sched_getaffinity", None)
    return len(allowed(0)) if allowed else os.cpu_count() or 1
