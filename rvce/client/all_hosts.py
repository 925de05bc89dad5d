"""The Python API's `rvce status --all-hosts`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from rvce.client.handles import Remote, file_errors, job_filter
from rvce.client.observer import say
from rvce.client.records import hosts
from rvce.client.records.names import with_own_dir
from rvce.client.remote import every_host
from rvce.core.errors import RvceError
from rvce.core.messages.control import ListJobs
from rvce.core.model.status import JobStatus, State


@dataclass(frozen=True)
class HostJobs:
    """One host's jobs, newest first. With an `error`, they are as they were last known."""

    host: str
    remote: Remote
    jobs: list[JobStatus]
    error: RvceError | None
    heard: dict[str, float]  # by id: when, in seconds since the epoch


def all_hosts(
    *,
    states: Iterable[State | str] = (),
    project: str | None = None,
    tags: Iterable[str] = (),
    name: str | None = None,
    queue: str | None = None,
    user: str | None = None,
    limit: int | None = 100,
    timeout: float = every_host.PATIENCE,
) -> list[HostJobs]:
    """The jobs that match on each host that this user has used. A host's failure is not raised."""
    request = ListJobs(filter=job_filter(states, project, tags, name, queue, user))
    every = limit is None or limit > request.limit
    request = replace(request, limit=max(limit or 1, 1))
    found = []
    with file_errors():
        for each in every_host.ask(request, say, timeout, every):
            newest, folder = each.jobs[::-1][:limit], Path.cwd()
            remote = Remote(folder, with_own_dir(each.host.remote, folder))
            jobs, heard = [job for job, _ in newest], {job.id: at for job, at in newest}
            found.append(HostJobs(remote.settings.host, remote, jobs, each.error, heard))
    return found


def forget_host(host: str) -> None:
    """Drop a host from `all_hosts`, until it is used again."""
    with file_errors():
        hosts.forget(host)
