"""Making room on the near end's disk, at the cost of its store."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rvce.client.observer import STREAM
from rvce.client.records.store import BUDGET, JobStore
from rvce.core.errors import DiskFullError
from rvce.core.storage import durable

T = TypeVar("T")


def with_room(folder: Path, warn: Callable[[str], None], work: Callable[[], T]) -> T:
    """Do `work`, and again each time that it meets a full disk here and the store gives way."""
    stages = list(folder.glob(".rvce/sync/in-*/stage-*"))  # a fetch renames the one that it resumes
    while True:
        try:
            return work()
        except (OSError, DiskFullError) as error:
            failure, store = durable.explained(error), JobStore(folder / ".rvce" / "cache", BUDGET)
            if not isinstance(failure, DiskFullError) or failure.needed is None:
                raise
            if isinstance(error, OSError) and not _is_under(error.filename, folder):
                raise
            if store.make_room() or _drop_partial_fetches(stages):
                continue
            if not store.give_up_history(failure.needed):
                raise
            warn(
                f"the disk is full, so earlier jobs' files were removed from {store.folder}. "
                "`rvce checkout` and `rerun --same` may now lack some."
            )


def _drop_partial_fetches(stages: list[Path]) -> bool:
    """They can be had again, which an earlier job's files cannot. Whether there were any."""
    committing = (it.parents[1] / name for it in stages for name in ("claim", "intent"))
    stages = [] if any(map(Path.exists, committing)) else list(filter(Path.exists, stages))
    for stage in stages:
        # Renamed first, so that a fetch which is still writing there starts afresh.
        durable.remove_tree(stage.rename(stage.with_name(f"dropped-{stage.name}")))
    return bool(stages)


def _is_under(name: object, folder: Path) -> bool:
    """An error that names no file is taken to be about the folder."""
    if not isinstance(name, str | bytes | Path):
        return True
    return name != STREAM and Path(os.fsdecode(name)).resolve().is_relative_to(folder.resolve())
