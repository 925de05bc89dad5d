"""Where a job's trace is stored: in the project's `.rvce/traces/`, by host and id."""

from __future__ import annotations

from pathlib import Path

from rvce.client.folder import host_key
from rvce.core.model.ids import Id
from rvce.core.model.remote import RemoteSettings


def forget(folder: Path, remote: RemoteSettings, job_id: str) -> None:
    """Drop the stored traces of a job and its tasks, once a rerun or a new job has its id."""
    path = stored(folder, remote, str(Id.parse(job_id).whole_job))
    for stale in (path, *path.parent.glob(f"{path.stem}_*.trace")):
        stale.unlink(missing_ok=True)


def stored(folder: Path, remote: RemoteSettings, job_id: str) -> Path:
    name = f"{Id.parse(job_id).without_step}.trace"
    return folder / ".rvce" / "traces" / host_key(remote) / name
