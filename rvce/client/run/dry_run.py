"""What a run would send, remove and run, and about how long the link would take."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.records.plan import RunPlan
from rvce.client.records.store import tree_state
from rvce.client.remote import probe
from rvce.client.remote.session import Session
from rvce.client.run.sync_pair import SyncPair
from rvce.client.scan.outgoing import Outgoing
from rvce.core import secrets
from rvce.core.messages.control import Preview
from rvce.core.messages.run import Accepted
from rvce.core.model import directives
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.spec import JobSpec
from rvce.core.sync import content, listing, manifest
from rvce.core.sync.manifest import Change
from rvce.core.sync.scan import Source
from rvce.core.sync.store import ContentStore
from rvce.core.wire import compression
from rvce.desc.python import section

_TRIAL_BYTES = 16 << 20


@dataclass(frozen=True)
class DryRun:
    """What a run would do, judged by what this folder remembers of the workspace."""

    send: dict[str, int]  # sizes by name
    remove: list[str]
    scripts: dict[str, str]  # by section
    fetch: list[str]
    submission: str | None  # the exact one, on a cluster
    link_bytes: int  # an estimate that errs high for large files with a few changes
    seconds: float | None  # None until `rvce check --remote` has measured the link
    chain: dict[str, JobSpec]  # by name, in order, if it submits a named job that waits


def dry_run(folder: Path, plan: RunPlan, observer: Observer) -> DryRun:
    state = tree_state(folder)
    source = Outgoing.of(state, plan).whole_source
    sent = state.manifest(f"out-{SyncPair(folder, plan).name()}").rows if plan.send else {}
    change = Change.between(sent, source.rows)
    state.store.refresh()
    size = _estimate(source, change, state.store)
    facts = probe.remembered(folder, plan.remote)
    rate = probe.known_rate(folder, plan.remote, down=False)
    specs = [plan.spec, *plan.rest.values()]
    return DryRun(
        send={
            os.fsdecode(path): manifest.size_of(change.puts[path])
            for path in change.changed
            if not manifest.is_folder(change.puts[path])
        },
        remove=[os.fsdecode(p) for p in change.removes if not manifest.is_folder(sent[p])],
        scripts=_scripts(specs) if plan.token else {},
        fetch=list(
            dict.fromkeys(rule.source for it in specs for rule in it.fetch if not rule.exclude)
        ),
        submission=_submission(plan, specs, observer),
        chain={it.section or "[run]": it for it in specs} if plan.chain else {},
        link_bytes=size,
        seconds=rate and size / rate + (facts.round_trip if facts else 0),
    )


def _scripts(specs: list[JobSpec]) -> dict[str, str]:
    recipe = section.recipe_of(first := specs[0])
    python = "\n".join(section.listed(recipe)) if recipe else None
    scripts = {"setup": first.setup, "python": python, "build": first.build}
    for spec in specs:
        scripts |= {f"run {spec.section}".strip(): spec.run, "script": spec.script}
        scripts |= {f"step {step.name}": step.script for step in spec.steps}
    return {name: secrets.mask_text(script) for name, script in scripts.items() if script}


def _submission(plan: RunPlan, specs: list[JobSpec], observer: Observer) -> str | None:
    backend = plan.spec.backend or directives.read(plan.spec.script or "", None).backend
    if not plan.token or backend not in CLUSTERS:
        return None
    lines: list[str] = []
    with Session(plan.remote, observer) as session:
        for spec in specs:
            waits = f", with a dependency on {', '.join(spec.waits)}" * bool(spec.waits)
            lines += [f"# {spec.name}{waits}"] * (len(specs) > 1)
            lines += session.call(
                Preview(plan.remote.dir, replace(spec, recipe="")), Accepted
            ).notices
    return secrets.mask_text("\n".join(lines))


def _without_holes(path: bytes, size: int) -> int:
    blocks = getattr(os.stat(path), "st_blocks", size) if size > content.BLOCK else size
    return min(size, 512 * blocks)


def _estimate(source: Source, change: Change, store: ContentStore) -> int:
    """Compress the start of each file, until enough has been tried to go by the average."""
    held = {row[2:] for row in change.base.values()}
    total = tried = packed = 0.0
    for path, row in change.puts.items():
        if not manifest.is_file(row) or row[2:] in held:
            continue
        held.add(row[2:])
        if path in source.plain:
            ratio = 1.0
        elif tried > _TRIAL_BYTES:
            ratio = packed / tried
        else:
            with open(source.locate(path), "rb") as file:
                data = content.read_at(file.fileno(), 0, content.BLOCK)
            old = change.base.get(change.origin(path))
            ratio = compression.ratio(("zstd",), data, (old and store.small(old)) or b"")
            tried, packed = tried + len(data), packed + len(data) * ratio
        total += _without_holes(source.locate(path), manifest.size_of(row)) * min(ratio, 1)
    return int(total) + len(listing.write(change))
