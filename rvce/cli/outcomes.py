"""How `run`, `resume`, `sync` and `fetch` end: a line or a document, and an exit code."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rvce.cli.terminal import Terminal, on_host, print_json
from rvce.client.folder import DEFAULT_FILE, from_here
from rvce.client.observer import say
from rvce.client.outcome import Moved, Outcome
from rvce.client.project import Project
from rvce.client.records.journal import RunJournal, on_other_hosts, unfinished
from rvce.client.records.plan import RunPlan
from rvce.client.run.lifecycle import Run
from rvce.client.run.plan import RunOptions, rehearsal_dir
from rvce.core.errors import (
    LinkError,
    LoginError,
    MissingResultError,
    NotAllowedError,
    NotFoundError,
    RvceError,
)
from rvce.core.model.spec import JobSpec
from rvce.core.model.status import JobStatus, State
from rvce.core.secrets import mask_values
from rvce.core.storage import durable
from rvce.core.text import duration_text, plural, printable, size_text
from rvce.desc.model import Choice

if TYPE_CHECKING:
    from rvce.client.run.dry_run import DryRun

_MOST_LISTED = 200


class _InterruptedError(RvceError):
    kind = "interrupted"
    exit_code = 130


class _StopError(Exception):
    """This run was interrupted, or its host's other runs would fail in the same way."""

    def __init__(self, run: Run) -> None:
        self.run = run


