"""The near end's half of `rvce server clean`. The files of the jobs that it records all stay."""

from __future__ import annotations

import itertools
import time
from pathlib import Path

from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import unfinished
from rvce.client.records.store import BUDGET, store_of, tree_state
from rvce.client.records.versions import Versions
from rvce.core.messages.queues import Cleaned, Removed, StoreUse
from rvce.core.storage import durable
from rvce.core.storage.usage import displaced_before, size_of

_RECORDING_LASTS = 600  # a version may be stored this long before its run's journal names it


def trim(folder: Path, older_than: float, dry_run: bool) -> Cleaned:
    if not (folder / ".rvce").is_dir():
        return Cleaned()
    state, versions = tree_state(folder), Versions(folder)
    store, gone = store_of(state), []
    used = StoreUse(str(store.folder), size_of(store.folder, versions.folder), BUDGET, near=True)
    scans = [run.scanned for run in unfinished(folder)]
    scans += [each.scanned for record in JobRecords(folder).every() for each in record.rounds]
    needed = [scanned.version for scanned in scans if scanned]
    recent = time.time() - _RECORDING_LASTS
    needed += versions.newer_than(recent)
    unneeded = versions.unneeded(needed)
    bases = (state.manifest(pair.name).rows.values() for pair in state.sync.glob("out-*"))
    freed = store.trim(itertools.chain(versions.entries(needed), *bases), dry_run)
    if freed := freed + size_of(*unneeded):
        gone.append(Removed("cache", str(store.folder), freed, near=True))
    displaced = displaced_before(state.folder, time.time() - older_than)
    gone += [Removed("displaced", str(path), size_of(path), near=True) for path in displaced]
    if not dry_run:
        for path in unneeded:
            path.unlink(missing_ok=True)
        for path in displaced:
            durable.remove_tree(path)
    return Cleaned(tuple(gone), stores=(used,) * bool(used.size))
