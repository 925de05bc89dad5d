"""`rvce server clean`: giving back disk. Nothing goes that is needed, or is not yet fetched."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.messages.queues import Clean, Removed
from rvce.core.storage import journal
from rvce.core.text import plural, size_text
from rvce_server.backends.builtin.scheduler.daemon import PROGRAMS, Address
from rvce_server.jobs.manage import control
from rvce_server.jobs.service import Jobs
from rvce_server.store import audit
from rvce_server.store.store import Store
from rvce_server.system import parts

_UPLOAD_LASTS = 86400  # an agent that is half sent may still be resumed


def remove_unneeded(home: Path, request: Clean, workspaces: set[Path]) -> list[Removed]:
    """Remove old jobs, unused agents, and the caches of `workspaces` and of every job's own."""
    jobs, gone = Jobs(home), []
    for job in jobs.store.each(jobs.store.numbers()):
        workspaces.add(Path(job.spec.workspace))
        ended = max(task.ended or 0 for task in job.tasks.values())
        due = job.final and ended <= time.time() - request.older_than
        if due and (not job.spec.fetch or jobs.was_fetched(job.id)):
            copies = [job.run_folder(), *map(job.run_folder, job.tasks.values())]
            size = sum(map(_size, {job.folder, *(copies if job.spec.snapshot else ())}))
            with contextlib.suppress(RvceError):  # it has been run again meanwhile
                if not request.dry_run:
                    control.remove(job)
                gone.append(Removed("job", job.id, size))
    doomed = [("agent", path) for path in _unused_agents(jobs.store)]
    doomed += [("cache", folder / ".rvce" / "cache") for folder in sorted(workspaces)]
    for kind, path in doomed:
        if (size := _size(path)) and not path.is_symlink():
            gone.append(Removed(kind, str(path), size))
            if not request.dry_run:
                _remove(path)
    if gone and not request.dry_run:
        removed = plural(sum(item.kind == "job" for item in gone), "job")
        detail = f"{removed}, {size_text(sum(item.size for item in gone))}"
        audit.record(home, "server clean", "", detail)
    return gone


def _unused_agents(store: Store) -> Iterator[Path]:
    """An agent is in use if a process here, a daemon anywhere or an unfinished job names it."""
    mentions = [parts.python_command(__name__)[-1], *_command_lines()]
    for path in store.home.glob("builtin/hosts/*/*"):
        if path.name in PROGRAMS:
            found = journal.read(path, [Address])
            mentions += [address.command for address in found if not address.process.is_dead()]
    for job in store.each(store.active()):
        for name in ("agent", "bin/rvce"):
            with contextlib.suppress(OSError):
                mentions.append((job.folder / name).read_text(errors="replace"))
        if job.round > 1 and job.spec.backend != "builtin":
            return  # nothing here says which agent a cluster was given for a rerun
    in_use = "\n".join(mentions)
    for path in sorted(store.home.glob("agent/*")):
        if path.name.startswith("."):
            if path.lstat().st_mtime < time.time() - _UPLOAD_LASTS:
                yield path
        elif path.name not in in_use:
            yield path


def _command_lines() -> Iterator[str]:
    if sys.platform != "linux":
        listing = subprocess.run(["ps", "-A", "-ww", "-o", "args="], capture_output=True)
        yield os.fsdecode(listing.stdout)
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            yield os.fsdecode(path.read_bytes())


def _size(path: Path) -> int:
    files = [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
    total = 0
    for file in files if path.is_dir() else [str(path)]:
        with contextlib.suppress(OSError):
            total += os.lstat(file).st_size
    return total


def _remove(path: Path) -> None:
    """Renamed first, so that half an agent is never taken for a whole one."""
    doomed = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with contextlib.suppress(FileNotFoundError):
        path.rename(doomed)
        if doomed.is_dir():
            shutil.rmtree(doomed, ignore_errors=True)
        else:
            doomed.unlink()
