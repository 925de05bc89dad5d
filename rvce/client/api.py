"""The Python API's functions: what `rvce check`, `run`, `sync` and `resume` do.

A job that fails is an outcome, not an exception. Whatever else goes wrong raises an RvceError.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE, choose_remote
from rvce.client.handles import Job, Printer, Remote, file_errors
from rvce.client.observer import Observer
from rvce.client.outcome import Outcome
from rvce.client.project import Project
from rvce.client.run.lifecycle import Run
from rvce.client.run.plan import RunOptions
from rvce.desc import compose
from rvce.desc import load as loading
from rvce.desc.load import on_host
from rvce.desc.model import Description

StrPath = str | os.PathLike[str]


def load(
    file: StrPath = DEFAULT_FILE,
    *,
    params: Mapping[str, object] | None = None,
    host: str | None = None,
) -> Description:
    """Read and check a description. `params` is `--set`, and `host` is `--host`."""
    return on_host(loading.load(Path(file), overrides=_texts(params)), host)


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
    return on_host(described, host)


def run(
    description: Description | StrPath = DEFAULT_FILE,
    *,
    observer: Observer | None = None,
    local: bool = False,
    wait: bool = False,
    replace: bool = False,
    force: bool = False,
    snapshot: bool = False,
    name: str = "",
) -> Outcome:
    """Send, build, queue, run and fetch. The options are those of `rvce run`."""
    options = RunOptions(
        local, wait, replace, force, full_status=True, snapshot=snapshot, name=name
    )
    return _begun(Project.run, description, observer, options).result()


def submit(
    description: Description | StrPath = DEFAULT_FILE,
    *,
    observer: Observer | None = None,
    local: bool = False,
    wait: bool = False,
    replace: bool = False,
    force: bool = False,
    snapshot: bool = False,
    name: str = "",
) -> Job:
    """Send, and return as soon as the far end has the job, like `rvce run --detach`."""
    options = RunOptions(local, wait, replace, force, snapshot=snapshot, name=name)
    begun = _begun(Project.submit, description, observer, options)
    job = begun.result().job
    assert job
    return Remote(begun.folder, begun.plan.remote).job(job.id)


def sync(
    description: Description | StrPath = DEFAULT_FILE,
    *,
    observer: Observer | None = None,
    wait: bool = False,
    replace: bool = False,
    force: bool = False,
) -> Outcome:
    """Bring the workspace up to date with the description's folder, and run nothing."""
    options = RunOptions(wait=wait, replace=replace, force=force, full_status=True)
    return _begun(Project.sync, description, observer, options).result()


def resume(folder: StrPath = ".", *, observer: Observer | None = None) -> list[Outcome]:
    """Carry on the folder's unfinished runs, oldest first, each from where it stopped."""
    project = Project(Path(folder).resolve(), observer or Printer(), RunOptions(full_status=True))
    with file_errors():
        pending = project.unfinished()
        for ahead in project.submit_ahead(pending):
            ahead.result()
        return [each.result() for each in map(project.resume, pending) if each]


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
    """Params as `--set` would give them. A list stands for a sweep's values."""
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
        for name, value in (params or {}).items()
    }


def _begun(
    begin: Callable[[Project, Description], Run],
    description: Description | StrPath,
    observer: Observer | None,
    options: RunOptions,
) -> Run:
    described = description if isinstance(description, Description) else load(description)
    project = Project(described.folder, observer or Printer(), options)
    for warning in described.warnings:
        project.observer.on_warning(warning)
    with file_errors():
        return begin(project, described)
