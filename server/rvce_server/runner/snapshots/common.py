"""The one copy that the jobs of a chain share. Each one's own folder is a link to it.

So removing a job, or running it again, takes nothing from the others. An array has a copy of its
own, from which its tasks are made.
"""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from pathlib import Path

from rvce.core.storage import journal
from rvce.core.sync.manifest import STATE
from rvce.core.sync.table import Edit
from rvce_server.runner import toolchain
from rvce_server.runner.snapshots import inputs, layout, taking
from rvce_server.runner.snapshots.inputs import Input, Inputs
from rvce_server.store.job import Job


def take(first: Job, rest: list[Job], say: taking.Say) -> None:
    """A job's snapshot after its build, which is also that of the `rest` of its chain."""
    if not (rest and first.submission.spec.snapshot):  # `job alter` gave it to this one alone
        return taking.ensure(first, say)
    jobs, whole = [first, *rest], copy.copy(first)
    results = tuple(rule for job in jobs for rule in job.spec.fetch if not rule.exclude)
    whole.spec = replace(first.spec, fetch=results, linked=all(job.spec.linked for job in jobs))
    taking.take(whole, say)
    taken, source = inputs.of(first), first.run_folder()
    assert taken
    shared, root = source.with_name(f"{first.id}-chain"), os.fsencode(source)
    listed, writable = list(layout.entries(root)), taking.writable(whole)
    if toolchain.include_folder(source).exists():  # it was built here, and has its own header
        listed += [layout.Entry(STATE, mode=0o700), *layout.entries(root, below=STATE)]
    for job in rest:
        taking.clear_the_way(job)
        if job.spec.tasks:
            layout.lay_out(listed, job.run_folder(), layout.Copier(root))
    if not first.spec.tasks:
        source.rename(shared)
    elif not all(job.spec.tasks for job in jobs):
        layout.lay_out(listed, shared, layout.Copier(root))
    for job in jobs:
        if not job.spec.tasks:
            job.run_folder().symlink_to(shared.name)
        files = {}
        for entry in layout.entries(os.fsencode(job.run_folder())):
            if entry.item:
                if job.spec.linked and not writable(entry.path):
                    layout.make_read_only(entry.item.path)
                files[entry.path] = Input.of(os.lstat(entry.item.path))
        replace(taken, files=files).save(job)
    return None


def is_in(job: Job) -> bool:
    return job.run_folder().is_symlink()


def note_start(job: Job, listed: Inputs) -> None:
    """What the jobs before it left in the copy is its input, and not its result."""
    own = (job.submission.from_step and inputs.made_by(job)) or {}
    listed.files = {
        path: known if (known := listed.files.get(path)) and known[:4] == now[:4] else now
        for path, now in _files(job.run_folder(), inherited=True).items()
        if path not in own
    }


def note_end(job: Job, listed: Inputs) -> None:
    """Later jobs will write here too, so only now can it be told what this one made."""
    files = _files(job.run_folder(), inherited=False).items()
    own = {
        p: it.packed for p, it in files if p not in listed.files or listed.files[p][:4] != it[:4]
    }
    journal.rewrite(inputs.made_file(job), Edit.of(own), flush=False)


def _files(folder: Path, inherited: bool) -> dict[bytes, Input]:
    """Symlinks count, so that those to an array's tasks are not taken for a job's work."""
    root, found = os.fsencode(folder), {}
    for entry in layout.entries(root):
        try:
            if not entry.mode:
                found[entry.path] = Input.of(os.lstat(os.path.join(root, entry.path)), inherited)
        except FileNotFoundError:  # a job beside this one has removed it
            continue
    return found
