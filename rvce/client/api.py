"""The Python API's functions: what `rvce check`, `run`, `sync` and `resume` do.

A job that fails is an outcome, not an exception. Whatever else goes wrong raises an RvceError.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from rvce.client import targets
from rvce.client.folder import DEFAULT_FILE, choose_remote
from rvce.client.handles import Job, Printer, Remote, carried, file_errors
from rvce.client.observer import Observer
from rvce.client.outcome import Outcome
from rvce.client.run import plan
from rvce.client.run.journal import RunPlan, unfinished
from rvce.client.run.lifecycle import Run
from rvce.core.errors import UsageError
from rvce.desc import compose
from rvce.desc import load as loading
from rvce.desc.model import Description

StrPath = str | os.PathLike[str]


def load(
    file: StrPath = DEFAULT_FILE,
    *,
    params: Mapping[str, object] | None = None,
    host: str | None = None,
) -> Description:
    """Read and check a description. `params` is `--set`, and `host` is `--host`."""
    return targets.on_host(loading.load(Path(file), overrides=_texts(params)), host)


def describe(
    sections: Mapping[str, object] | str,
    *,
    folder: StrPath = ".",
    name: str = "python.desc",
    params: Mapping[str, object] | None = None,
    host: str | None = None,
) -> Description:
    """Build a description from its text, or from a mapping of titles to their entries.

    It acts as the file `name` in `folder` would. A sync removes only what the same name sent.
    """
    text = sections if isinstance(sections, str) else compose.compose(sections)
    described = loading.load_text(text, Path(folder), name, overrides=_texts(params))
    return targets.on_host(described, host)


def run(
    description: Description | StrPath = DEFAULT_FILE,
    *,
    observer: Observer | None = None,
    local: bool = False,
    wait: bool = False,
    replace: bool = False,
    force: bool = False,
) -> Outcome:
    """Send, build, queue, run and fetch. The options are those of `rvce run`."""
    described = _loaded(description)
    intent = plan.guarded(_to_run(described, local), wait, replace, force)
    return _carry_out(described, intent, observer, wait=wait)


def submit(
    description: Description | StrPath = DEFAULT_FILE,
    *,
    observer: Observer | None = None,
    local: bool = False,
    wait: bool = False,
    replace: bool = False,
    force: bool = False,
) -> Job:
    """Send, and return as soon as the far end has the job, like `rvce run --detach`."""
    described = _loaded(description)
    intent = plan.guarded(_to_run(described, local), wait, replace, force)
    if not intent.token:
        raise UsageError("the description has nothing to run: give it a [run] section")
    outcome = _carry_out(described, intent, observer, wait=wait, detach=True)
    assert outcome.job
    return Remote(described.folder, intent.remote).job(outcome.job.id)


def sync(
    description: Description | StrPath = DEFAULT_FILE,
    *,
    observer: Observer | None = None,
    wait: bool = False,
    replace: bool = False,
    force: bool = False,
) -> Outcome:
    """Bring the workspace up to date with the description's folder, and run nothing."""
    described = _loaded(description)
    intent = plan.guarded(plan.to_sync(described), wait, replace, force)
    return _carry_out(described, intent, observer, wait=wait)


def resume(folder: StrPath = ".", *, observer: Observer | None = None) -> list[Outcome]:
    """Carry on the folder's unfinished runs, oldest first, each from where it stopped."""
    place, outcomes = Path(folder).resolve(), []
    with file_errors():
        for journal in unfinished(place):
            if resumed := Run.resumed(place, journal, observer or Printer()):
                outcomes.append(carried(resumed))
    return outcomes


def connect(
    folder: StrPath = ".", *, file: StrPath | None = None, host: str | None = None
) -> Remote:
    """The remote that `rvce status` would reach from `folder`. Nothing is opened until needed."""
    place = Path(folder).resolve()
    described = None if file is None else place / file
    place = described.parent if described else place
    with file_errors():
        return Remote(place, choose_remote(place, described, host))


def _texts(params: Mapping[str, object] | None) -> dict[str, str]:
    """A list stands for a sweep's values."""
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
        for name, value in (params or {}).items()
    }


def _loaded(description: Description | StrPath) -> Description:
    return description if isinstance(description, Description) else load(description)


def _to_run(description: Description, local: bool) -> RunPlan:
    intent = dataclasses.replace(plan.to_run(description), overrides=description.overrides)
    return plan.as_rehearsal(intent, description) if local else intent


def _carry_out(
    description: Description,
    intent: RunPlan,
    observer: Observer | None,
    *,
    wait: bool,
    detach: bool = False,
) -> Outcome:
    observer = observer or Printer()
    for warning in description.warnings:
        observer.on_warning(warning)
    with file_errors():
        begun = Run.begin(description.folder, intent, observer, description=description)
    return carried(begun, wait=wait, detach=detach)
