"""Taking a job's snapshot. An array's is not run in: its tasks are made from it as they start."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from rvce.core.errors import FileError
from rvce.core.storage import durable
from rvce.core.storage.lock import Lock
from rvce.core.sync import manifest, rules
from rvce.core.sync.manifest import Rows
from rvce.core.sync.statcache import signature
from rvce.core.sync.state import TreeState
from rvce.core.text import printable, size_text
from rvce_server.runner import shares
from rvce_server.runner.snapshots import imports, incoming, inputs, layout
from rvce_server.runner.snapshots.inputs import Input, Inputs
from rvce_server.store.job import Job
from rvce_server.store.store import Store

Say = Callable[[str], None]

_LARGE = 100_000_000


def lock(job: Job) -> Lock:
    return Lock(job.folder / "snapshotting")


def move_in(job: Job) -> None:
    """Make the files that were set aside the job's folder, for it to build in."""
    tree, base = job.incoming_folder() / "tree", job.run_folder()
    if not tree.is_dir():
        raise FileError(f"the files that were sent for it have gone from {printable(str(tree))}")
    clear_the_way(job)
    durable.private_folder(base.parent)
    if base.exists():  # `--from-step` keeps what the earlier steps wrote
        root = os.fsencode(tree)
        layout.lay_over(list(layout.entries(root)), base, layout.Copier(root))
    else:
        tree.rename(base)
    imports.prepare(job, for_build=bool(job.spec.build.strip()))


def take(job: Job, say: Say) -> None:
    """After the build, copy the workspace, unless the job has built in a folder of its own."""
    origin, base = job.submission.origin, job.run_folder()
    everything = _sent_to(job.spec.workspace)
    sent, others = incoming.manifests_in(job.incoming_folder()) or (everything, {})
    if not (origin and origin.aside):
        clear_the_way(job)
        later = everything.keys() - sent.keys() - others.keys()
        _copy_workspace(job, sent, later | _made_by_its_chain(job), say)
        imports.prepare(job, for_build=False)
    files, writes = {}, writable(job)
    # What `--from-step` has kept is still the job's own work.
    since = (job.submission.from_step and job.submission.clock) or 0
    for entry in layout.entries(os.fsencode(base)):
        if entry.item and (entry.path in sent or entry.item.stat().st_ctime_ns >= since):
            is_own = origin and origin.aside and entry.item.stat().st_nlink == 1
            if job.spec.linked and is_own and not writes(entry.path):
                layout.make_read_only(entry.item.path)
            files[entry.path] = Input.of(os.lstat(entry.item.path))
    Inputs(files, sent, shares.fingerprints(job.spec.workspace, job.spec.share)).save(job)


def ensure(job: Job, say: Say) -> None:
    """Take the snapshot that `job alter` gave the job, unless another process has."""
    with lock(job):
        if not job.inputs_file.exists():
            take(job, say)


def writable(job: Job) -> Callable[[bytes], bool]:
    """Which inputs the job is expected to write, so that they are never links."""
    return rules.Selection(job.spec.fetch).covers


def _made_by_its_chain(job: Job) -> set[bytes]:
    """What `--from-step` finds in a chain's copy, and the workspace's files must not replace."""
    chain = Store(job.home).each([*map(int, job.chain)]) if job.run_folder().is_symlink() else ()
    return {path for each in chain for path in inputs.made_by(each) or ()}


def _sent_to(workspace: str) -> Rows:
    tables = TreeState(Path(workspace), 0).receivers()
    return {path: row for table in tables for path, row in table.rows.items()}


def clear_the_way(job: Job) -> None:
    """A rerun starts afresh, except with `--from-step`, which needs what earlier steps wrote."""
    base = job.run_folder()
    if not job.has_run_folders:  # another home may have used this number here, and left results
        aside = base.parents[1] / "displaced" / f"runs-{os.urandom(4).hex()}"
        for stale in filter(os.path.lexists, (base, *base.parent.glob(f"{job.id}[_-]*"))):
            stale.rename(durable.private_folder(aside) / stale.name)
        (job.folder / "has-runs").touch(0o600)
        return
    again = [task for task in job.tasks.values() if task.round == job.round]
    if base.is_symlink() and not job.submission.from_step:
        layout.unlink_shared(base)
    for task in () if job.submission.from_step else again:
        durable.remove_tree(job.run_folder(task))
    if job.spec.tasks:
        durable.remove_tree(base)


def _copy_workspace(job: Job, sent: Rows, later: set[bytes], say: Say) -> None:
    """What `[fetch]` names is left out unless it was sent; a folder arrives, but empty.

    So is what was sent `later` than the job.
    """
    spec, root = job.spec, os.fsencode(job.spec.workspace)
    shared = set(shares.matches(spec.workspace, spec.share))
    results = {m for rule in spec.fetch if not rule.exclude for m in rules.expand(root, rule)}

    def wanted(path: bytes, is_folder: bool) -> bool:
        if path in sent or (is_folder and path in results):
            return True
        is_result = not results.isdisjoint((path, *manifest.ancestors(path)))
        return not is_result and (is_folder or path not in later)

    listed = list(layout.entries(root, shared.__contains__, wanted))
    size = sum(entry.item.stat().st_size for entry in listed if entry.item and _exists(entry))
    if size > _LARGE and not spec.linked:
        say(
            f"the snapshot copies {size_text(size)}{' for each task' * bool(spec.tasks)}. To save "
            "that, list large inputs under `share` in [job], or set `snapshot = linked`."
        )
    place = _Pool(root, writable(job)) if spec.linked else layout.Copier(root)
    if job.run_folder().exists():
        layout.lay_over(listed, job.run_folder(), place)
    else:
        layout.lay_out(listed, job.run_folder(), place)
    if isinstance(place, _Pool):
        place.drop_unused()


def _exists(entry: layout.Entry) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return bool(entry.item and entry.item.stat())
    return False


class _Pool:
    """Links to read-only copies of the workspace's files, which all linked snapshots share.

    A link to the workspace's own file would not do, since a build or a job may write that.
    """

    def __init__(self, root: bytes, writable: Callable[[bytes], bool]) -> None:
        self._root, self._writable = root, writable
        self._copy = layout.Copier(root)
        self._folder = os.fsencode(durable.private_folder(Path(os.fsdecode(root), ".rvce", "pool")))
        self._used: set[bytes] = set()

    def __call__(self, path: bytes, target: bytes) -> None:
        if self._writable(path):
            return self._copy(path, target)
        status = os.stat(os.path.join(self._root, path))
        self._used.add(name := signature(status).hex().encode())
        pooled, now = os.path.join(self._folder, name), Input.of(status)
        if now._replace(mode=now.mode & ~0o222).is_at(pooled):
            with contextlib.suppress(OSError):  # it may have as many links as it can
                return os.link(pooled, target)
        self._copy(path, target)
        layout.make_read_only(target)
        with contextlib.suppress(OSError):  # the pool only saves room
            with contextlib.suppress(FileNotFoundError):
                os.unlink(pooled)
            os.link(target, pooled)
        return None

    def drop_unused(self) -> None:
        """The snapshots that have an older version keep it by their own links."""
        with contextlib.suppress(OSError):
            for name in set(os.listdir(self._folder)) - self._used:
                os.unlink(os.path.join(self._folder, name))
