"""What a fetch would bring, and about how long the link would take."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

from rvce.client.records.jobs import JobRecords
from rvce.client.records.plan import RunPlan
from rvce.client.records.store import tree_state
from rvce.client.remote import probe
from rvce.client.remote.session import Session
from rvce.client.run.fetching import Fetching
from rvce.core.errors import ProtocolError
from rvce.core.messages.results import ListResults, Result, ResultList
from rvce.core.messages.run import RunRequest
from rvce.core.model.ids import job_of
from rvce.core.sync import manifest
from rvce.core.sync.receive import survey
from rvce.core.sync.receive.tree import Tree
from rvce.core.sync.state import TreeState
from rvce.core.wire.channel import Channel


@dataclass
class Preview:
    """Each has sizes by name. A large file that the far end has not yet read counts as changed."""

    fetch: dict[str, int] = field(default_factory=dict)
    here: dict[str, int] = field(default_factory=dict)
    left: dict[str, int] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    link_bytes: int = 0  # without holes, and before compression or deltas
    seconds: float | None = None


def preview(folder: Path, plans: list[RunPlan], session: Session) -> Preview:
    """Of one fetch, or of those of a chain's jobs."""
    state, found = tree_state(folder), Preview()
    by_path: dict[bytes, Result] = {}
    for plan in plans:
        listed, missing = session.converse(functools.partial(_ask, folder, state, plan, session))
        by_path |= {file.path: file for file in listed}
        found.missing += missing
    files = list(by_path.values())
    here = _here(state, files)
    for file in files:
        group = found.left if file.left else found.here if file.path in here else found.fetch
        group[os.fsdecode(file.path)] = file.size
        found.link_bytes += file.data * (group is found.fetch)
    rate = probe.known_rate(folder, plans[-1].remote, down=True)
    found.seconds = rate and found.link_bytes / rate
    return found


def _ask(
    folder: Path, state: TreeState, plan: RunPlan, session: Session, channel: Channel
) -> tuple[list[Result], tuple[str, ...]]:
    into = Fetching(JobRecords(folder), state, plan, "", session.observer)
    request = RunRequest(
        plan.remote.dir,
        job=plan.job,
        fetch=plan.fetch,
        label=plan.label,
        into=into.pattern(plan.job),
        apart=plan.apart,
    )
    if plan.job and plan.identity:
        session.tokens[job_of(plan.job)] = plan.identity
    session.expect(channel, filter(None, [plan.job]))
    channel.send(ListResults(request, plan.spec.fetch))
    files: list[Result] = []
    while (page := channel.receive(ResultList)).files:
        files += page.files
    if any(manifest.path_fault(file.path) for file in files):
        raise ProtocolError("the other end listed a path outside the folder")
    return files, page.missing


def _here(state: TreeState, files: list[Result]) -> set[bytes]:
    with Tree(state.root) as tree, state.stats as stats:
        alike = {
            file.path: file.digest
            for file in files
            if file.digest and (status := tree.status(file.path)) and status.st_size == file.size
        }
        found = survey.differences(tree, stats, alike, {})
    return {path for path, it in found.items() if it and manifest.tail_of(it.row) == alike[path]}