class Reporter:
    """Tells how each run went. Leaving it prints any JSON document, come what may, and exits."""

    def __init__(self, as_json: bool) -> None:
        self.terminal = Terminal(as_json)
        self._as_json = as_json
        self._outcomes: list[Outcome] = []
        self._ahead: dict[Path, Moved] = {}  # what was sent for the jobs submitted ahead
        self._stopped: dict[str, list[tuple[RunPlan, JobStatus]]] = {}  # by chain
        self.extras: dict[str, object] = {}

    def __enter__(self) -> Self:
        return self

    def project(self, folder: Path, options: RunOptions) -> Project:
        return Project(folder, self.terminal, replace(options, full_status=self._as_json))

    def run(
        self,
        file: Path,
        options: RunOptions,
        *,
        words: list[str] | None = None,
        overrides: Sequence[str] = (),
        choice: Choice | None = None,
        within: Path | None = None,
        dry_run: bool = False,
    ) -> None:
        """Carry out `rvce run`. `file` may be a named job's name, as it must `within` a file."""
        from rvce.client import loading

        choice = replace(choice or Choice(), runs_on="local" if options.local else None)
        file, choice = loading.choose(file, within, choice, self.terminal.on_warning)
        description, program = loading.to_run(file, words, list(overrides), choice)
        for warning in description.warnings:
            self.terminal.on_warning(warning)
        repeats = {"retries": description.job.retry.count, "restarts": description.job.restarts}
        for key, count in repeats.items():
            if count and options.console:
                self.terminal.on_warning(f"`{key}` does not apply, since input is read only once")
        project = self.project(description.folder, options)
        if dry_run:
            return self._show_dry_run(project.dry_run(description, program))
        if options.local:
            say(f"rehearsing on this machine, in {rehearsal_dir(description.folder)}")
        return self.carry_on_each(project.with_its_chain(project.run(description, program)))

    def resume(self, project: Project, pending: list[RunJournal]) -> None:
        """Carry on each in its turn. A host that is out of reach stops only its own runs."""
        try:
            for ahead in project.submit_ahead(pending):
                self.submit(ahead)
            self.carry_on_each(project.resume_each(pending))
        except _StopError as stop:
            error, remote = stop.run.outcome.error, stop.run.plan.remote
            others = on_other_hosts(pending, remote)
            if others and not isinstance(error, _InterruptedError):
                self.resume(project, others)
                say(f"{remote.host} was not reached, so its runs are still to be done")
                self._outcomes.append(Outcome(error=error))  # the last error is the command's
            raise

    def carry_on_each(self, runs: Generator[Run | RunJournal]) -> None:
        with contextlib.closing(runs):
            for run in runs:
                if isinstance(run, Run):
                    self.carry_on(run)
                else:
                    what = f"job {run.plan.label}{run.job}" if run.job else "a run"
                    say(f"{what} is in the hands of another rvce command")

    def _show_dry_run(self, plan: DryRun) -> None:
        if self._as_json:
            from rvce.client import views

            self.extras = {"plan": views.dry_run(plan)}
        else:
            _print_dry_run(plan)

    def submit(self, run: Run) -> None:
        """Only have the job submitted. The run that follows it later tells how it went."""
        self.carry_on(run, ahead=True)

    def carry_on(self, run: Run, *, ahead: bool = False) -> None:
        outcome, self.terminal.label = run.outcome, run.plan.label
        outcome.sent += self._ahead.pop(run.journal.path, Moved())
        self._outcomes.append(outcome)
        if run.plan.spec.ports:
            from rvce.cli.forwarding import while_following

            run.companions.append(while_following(run.plan.spec.ports, self.terminal))
        attendant = None
        if run.plan.spec.console and run.plan.token:
            from rvce.cli.attending import Attendant

            attendant = Attendant(run, self.terminal)
            run.companions.append(attendant.while_following)
        try:
            with self.terminal:
                run.carry_on()
        except KeyboardInterrupt:
            loss = attendant.loss() if attendant else ""
            outcome.error = _InterruptedError(loss or _how_to_go_on(run))
        error, id = outcome.error, run.plan.label + (outcome.job.id if outcome.job else "")
        if isinstance(error, LinkError | LoginError) and run.resumable:
            loss = attendant.loss() if attendant else ""
            say(f"{error}\n{loss or 'Nothing is lost: `rvce resume` carries on.'}")
        elif isinstance(error, NotFoundError | NotAllowedError):
            say(on_host(run.plan.label, run.plan.remote.host, str(error)))
        elif error:
            say(str(error))
        if ahead and outcome.job and not error:
            if not run.plan.rest:  # a chain has named its jobs
                say(f"job {id} is submitted")
            self._ahead[run.journal.path] = self._outcomes.pop().sent
        elif run.options.later and not error:
            say("the run is recorded, with its files as they are now. `rvce resume` submits it.")
        elif run.options.detach and outcome.job and not error:
            if run.plan.rest:
                say(f"sent {outcome.sent}. {_follow_with(id, chain=True)}")
            elif not run.is_later_in_chain:
                say(f"job {id} is submitted; sent {outcome.sent}. {_follow_with(id)}")
            if not self._as_json:
                print(outcome.job.id, flush=True)
        elif not error or isinstance(error, MissingResultError):
            say(outcome.summary())
            self._advise(run)
        if isinstance(error, _InterruptedError | LinkError | LoginError):
            raise _StopError(run)

    def _advise(self, run: Run) -> None:
        """After the last job of a chain that a failure stopped, say how to carry on."""
        job, chain = run.outcome.job, run.journal.chain_name
        if job and run.plan.chain and run.outcome.exit_code:
            self._stopped.setdefault(chain, []).append((run.plan, job))
        if not (job and job.state is State.CANCELLED):
            return
        advice = _how_to_carry_on(self._stopped.get(chain, []))
        if advice and not any(it.chain_name == chain for it in unfinished(run.folder)):
            say(advice)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, RvceError | OSError) and not isinstance(error, BrokenPipeError):
            failure = durable.explained(error)
            say(str(failure))
            self._outcomes.append(Outcome(error=failure))
        elif error and not isinstance(error, _StopError):
            return
        if self._as_json:
            from rvce.client import views

            print_json(views.outcomes(self._outcomes) | self.extras)
        if isinstance(error, _StopError):
            raise SystemExit(error.run.outcome.exit_code)
        codes = [outcome.exit_code for outcome in self._outcomes]
        raise SystemExit(codes[-1] if error else next(filter(None, codes), 0))


