"""From a description and a command's options to what is to be done. No I/O."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rvce.client.run.journal import RunPlan
from rvce.core.errors import UsageError
from rvce.core.messages.run import Rerun
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.sync import manifest, rules
from rvce.core.text import printable

if TYPE_CHECKING:
    from rvce.desc.model import Description


def to_sync(description: Description) -> RunPlan:
    remote, spec = description.remote, description.job
    if remote.host == "local" and not remote.command and spec.backend is None:
        spec = dataclasses.replace(spec, backend="builtin")
    return RunPlan(
        remote,
        spec,
        description.text,
        description.mkdir,
        description.send,
        description.ignore,
        results=spec.fetch,
    )


def to_run(description: Description) -> RunPlan:
    """A description with nothing to run is a sync, and then a fetch."""
    intent = to_sync(description)
    return _with_spec(intent, intent.spec)


def with_command(intent: RunPlan, words: Sequence[str]) -> RunPlan:
    """As with ssh, one word is shell text. Several are a command and its arguments, as typed."""
    import shlex

    script = words[0] if len(words) == 1 else shlex.join(words)
    spec = dataclasses.replace(
        intent.spec, run=script, steps=(), fetch=(), tasks=None, snapshot=False
    )
    return _with_spec(dataclasses.replace(intent, command=script), spec)


def with_script(intent: RunPlan, name: str, text: str, arguments: Sequence[str]) -> RunPlan:
    """The script's own directives take the place of `[job]`."""
    kept = (
        "backend",
        "description",
        "env",
        "params",
        "setup",
        "build",
        "metrics",
        "trace",
        "fetch",
    )
    settings = {key: getattr(intent.spec, key) for key in (*kept, "poll")}
    spec = JobSpec(name=name, script=text, script_args=tuple(arguments), **settings)
    return _with_spec(intent, spec)


def as_rehearsal(intent: RunPlan, description: Description) -> RunPlan:
    """On this machine, in a workspace of its own inside the project's `.rvce`."""
    place = rehearsal_dir(description)
    remote = RemoteSettings(dir=place, backend="builtin", retry_for=intent.remote.retry_for)
    spec = dataclasses.replace(
        intent.spec, backend="builtin", rehearsal=True, after=(), after_any=(), after_fail=()
    )
    return dataclasses.replace(intent, remote=remote, spec=spec)


def rehearsal_dir(description: Description) -> str:
    return str(description.folder / ".rvce" / "rehearsal")


def as_rerun(intent: RunPlan, job: str, rerun: Rerun) -> RunPlan:
    intent = dataclasses.replace(intent, token=new_token(), job=job, rerun=rerun, replaces=())
    intent = dataclasses.replace(intent, fetch="results" if intent.spec.fetch else "")
    return dataclasses.replace(intent, send=(), mkdir=()) if rerun.same else intent


def to_fetch(known: RunPlan, job: str, kind: str, paths: Sequence[str] = ()) -> RunPlan:
    """`known` gives the workspace and the `[fetch]` entries."""
    spec = known.spec
    if kind == "paths":
        for path in paths:
            if not path:
                raise UsageError("a path to fetch is empty. For the whole workspace, write `.`")
            if (name := rules.normal(path)) and (fault := manifest.path_fault(name)):
                raise UsageError(f"{printable(path)} {fault}. Give a path within the workspace.")
        spec = JobSpec(description=spec.description, fetch=tuple(map(PathRule, paths)))
        return RunPlan(known.remote, spec, job=job, fetch=kind)
    if not spec.fetch and kind == "results":
        raise UsageError(
            f"{f'job {job}' if job else 'the description'} has no [fetch] entries. "
            "Name what to bring: rvce fetch PATH..."
        )
    return RunPlan(known.remote, spec, known.text, known.mkdir, job=job, fetch=kind)


def guarded(intent: RunPlan, wait: bool, replace: bool, force: bool) -> RunPlan:
    """With the user's way past a job that is in the way."""
    if wait and replace:
        raise UsageError("choose one of `wait` and `replace`")
    return dataclasses.replace(intent, replace=replace, force=force)


def new_token() -> str:
    return os.urandom(12).hex()


def _with_spec(intent: RunPlan, spec: JobSpec) -> RunPlan:
    has_work = spec.build or spec.steps or spec.alloc or (spec.run, spec.script) != (None, None)
    token, fetch = new_token() if has_work else "", "results" if spec.fetch else ""
    return dataclasses.replace(intent, spec=spec, token=token, fetch=fetch)
