"""From a description and a command's options to a plan of what is to be done. No I/O."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from rvce.client.folder import in_subfolder
from rvce.client.records.plan import RunPlan
from rvce.core.errors import UsageError
from rvce.core.messages.run import Chain, Rerun
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import OF_THE_HOST, ConsoleSpec, JobSpec, PathRule, Retry
from rvce.core.model.verbs import Aside, FetchKind
from rvce.core.storage.records import Frozen
from rvce.core.sync import manifest, rules
from rvce.core.text import printable
from rvce.desc.model import Choice, Description


class RunOptions(Frozen):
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
    snapshot: bool = False
    later: bool = False
    name: str = ""
    console: ConsoleSpec | None = None  # `--tty` or `--stdin`
    only: bool = False
    start: str = ""  # `--from`

    def applied_to(self, remote: RemoteSettings) -> RemoteSettings:
        """The remote, with `--retry-for` in place of its own patience."""
        return remote if self.retry_for is None else replace(remote, retry_for=self.retry_for)


class Program(NamedTuple):
    """What runs in place of a description's steps: a command, or a batch script."""

    words: Sequence[str]  # the command, or the script's arguments
    script: str | None = None
    script_file: str = ""
    subfolder: str = ""  # of the project, where it is to run


def to_sync(description: Description) -> RunPlan:
    """Send, and no more. The plan of a run starts from this one."""
    remote, spec = description.remote, description.job
    if remote.host == "local" and not remote.command and spec.backend is None:
        spec = replace(spec, backend="builtin")
    paths = description.mkdir, description.send, description.ignore
    plan = RunPlan(remote, spec, description.text, *paths, spec.fetch, description.overrides)
    table, *others = description._tables or [None]
    plan = replace(plan, table=table, other_tables=tuple(filter(None, others)))
    return replace(plan, other_results=description._other_results, elsewhere=description._elsewhere)


def choice_of(plan: RunPlan) -> Choice:
    """What chooses the same job, on the same host, of its description as that is now."""
    spec, host = plan.spec, plan.remote.host
    if spec.rehearsal:
        return Choice(spec.section, given=spec.given, runs_on=host)
    return Choice(spec.section, host, spec.given)


def to_run(description: Description, program: Program | None, options: RunOptions) -> RunPlan:
    """Send, submit and fetch. With nothing to run, it is a sync and then a fetch."""
    plan = with_program(to_sync(description), program, description.folder.name)
    plan = with_name_and_snapshot(plan, options.name, options.snapshot)
    plan = _with_console(plan, options)
    spec = plan.spec
    has_work = spec.build or spec.steps or spec.alloc or (spec.run, spec.script) != (None, None)
    token = _new_token() if has_work else ""
    plan = replace(plan, token=token, fetch=results_of(spec), later=options.later)
    return as_rehearsal(plan, description) if options.local else plan


def with_program(plan: RunPlan, program: Program | None, default_name: str) -> RunPlan:
    """With a command or a batch script, if there is one, in place of the description's steps."""
    spec = plan.spec
    if program is None:
        return plan
    spec = replace(spec, waits={})
    spec = replace(spec, lines={k: v for k, v in spec.lines.items() if not k.startswith("step-")})
    spec = replace(spec, subfolder=program.subfolder)
    if program.script is None:
        # As with ssh, one word is shell text. Several are a command and its arguments, as typed.
        command = program.words[0] if len(program.words) == 1 else shlex.join(program.words)
        run = in_subfolder(spec.subfolder, command)
        spec = replace(spec, run=run, steps=(), fetch=(), tasks=None)
        return replace(plan, spec=replace(spec, snapshot=False, linked=False), command=command)
    from rvce.client.run import script_output

    # `[job]` stands where the directives say nothing. A sweep is of the description's own steps.
    if spec.tasks and not spec.tasks.ranges:
        spec = replace(spec, tasks=None, snapshot=spec.linked)
    name = PurePath(program.script_file).name if spec.name == default_name else spec.name
    spec = replace(spec, name=name, run=None, run_after=(), steps=())
    spec = replace(spec, script=program.script, script_args=tuple(program.words))
    spec = replace(spec, fetch=(*spec.fetch, *script_output.rules(spec)))
    return replace(plan, spec=spec, script_file=program.script_file)


