"""`rvce check`: what a valid description would send, and what may go wrong when it does."""

from __future__ import annotations

import os
import posixpath
from dataclasses import dataclass

from rvce.client.check import pitfalls
from rvce.client.observer import Observer
from rvce.client.records.store import tree_state
from rvce.client.remote import probe
from rvce.client.remote.session import Session
from rvce.client.run import plan
from rvce.client.scan.outgoing import Outgoing, located
from rvce.core.python.recipe import BUILD_FILES
from rvce.core.text import printable
from rvce.desc.model import Description
from rvce.desc.python.section import recipe_of


@dataclass(frozen=True)
class Inspection:
    description: Description
    files: int
    size: int
    facts: probe.Facts | None
    warnings: tuple[str, ...]


def inspect(description: Description, observer: Observer, *, connect: bool = False) -> Inspection:
    """Only with `connect` does it reach the remote, which it then probes afresh."""
    files = files_to_send(description)
    facts = None
    if connect:
        with Session(description.remote, observer) as session:
            backend = description.job.backend or ""
            facts = probe.probe(session, description.folder, pitfalls.PROGRAMS, backend)
    warnings = pitfalls.warnings(description, files)
    warnings += _unsent(description, {os.fsdecode(name) for name, _ in files})
    size = sum(os.path.getsize(path) for _, path in files)
    return Inspection(description, len(files), size, facts, (*description.warnings, *warnings))


def files_to_send(description: Description) -> list[tuple[bytes, bytes]]:
    source = Outgoing.of(tree_state(description.folder), plan.to_sync(description)).source
    return located(source, source.rows)


def _unsent(description: Description, sent: set[str]) -> list[str]:
    """Warnings of what `[python]` installs from the job's folder, and `[send]` leaves out."""
    if not (recipe := recipe_of(description.job)):
        return []
    built = (project.path for project in recipe.projects if project.is_built)
    files = [posixpath.normpath(f"{path}/{name}") for path in built for name in BUILD_FILES]
    needed = (name for name in (*files, *recipe.archives) if (description.folder / name).exists())
    return [f"[python] needs {printable(it)}; add it to [send]" for it in needed if it not in sent]
