"""A project folder at the near end: who it is, and which remote it last used."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from pathlib import Path

from rvce.core.errors import UsageError
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import durable, journal, records
from rvce.core.storage.records import Record

DEFAULT_FILE = "job.desc"


class _LastUsed(Record, kind="last-used"):
    remote: RemoteSettings


def state_folder(folder: Path) -> Path:
    """`.rvce` in a project's folder, made on first use, and hidden from git."""
    state = folder / ".rvce"
    if not (state / ".gitignore").exists():
        durable.write_file(durable.private_folder(state) / ".gitignore", b"*\n", flush=False)
    return state


def cache_folder() -> Path:
    """Where rvce keeps what all of this user's folders share."""
    cache = os.environ.get("XDG_CACHE_HOME", "")
    return (Path(cache) if os.path.isabs(cache) else Path.home() / ".cache") / "rvce"


def anchored(remote: RemoteSettings) -> RemoteSettings:
    """With the folder that its `command` is run in, since that may name a relative path."""
    if remote._cwd or not remote.command:
        return remote
    return dataclasses.replace(remote, _cwd=os.getcwd())


def remember_remote(folder: Path, remote: RemoteSettings) -> None:
    if last_used(folder) != remote:
        journal.rewrite(state_folder(folder) / "remote", _LastUsed(remote))


def choose_remote(
    folder: Path, file: Path | None = None, host: str | None = None
) -> RemoteSettings:
    """The remote in `file`, else the one last used, else job.desc's. `host` overrides them."""
    remote = None if file else last_used(folder)
    if remote and host in (None, remote.host):
        return remote
    from rvce.desc import load  # the parser is slow to import

    if file or (folder / DEFAULT_FILE).exists():
        return load.load_remote(file or folder / DEFAULT_FILE, host)
    if host is None:
        raise UsageError(
            f"there is no {DEFAULT_FILE} here, and this folder has used no remote yet. "
            "Give --host HOST or -f FILE, or write a description with `rvce init`."
        )
    other = load.remote_for_host(host, folder)
    return dataclasses.replace(other, dir=remote.dir) if remote else other


def host_key(remote: RemoteSettings) -> str:
    """A name for a far end that is safe in a file's name."""
    return hashlib.sha256(records.dumps([remote.host, remote.command])).hexdigest()[:12]


def last_used(folder: Path) -> RemoteSettings | None:
    found = journal.first(folder / ".rvce" / "remote", _LastUsed)
    return found.remote if found else None
