"""The hosts that this user has used, from any folder, and what was last heard of their jobs.

It is only ever a help, so a write that fails is let pass.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.client.folder import anchored, cache_folder, host_key
from rvce.client.records.last_known import LastKnown
from rvce.core.errors import FormatError, UsageError
from rvce.core.log import suppressed
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.status import JobStatus
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record

_MOST_FOLDERS = 50
_MOST_JOBS = 1000


class _Listing(Record, kind="listing"):
    jobs: tuple[tuple[JobStatus, float], ...] = ()  # each with when it was heard of
    whole_at: float = 0  # when a listing last had every unfinished job


class UsedHost(Record, kind="used-host"):
    """A far end, with the settings that it was last used with."""

    remote: RemoteSettings
    folders: tuple[str, ...] = ()  # that have submitted jobs to it, the latest first

    def last_known(self) -> list[tuple[JobStatus, float]]:
        """Its jobs, oldest first, each as last heard of here or in its folder, and when."""
        listing = self._listing()
        found = {identity(job): (job, at) for job, at in listing.jobs}
        for job, at in self._heard_in_folders():
            if identity(job) in found:
                found[identity(job)] = max(found[identity(job)], (job, at), key=lambda it: it[1])
            elif job.state.final or at > listing.whole_at:  # or else it has ended, or is gone
                found[identity(job)] = job, at
        return sorted(found.values(), key=lambda each: each[0].submitted or 0)

    def hear(self, jobs: Sequence[JobStatus], whole: bool) -> None:
        """Keep a listing. If it is `whole`, any job that it lacks has ended or is gone."""
        old, now = self._listing(), time.time()
        kept = {} if whole else {identity(job): (job, at) for job, at in old.jobs}
        kept |= {identity(job): (replace(job, steps=(), tasks=()), now) for job in jobs}
        by_worth = sorted(
            kept.values(), key=lambda it: (not it[0].state.final, it[0].submitted or 0)
        )
        listing = _Listing(tuple(by_worth[-_MOST_JOBS:]), now if whole else old.whole_at)
        with suppressed("noting a host's jobs", OSError):
            journal.rewrite(self._listing_path, listing, flush=False)

    def forget(self) -> None:
        for path in (_path(self.remote), self._listing_path):
            path.unlink(missing_ok=True)

    @property
    def _listing_path(self) -> Path:
        return _path(self.remote).with_suffix(".jobs")

    def _listing(self) -> _Listing:
        with suppressed("reading a host's jobs", OSError, FormatError):
            return journal.first(self._listing_path, _Listing) or _Listing()
        return _Listing()

    def _heard_in_folders(self) -> Iterator[tuple[JobStatus, float]]:
        for folder in self.folders:
            with suppressed(f"reading the jobs of {folder}", OSError, FormatError):
                for known in LastKnown.on_host(Path(folder), self.remote):
                    if job := known.status():
                        yield replace(job, results=None), known.heard_at


def identity(job: JobStatus) -> tuple[object, ...]:
    """What is the same for one job under any name of its host. Another user's has no mark."""
    return job.id, job._mark or job.submitted


def note(remote: RemoteSettings, folder: Path | None = None) -> None:
    """The host has answered or, with `folder`, has taken a job from there."""
    with suppressed("noting a host", OSError):
        path, remote = _path(remote), anchored(remote)
        old = _read(path)
        if old and not folder:  # a command may have changed its patience, for itself alone
            remote = replace(remote, retry_for=old.remote.retry_for)
        folders = [str(folder.absolute())] if folder else []
        folders += old.folders if old else ()
        new = UsedHost(remote, tuple(dict.fromkeys(folders))[:_MOST_FOLDERS])
        if old and new == old and remote._cwd == old.remote._cwd:
            os.utime(path)
        else:
            durable.private_folder(path.parent)
            journal.rewrite(path, new, flush=False)


def used(name: str | None = None) -> list[UsedHost]:
    """All of them, or those with this name, the last used first."""
    found = []
    for path in (cache_folder() / "hosts").glob("[!.]*"):
        with suppressed("reading a host", OSError):
            if not path.suffix and (host := _read(path)) and name in (None, host.remote.host):
                found.append((path.stat().st_mtime, host))
    return [host for _, host in sorted(found, key=lambda each: -each[0])]


def with_job(name: str, mark: str) -> UsedHost | None:
    """Where several commands lead to hosts of one name: the one that has the job of this mark."""
    alike = used(name)
    having = (it for it in alike if any(job._mark == mark for job, _ in it.last_known()))
    return next(having, None) if mark and len(alike) > 1 else None


def forget(name: str | None) -> list[str]:
    """Forget the hosts of this name, or all. Returns their names."""
    if not (hosts := used(name)) and name:
        names = ", ".join(sorted({host.remote.host for host in used()})) or "none"
        raise UsageError(f"{name} is not among the hosts that are remembered: {names}")
    for host in hosts:
        host.forget()
    return sorted({host.remote.host for host in hosts})


def _path(remote: RemoteSettings) -> Path:
    return cache_folder() / "hosts" / host_key(remote)


def _read(path: Path) -> UsedHost | None:
    with suppressed("reading a host", FormatError):
        return journal.first(path, UsedHost)
    return None
