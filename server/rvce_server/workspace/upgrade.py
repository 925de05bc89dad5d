"""Taking over the leases that release 1.0 kept in the workspace, one file for each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rvce.core.storage import durable, journal
from rvce.core.sync.rules import Selection
from rvce_server.store import leases
from rvce_server.store.job import Job
from rvce_server.store.leases import Lease, Rival
from rvce_server.store.store import Store


def take_over_leases(store: Store, workspace: str, folder: Path) -> None:
    """Under the workspace's lock. It is safe to repeat."""
    old = [lease for path in folder.glob("[!.]*") for lease in journal.read(path, [Lease])]
    kept = {lease.token: lease for lease in leases.read(store.home, workspace)}
    for lease in old:
        own = Selection(lease.fetch)
        others = (it for it in old if it is not lease and own.overlaps(Selection(it.fetch)))
        for job in _job_of(store, lease):
            journal.append(job.folder / "rivals", *(_rival(store, it, job.id) for it in others))
            if lease.forgotten and lease.token == job.submission.token:
                job.mark("replaced")
            kept[lease.token] = replace(lease, job=job.id, share=job.spec.share)
    leases.write(store.home, workspace, list(kept.values()))
    durable.remove_tree(folder)


def _rival(store: Store, lease: Lease, earlier: str) -> Rival:
    jobs = _job_of(store, lease)
    return Rival(lease.token, any(earlier in job.spec.dependencies for job in jobs))


def _job_of(store: Store, lease: Lease) -> Iterator[Job]:
    """One, or none if it has been removed."""
    id = store.find(lease.token)
    return store.each([int(id)] if id else [])