def with_name_and_snapshot(plan: RunPlan, name: str, snapshot: bool) -> RunPlan:
    """As `--name` and `--snapshot` have it."""
    spec = replace(plan.spec, name=name or plan.spec.name, snapshot=snapshot or plan.spec.snapshot)
    return replace(plan, spec=spec, name=name, aside=Aside.IF_HELD if snapshot else plan.aside)


def _with_console(plan: RunPlan, options: RunOptions) -> RunPlan:
    """Input can be read only once, so it is for one attempt at one step, with somebody there."""
    spec = plan.spec
    if not options.console:
        return plan
    option = "--tty" if options.console.tty else "--stdin"
    instead = f"Give it one command: `rvce run {option} -- COMMAND`"
    steps = len(spec.steps) + (spec.run is not None)
    if options.detach or options.later:
        other = "--detach" if options.detach else "--later"
        raise UsageError(f"{option} needs this command to stay with the job, so not {other}")
    if spec.script is not None:
        raise UsageError(f"{option} is not for a batch script. {instead}")
    if spec.tasks:
        raise UsageError(f"{option} is not for an array or a sweep. {instead}")
    if steps != 1:
        raise UsageError(f"{option} is for a job of one step, and this has {steps}. {instead}")
    return replace(plan, spec=replace(spec, console=options.console, retry=Retry(), restarts=None))


def in_setting_of(spec: JobSpec, other: JobSpec) -> JobSpec:
    """A copy that runs where `other` does, with its environment, build and metrics."""
    kept = ("backend", *OF_THE_HOST, "description", "env", "params", "setup", "build", "metrics")
    return replace(spec, **{name: getattr(other, name) for name in (*kept, "python", "recipe")})


def to_take_over(known: RunPlan, token: str) -> RunPlan:
    """Follow and fetch a job that exists."""
    fetch = results_of(known.spec)
    return replace(known, send=(), fetch=fetch, later=False, identity=token, job="")


def as_rehearsal(plan: RunPlan, description: Description) -> RunPlan:
    """The same run on this machine, in a workspace of its own inside the project's `.rvce`."""
    place = rehearsal_dir(description.folder)
    remote = RemoteSettings(dir=place, backend="builtin", retry_for=plan.remote.retry_for)
    spec = plan.spec.with_keys_of(JobSpec(), lambda key: key.kind == "jobs")
    elsewhere = plan.elsewhere or plan.remote.host != remote.host
    spec = replace(spec, backend="builtin", rehearsal=True)
    return replace(plan, remote=remote, spec=spec, elsewhere=elsewhere)


def rehearsal_dir(folder: Path) -> str:
    return str(folder / ".rvce" / "rehearsal")


def as_rerun(plan: RunPlan, job: str, rerun: Rerun) -> RunPlan:
    plan = replace(plan, token=_new_token(), job=job, rerun=rerun, fetch=results_of(plan.spec))
    chain = plan.chain and (Chain() if rerun.same else replace(plan.chain, rest=()))
    return replace(plan, later=False, chain=chain)


def to_fetch(known: RunPlan, job: str, kind: FetchKind, paths: Sequence[str] = ()) -> RunPlan:
    """A fetch alone. `known` gives the workspace and the `[fetch]` entries."""
    spec = known.spec
    plan = RunPlan(known.remote, spec, job=job, fetch=kind, elsewhere=known.elsewhere)
    plan = replace(plan, identity=known.identity if job else "")
    if kind is FetchKind.PATHS:
        for path in paths:
            if not path:
                raise UsageError("a path to fetch is empty. For the whole workspace, write `.`")
            if (name := rules.normal(path)) and (fault := manifest.path_fault(name)):
                raise UsageError(f"{printable(path)} {fault}. Give a path within the workspace.")
        wanted = tuple(map(PathRule, paths))
        spec = JobSpec(description=spec.description, rehearsal=spec.rehearsal, fetch=wanted)
        return replace(plan, spec=spec)
    if not spec.fetch and kind is FetchKind.RESULTS:
        raise UsageError(
            f"{f'job {job}' if job else 'the description'} has no [fetch] entries. "
            "Name what to bring: rvce fetch PATH..."
        )
    plan = replace(plan, text=known.text, mkdir=known.mkdir, apart=known.apart)
    return replace(plan, overrides=known.overrides, command=known.command)


def results_of(spec: JobSpec) -> FetchKind:
    return FetchKind.RESULTS if spec.fetch else FetchKind.NOTHING


def _new_token() -> str:
    return os.urandom(12).hex()