def _how_to_carry_on(jobs: list[tuple[RunPlan, JobStatus]]) -> str:
    """`jobs` are those of a chain that did not succeed, in order."""
    failed = [(plan, job) for plan, job in jobs if job.state in (State.FAILED, State.TIMEOUT)]
    if not failed:
        return ""
    (plan, job), target = failed[0], jobs[-1][0].spec
    if plan.spec.snapshot and plan.spec.restarts is not None and job.state is State.TIMEOUT:
        rest = " ".join(its.label + it.id for its, it in jobs if it.state is State.CANCELLED)
        return (  # `--from` would take a new copy
            f"`rvce job rerun {plan.label}{job.id} --from-step run` goes on from its checkpoint, "
            f"and then `rvce job rerun {rest}` runs the rest"
        )
    words = [] if target.description == DEFAULT_FILE else ["-f", from_here(target.description)]
    words += [*filter(None, [target.section]), "--from"]
    words.append(",".join(plan.spec.section for plan, _ in failed))
    return f"once that is mended, `rvce run {shlex.join(words + _options(plan))}` carries on"


def _options(plan: RunPlan) -> list[str]:
    """Those of a run without which a repeat would do other work, or do it elsewhere."""
    words = ["--local"] if plan.spec.rehearsal else ["--host", plan.remote.host] * plan.elsewhere
    for option, values in (("--set", plan.overrides), ("--job", plan.spec.given)):
        words += (word for pair in mask_values(values).items() for word in (option, "=".join(pair)))
    return words


def _follow_with(id: str, chain: bool = False) -> str:
    it, option = ("them", "--chain ") if chain else ("it", "")
    return f"`rvce resume` follows {it} and fetches; `rvce cancel {option}{id}` ends {it}."


def _how_to_go_on(run: Run) -> str:
    job, in_chain = run.outcome.job, bool(run.plan.rest or run.is_later_in_chain)
    if job and not job.state.final:
        id = run.plan.label + job.id
        what = f"job {id} and the rest of its chain go on" if in_chain else f"job {id} goes on"
        return f"detached; {what}. {_follow_with(id, in_chain)}"
    return "interrupted. `rvce resume` carries on; `rvce status` shows any job to `rvce cancel`."


def _print_dry_run(plan: DryRun) -> None:
    sends = [f"{printable(name)}  ({size_text(size)})" for name, size in plan.send.items()]
    print_section(f"send {plural(len(sends), 'file')}, {size_text(sum(plan.send.values()))}", sends)
    if plan.remove:
        print_section(
            f"remove {plural(len(plan.remove), 'file')}", list(map(printable, plan.remove))
        )
    if plan.chain:
        print_section("chain", [printable(_link(*each)) for each in plan.chain.items()])
    for title, script in (*plan.scripts.items(), ("submit", plan.submission)):
        if script:
            print_section(printable(title), [printable(line, "\t") for line in script.splitlines()])
    if plan.fetch:
        print_section("fetch", list(map(printable, plan.fetch)))
    print(f"About {size_text(plan.link_bytes)} would cross the link{in_time(plan.seconds)}.")


def _link(name: str, spec: JobSpec) -> str:
    facts = [f"{key.replace('_', '-')} {earlier}" for earlier, key in spec.waits.items()]
    facts += [plural(spec.tasks.count(), "task")] if spec.tasks else []
    facts += ["in the chain's snapshot"] * (spec.snapshot and not spec.tasks)
    return f"{name}: {', '.join(facts)}" if facts else name


def in_time(seconds: float | None) -> str:
    if seconds is None:
        return "; `rvce check --remote` measures the link, to tell how long that takes"
    return f", in about {duration_text(seconds)}"


def print_section(title: str, lines: list[str]) -> None:
    print(title + ":" * bool(lines))
    for line in lines[:_MOST_LISTED]:
        print(f"  {line}")
    if len(lines) > _MOST_LISTED:
        print(f"  and {len(lines) - _MOST_LISTED:,} more (--json lists them all)")
