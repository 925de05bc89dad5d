"""The Python API's functions: what `rvce check`, `run`, `sync` and `resume` do.

A job that fails is an outcome, not an exception. Whatever else goes wrong raises an RvceError.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rvce.client.folder import DEFAULT_FILE, choose_remote
from rvce.client.handles import Job, Printer, Remote, file_errors
from rvce.client.loading import choose
from rvce.client.observer import Observer
from rvce.client.outcome import Outcome, combined
from rvce.client.project import Project
from rvce.client.records.journal import RunJournal, on_other_hosts
from rvce.client.run.lifecycle import Run
from rvce.client.run.plan import RunOptions
from rvce.core.errors import LinkError, LoginError
from rvce.desc import compose, overrides
from rvce.desc import load as loading
from rvce.desc.model import Choice, Description

StrPath = str | os.PathLike[str]


def load(
    file: StrPath = DEFAULT_FILE,
    *,
    params: Mapping[str, object] | None = None,
    host: str | None = None,
    job: str = "",
    settings: Mapping[str, object] | None = None,
) -> Description:
    """Read and check a description, or its named `job`.

    `params` is `--set`, `host` is `--host`, and `settings` is `--job`.
    """
    return loading.load(Path(file), overrides=_texts(params), choice=_choice(job, host, settings))


def describe(
    sections: Mapping[str, object] | str,
    *,
    folder: StrPath = ".",
    name: str = "python.desc",
    params: Mapping[str, object] | None = None,
    host: str | None = None,
    job: str = "",
    settings: Mapping[str, object] | None = None,
) -> Description:
    """Build a description from its text, or from a mapping of titles to their entries.

    It acts as the file `name` in `folder` would. A sync removes only what the same name sent.
    """
    text = sections if isinstance(sections, str) else compose.compose(sections)
    choice = _choice(job, host, settings)
    return loading.load_text(text, Path(folder), name, overrides=_texts(params), choice=choice)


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
    only: bool = False,
    start: str | Sequence[str] = "",
) -> Outcome:
    """Send, build, queue, run and fetch. The options are those of `rvce run`; `start` is `--from`.

    Of a chain, the outcome's `job` is the first that did not succeed, or else the last.
    """
    options = RunOptions(local, wait, replace, force, snapshot=snapshot, name=name)
    options = dataclasses.replace(options, full_status=True, only=only, start=_text(start))
    outcomes = _results(_begun(Project.run, description, observer, options))
    jobs = tuple(it.job for it in outcomes if it.job)
    if len(jobs) < 2:
        return outcomes[0]
    decisive = next((it for it in outcomes if it.exit_code), outcomes[-1])
    total = dataclasses.replace(combined(outcomes), jobs=jobs, _was_spared=decisive._was_spared)
    return dataclasses.replace(total, job=decisive.job)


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
    only: bool = False,
    start: str | Sequence[str] = "",
) -> Job:
    """Send, and return as soon as the far end has the job, like `rvce run --detach`.

    Of a chain, that is its last job.
    """
    options = RunOptions(local, wait, replace, force, snapshot=snapshot, name=name)
    options = dataclasses.replace(options, only=only, start=_text(start))
    begun = _begun(Project.submit, description, observer, options)
    job = _results(begun)[-1].job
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
        return _resume(project, project.unfinished())


def _resume(project: Project, pending: list[RunJournal]) -> list[Outcome]:
    """A host that is out of reach raises its error once the other hosts' runs are done."""
    outcomes = []
    try:
        for run in project.submit_ahead(pending):
            run.result()
        with contextlib.closing(project.resume_each(pending)) as runs:
            for run in (each for each in runs if isinstance(each, Run)):
                outcomes.append(run.result())
    except (LinkError, LoginError):
        _resume(project, on_other_hosts(pending, run.plan.remote))
        raise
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
    """Params as `--set` would give them. A list stands for a sweep's values."""
    return {name: _text(value) for name, value in (params or {}).items()}


def _text(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)


def _choice(job: str, host: str | None, settings: Mapping[str, object] | None) -> Choice:
    given = overrides.parse(f"{key}={text}" for key, text in _texts(settings).items())
    return Choice(job, host, given)


def _results(run: Run) -> list[Outcome]:
    project = Project(run.folder, run.session.observer)
    with file_errors(), contextlib.closing(project.with_its_chain(run)) as runs:
        return [each.result() for each in runs]


def _begun(
    begin: Callable[[Project, Description], Run],
    description: Description | StrPath,
    observer: Observer | None,
    options: RunOptions,
) -> Run:
    if isinstance(description, Description):
        described = description
    else:
        file, choice = choose(Path(description), None, Choice(), look_up=False)
        described = loading.load(file, choice=choice)
    described = loading.rehearsed(described) if options.local else described
    project = Project(described.folder, observer or Printer(), options)
    for warning in described.warnings:
        project.observer.on_warning(warning)
    with file_errors():
        return begin(project, described)
