"""Creating the jobs of a chain exactly once, whoever dies half way.

Their submissions are written down before the first job exists. That job holds the workspace until
its build has ended, and its builder creates any that are missing before it begins.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from rvce.core.model.spec import JOB_KEYS, JobSpec
from rvce.core.storage import durable, journal
from rvce.core.storage.process import Process
from rvce.core.sync.receive import commit
from rvce.core.sync.state import TreeState
from rvce_server.store import audit, leases
from rvce_server.store.events import Description, Submission
from rvce_server.store.job import Job, incoming_folder
from rvce_server.store.store import Store


def write_down(workspace: str, token: str, rest: list[Submission]) -> None:
    folder = durable.private_folder(incoming_folder(workspace, token))
    journal.rewrite(folder / "chain", *rest)


def job_with(store: Store, token: str) -> Job | None:
    return next(store.each([int(store.find(token) or 0)]), None)


def ids(store: Store, token: str) -> list[str]:
    """Those of the jobs after the one with this token. They all exist once it returns."""
    first = job_with(store, token)
    if first and not first.chain:
        with commit.locked(TreeState(Path(first.spec.workspace), 0)):
            create(store, first)
    found: list[str] = []
    while id := store.find(f"{token}-{len(found) + 1}"):
        found.append(id)
    return found


def create(store: Store, first: Job) -> None:
    """Only under the workspace's lock. It is safe to repeat."""
    workspace, jobs = first.spec.workspace, [first]
    rest = journal.read(incoming_folder(workspace, first.first.token) / "chain", [Submission])
    if first.chain or not rest:
        return
    held = leases.read(store.home, workspace)
    own = next((it for it in held if it.token == first.first.token), leases.Lease(""))
    tokens = {each.token for each in rest}
    held = [lease for lease in held if lease.token not in tokens]
    for each in rest:
        fetch = () if each.spec.snapshot else each.spec.fetch
        held.append(replace(own, token=each.token, job="", fetch=fetch))
    leases.write(store.home, workspace, held)
    for each in rest:
        if id := store.find(each.token):
            jobs += store.each([int(id)])
            continue
        assert each.origin
        spec = after(each.spec, jobs)
        origin = replace(each.origin, after=spec.dependencies)
        each = replace(each, spec=spec, origin=origin, by=Process.current())
        jobs.append(store.create(each, Description(first.description()), first.login()))
        audit.record(store.home, "submit", jobs[-1].id, spec.name, actor=each.actor)
    listed = " ".join(job.id for job in jobs).encode()
    for job in reversed(jobs):  # the first job's list says that all is done
        durable.write_file(job.folder / "chain", listed, flush=False)


def after(spec: JobSpec, earlier: list[Job]) -> JobSpec:
    """With the ids of those of these jobs that it waits for by name."""
    for job in earlier:
        if key := spec.waits.get(job.spec.section):
            its = JOB_KEYS[key.replace("_", "-")]
            spec = its.put(spec, (*its.get(spec), job.id))
            variable = "RVCE_AFTER_" + re.sub(r"(?a)\W", "_", job.spec.section).upper()
            spec = replace(spec, env={variable: job.id} | spec.env) if job.spec.tasks else spec
    return spec
