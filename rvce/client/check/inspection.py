"""`rvce check`: what a valid description would send, and what may go wrong when it does."""

from __future__ import annotations

from dataclasses import dataclass

from rvce.client.check import pitfalls
from rvce.client.observer import Observer
from rvce.client.remote import probe
from rvce.client.remote.session import Session
from rvce.client.scan.outgoing import preview
from rvce.desc.model import Description


@dataclass(frozen=True)
class Inspection:
    description: Description
    files: int
    size: int
    facts: probe.Facts | None
    warnings: tuple[str, ...]


def inspect(description: Description, observer: Observer, *, connect: bool = False) -> Inspection:
    """Only with `connect` does it reach the remote, which it then probes afresh."""
    files = preview(description)
    facts = None
    if connect:
        with Session(description.remote, observer) as session:
            backend = description.job.backend or ""
            facts = probe.probe(session, description.folder, pitfalls.PROGRAMS, backend)
    warnings = pitfalls.warnings(description, files)
    size = sum(path.stat().st_size for _, path in files)
    return Inspection(description, len(files), size, facts, (*description.warnings, *warnings))
