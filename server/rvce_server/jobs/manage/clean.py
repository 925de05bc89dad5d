"""`rvce server clean`: giving back disk. Nothing goes that is needed, or is not yet fetched."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.messages.queues import Clean, Cleaned, Removed, StoreUse
from rvce.core.model.ids import job_of
from rvce.core.storage import durable, journal
from rvce.core.storage.usage import displaced_before, size_of
from rvce.core.sync.rules import Selection
from rvce.core.text import plural, size_text
from rvce_server.backends.builtin.scheduler.daemon import PROGRAMS, Address
from rvce_server.jobs.manage import control
from rvce_server.store import audit, dependencies
from rvce_server.store.job import Job
from rvce_server.store.store import Store
from rvce_server.system import parts

_UPLOAD_LASTS = 86400  # an agent that is half sent may still be resumed
_SUBMIT_LASTS = 3600
_LARGE_OUTPUT = 1 << 20


def remove_unneeded(home: Path, request: Clean, workspaces: set[Path], budget: int) -> Cleaned:
    """Remove old jobs, unused agents and environments, and what workspaces can spare.

    Those are `workspaces`, and every job's own.
    """
    store, gone, spared = Store(home), [], []
    ids: set[str] = set()  # of the jobs that are gone
    if has_python := (home / "python").is_dir():
        # This part may have to be sent, and so comes before anything is removed.
        from rvce_server.runner.environments import unused
    cutoff = time.time() - request.older_than
    waiting = (job for job in store.each(store.active()) if job.spec.snapshot and not job.final)
    needed = {
        id.job for job in waiting for id in dependencies.ancestors(store, job.spec.dependencies)
    }
    for job in store.each(store.numbers()):
        workspaces.add(Path(job.spec.workspace))
        if job.number in needed or job.id in request.keep or not _is_due(job, cutoff):
            continue
        if not request.force and (unfetched := _unfetched_output(job)) > _LARGE_OUTPUT:
            spared.append(Removed("job", job.id, unfetched))
            continue
        size = _freed_by(job, ids)
        with contextlib.suppress(RvceError):  # it has been run again meanwhile
            if not request.dry_run:
                control.remove(job)
            gone.append(Removed("job", job.id, size))
            ids.add(job.id)
    doomed, stores = [("agent", path) for path in _unused_agents(store)], []
    for state in (folder / ".rvce" for folder in sorted(workspaces)):
        doomed += [("cache", state / "cache"), ("cache", state / "pool")]
        doomed += [("displaced", path) for path in displaced_before(state, cutoff)]
        doomed += [("half-made", path) for path in _half_made(store, state)]
        if size := size_of(state / "cache"):
            stores.append(StoreUse(str(state / "cache"), size, budget))
    of_python = unused.unused(store, ids) if has_python else ()
    for kind, path in itertools.chain(doomed, of_python):
        size = size_of(path)
        if (size or kind == "half-made") and not path.is_symlink():
            gone.append(Removed(kind, str(path), size))
            if not request.dry_run:
                _remove(path)
    if gone and not request.dry_run:
        removed = plural(sum(item.kind == "job" for item in gone), "job")
        detail = f"{removed}, {size_text(sum(item.size for item in gone))}"
        audit.record(home, "server clean", "", detail)
    return Cleaned(tuple(gone), tuple(spared), tuple(stores))


def _is_due(job: Job, cutoff: float) -> bool:
    if not job.final or job.ended > cutoff:
        return False
    asked = job.folder / f"rerun-asked-{job.round}"  # its files may still be on their way
    if asked.exists() and asked.stat().st_mtime > time.time() - _UPLOAD_LASTS:
        return False
    return not job.spec.fetch or job.is_marked("fetched")


def _freed_by(job: Job, gone: set[str]) -> int:
    """A chain's copy goes only with the last job that has a link to it."""
    others = (id for id in job.chain if id != job.id and id not in gone)
    stays = any((job.snapshots_folder / id).is_symlink() for id in others)
    folders = (it for it in control.snapshots_of(job) if not (stays and it.is_symlink()))
    return size_of(job.folder, *folders)


def _unfetched_output(job: Job) -> int:
    """The size of what the job made in its snapshot, and `[fetch]` does not name."""
    if not job.spec.snapshot:
        return 0
    from rvce_server.runner.snapshots import inputs, layout

    began, fetched, total = inputs.of(job), Selection(job.spec.fetch).covers, 0
    made = inputs.made_by(job)  # the rest of a chain's copy is the other jobs'
    for task in job.tasks.values():
        with contextlib.suppress(FileNotFoundError):
            for entry in layout.entries(os.fsencode(job.run_folder(task))) if task.start else ():
                is_own = made is None or entry.path in made
                if not (entry.item and is_own) or fetched(entry.path):
                    continue
                known, status = began and began.files.get(entry.path), entry.item.stat()
                if (
                    known.is_at(entry.item.path)
                    if known
                    else not began and (status.st_mtime < job.first.at)
                ):
                    continue
                total += status.st_size
    return total


def _half_made(store: Store, state: Path) -> Iterator[Path]:
    """Drafts of snapshots, and files that were set aside, for which no unfinished job waits."""
    active = set(map(str, store.active()))
    for path in state.glob("runs/.*"):
        if job_of(path.name[1:].partition(".")[0]) not in active:
            yield path
    for path in state.glob("incoming/*"):
        job = None if path.name.startswith(".") else store.find(path.name)
        if job not in active and (job or path.stat().st_mtime < time.time() - _SUBMIT_LASTS):
            yield path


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


def _remove(path: Path) -> None:
    """Renamed first, so that half an agent is never taken for a whole one."""
    doomed = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with contextlib.suppress(FileNotFoundError):
        path.rename(doomed)
        if doomed.is_dir():
            durable.remove_tree(doomed)
        else:
            doomed.unlink()
