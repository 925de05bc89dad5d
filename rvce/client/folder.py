"""A project folder at the near end: where it is, who it is, and which remote it last used.

A command that finds its project above the current folder stays where it is, so local paths need
no care. Those within the project go through `from_project` when typed, and `from_here` when shown.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import posixpath
import re
import shlex
import sys
from pathlib import Path

from rvce.client.observer import say
from rvce.core.errors import UsageError
from rvce.core.model.remote import RemoteSettings
from rvce.core.storage import durable, journal, records
from rvce.core.storage.records import Record
from rvce.core.text import printable

DEFAULT_FILE = "job.desc"
_OWN_STATE = ("remote", "journal", "tokens")  # in `.rvce`, what a folder can be used for alone

_subfolder = ""  # the current folder within the project, once this command has had to look up


class _LastUsed(Record, kind="last-used"):
    remote: RemoteSettings


def project_folder(file: Path | None = None, host: str | None = None) -> Path:
    """That of `-f`; or else this one, if `--host` or its own `.rvce` will do; or one above it."""
    if file:
        return file.absolute().parent
    if not (host or _has_own_state()):
        _look_up()
    here = Path.cwd()
    return here.parents[_subfolder.count("/")] if _subfolder else here


def description_file(file: Path) -> Path:
    """`file`, unless that is job.desc and only a folder above has one."""
    if file != Path(DEFAULT_FILE):
        return file
    if not _subfolder and _look_up() and _has_own_state():
        say(
            f"using {from_here(DEFAULT_FILE)}. This folder has a .rvce of its own, so for `status` "
            f"and the like to mean that project, give them -f {from_here(DEFAULT_FILE)}"
        )
    return Path(from_here(DEFAULT_FILE))


def subfolder() -> str:
    """The current folder within the project, if the project was found by looking up."""
    return _subfolder


def from_project(typed: str, *, pattern: bool = False) -> str:
    """A path that was typed here, as the project names it. One with a root of its own stays."""
    if not (_subfolder and typed) or os.path.isabs(typed) or typed.partition("/")[0] in ("", "~"):
        return typed
    start = re.sub(r"([*?[])", r"[\1]", _subfolder) if pattern else _subfolder
    return posixpath.normpath(f"{start}/{typed}")


def from_here(path: str) -> str:
    """A path within the project, as it can be used from the current folder."""
    return posixpath.relpath(f"/{path}", f"/{_subfolder}") if _subfolder else path


def in_subfolder(path: str, command: str) -> str:
    """Shell text that runs `command` in a subfolder of where it starts, and never anywhere else."""
    if not path or not command:
        return command
    place = shlex.quote(f"./{path}")
    warning = shlex.quote(f"rvce: warning: {printable(path)} was not sent, so it starts out empty")
    make = f"{{ printf '%s\\n' {warning} >&2; mkdir -p {place}; }}"
    return f"[ -d {place} ] || {make}; cd {place} || exit\n{command}"


def _has_own_state() -> bool:
    return any(os.path.lexists(f".rvce/{name}") for name in _OWN_STATE)


@functools.cache
def _look_up() -> bool:
    """Find the nearest job.desc above, if there is none here. Another user's is never taken."""
    global _subfolder
    if os.path.lexists(DEFAULT_FILE):
        return False
    here = Path.cwd()
    folder = next((it for it in here.parents if os.path.isfile(it / DEFAULT_FILE)), None)
    if not folder:
        return False
    # Either one could name a `command`, which would be run as this user.
    for path in (folder / DEFAULT_FILE, folder / ".rvce"):
        if _is_foreign(path):
            say(f"{path} is another user's, so that project is used only if you name its file")
            return False
    _subfolder = here.relative_to(folder).as_posix()
    return True


def _is_foreign(path: Path) -> bool:
    if sys.platform == "win32" or not os.path.exists(path):
        return False
    return {path.lstat().st_uid, path.stat().st_uid} != {os.geteuid()}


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
    return dataclasses.replace(remote, _cwd=os.path.abspath(from_here(".")))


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
            f"there is no {DEFAULT_FILE} here or above, and this folder has used no remote yet. "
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
