"""From a description and a command's options to a plan of what is to be done. No I/O."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rvce.core.errors import UsageError
from rvce.core.messages.run import Rerun
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.verbs import FetchKind
from rvce.core.storage.records import Record
from rvce.core.sync import manifest, rules
from rvce.core.text import printable
from rvce.desc.model import Description


@dataclass(frozen=True)
class RunOptions:
    """How a command wants its runs made and carried on. The flags are those of `rvce run`."""

    local: bool = False
    wait: bool = False
    replace: bool = False
    force: bool = False
    detach: bool = False
    retry_for: float | None = None
    full_status: bool = False  # the outcome's job is to have every field, at some cost in bytes
    replaces: tuple[str, ...] = ()  # the tokens of jobs to cancel, in the way or not
    actor: str = ""  # whom the audit log names, if the run is made for somebody else
    key: str = ""  # an idempotency key: with the same actor and key, it is the same job


class RunPlan(Record, kind="intent"):
    """All that is needed to carry a run on, even if the description has changed since."""

    remote: RemoteSettings
    spec: JobSpec
    text: str = ""
    mkdir: tuple[str, ...] = ()
    send: tuple[PathRule, ...] = ()
    ignore: tuple[str, ...] = ()
    results: tuple[PathRule, ...] = ()  # the description's `[fetch]`, which a walk leaves out
    overrides: dict[str, str] = field(default_factory=dict)  # `--set`, for a rerun
    command: str = ""  # the words after `--`, as shell text
    token: str = ""  # set if a job is to be submitted
    job: str = ""  # the job to run again, or to fetch from
    rerun: Rerun | None = None
    fetch: FetchKind = FetchKind.NOTHING
    force: bool = False
    replace: bool = False
    replaces: tuple[str, ...] = ()
    actor: str = ""


class Program(NamedTuple):
    """What runs in place of a description's steps: a command, or a batch script."""

    words: Sequence[str]  # the command, or the script's arguments
    script: str | None = None
    script_name: str = ""


def to_sync(description: Description) -> RunPlan:
    remote, spec = description.remote, description.job
    if remote.host == "local" and not remote.command and spec.backend is None:
        spec = replace(spec, backend="builtin")
    paths = description.mkdir, description.send, description.ignore
    return RunPlan(remote, spec, description.text, *paths, results=spec.fetch)


def to_run(description: Description, program: Program | None, local: bool) -> RunPlan:
    """Send, submit and fetch. With nothing to run, it is a sync and then a fetch."""
    plan = replace(to_sync(description), overrides=description.overrides)
    spec, command = plan.spec, ""
    if program and program.script is not None:
        own = JobSpec(name=program.script_name, script=program.script)  # its directives are [job]
        spec = replace(own, script_args=tuple(program.words), trace=spec.trace, fetch=spec.fetch)
        spec = spec.in_setting_of(plan.spec)
    elif program:
        # As with ssh, one word is shell text. Several are a command and its arguments, as typed.
        command = program.words[0] if len(program.words) == 1 else shlex.join(program.words)
        spec = replace(spec, run=command, steps=(), fetch=(), tasks=None, snapshot=False)
    has_work = spec.build or spec.steps or spec.alloc or (spec.run, spec.script) != (None, None)
    token = _new_token() if has_work else ""
    plan = replace(plan, spec=spec, command=command, token=token, fetch=_results_of(spec))
    return as_rehearsal(plan, description) if local else plan


def as_rehearsal(plan: RunPlan, description: Description) -> RunPlan:
    """The same run on this machine, in a workspace of its own inside the project's `.rvce`."""
    place = rehearsal_dir(description)
    remote = RemoteSettings(dir=place, backend="builtin", retry_for=plan.remote.retry_for)
    spec = plan.spec.with_keys_of(JobSpec(), lambda key: key.kind == "jobs")
    return replace(plan, remote=remote, spec=replace(spec, backend="builtin", rehearsal=True))


def rehearsal_dir(description: Description) -> str:
    return str(description.folder / ".rvce" / "rehearsal")


def as_rerun(plan: RunPlan, job: str, rerun: Rerun) -> RunPlan:
    plan = replace(plan, token=_new_token(), job=job, rerun=rerun, fetch=_results_of(plan.spec))
    return replace(plan, send=(), mkdir=()) if rerun.same else plan


def to_fetch(known: RunPlan, job: str, kind: FetchKind, paths: Sequence[str] = ()) -> RunPlan:
    """A fetch alone. `known` gives the workspace and the `[fetch]` entries."""
    spec = known.spec
    if kind is FetchKind.PATHS:
        for path in paths:
            if not path:
                raise UsageError("a path to fetch is empty. For the whole workspace, write `.`")
            if (name := rules.normal(path)) and (fault := manifest.path_fault(name)):
                raise UsageError(f"{printable(path)} {fault}. Give a path within the workspace.")
        spec = JobSpec(description=spec.description, fetch=tuple(map(PathRule, paths)))
        return RunPlan(known.remote, spec, job=job, fetch=kind)
    if not spec.fetch and kind is FetchKind.RESULTS:
        raise UsageError(
            f"{f'job {job}' if job else 'the description'} has no [fetch] entries. "
            "Name what to bring: rvce fetch PATH..."
        )
    return RunPlan(known.remote, spec, known.text, known.mkdir, job=job, fetch=kind)


def _results_of(spec: JobSpec) -> FetchKind:
    return FetchKind.RESULTS if spec.fetch else FetchKind.NOTHING


def _new_token() -> str:
    return os.urandom(12).hex()
