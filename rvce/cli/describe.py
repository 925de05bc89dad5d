"""`rvce init` and `rvce check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rvce.cli.common import FileArgument, HostOption, JobOption, JsonOption, SetOption, choice_of
from rvce.cli.terminal import Terminal, print_json
from rvce.client import loading, views
from rvce.client.check import inspection
from rvce.client.check.inspection import Inspection
from rvce.client.folder import DEFAULT_FILE, description_file
from rvce.client.observer import say
from rvce.client.remote.probe import Facts
from rvce.core.errors import RvceError
from rvce.core.text import duration_text, plural, printable, size_text, some
from rvce.desc import document, load


def register(app: typer.Typer) -> None:
    app.command()(init)
    app.command()(check)


def init(
    file: FileArgument = Path(DEFAULT_FILE),
    host: Annotated[str, typer.Option("--host", metavar="HOST", help="Where to run.")] = "local",
) -> None:
    """Write a commented description that fits this folder.

    It knows make, CMake, Python and batch scripts, and never replaces a file.
    """
    from rvce.client.init import scaffold

    found = scaffold.write_description(file, host)
    kind = "" if found.kind == "plain" else f" for a {found.kind} project"
    named = "" if file == Path(DEFAULT_FILE) else f" {file}"
    step = "Read it over" if found.run else "Put your command in its [run] section"
    say(f"wrote {file}{kind}. {step}, then try `rvce run{named}`.")


def check(
    file: Annotated[
        Path, typer.Argument(metavar="NAME|FILE", help="A description, or a named job.")
    ] = Path(DEFAULT_FILE),
    assignments: SetOption = None,
    host: HostOption = None,
    settings: JobOption = None,
    remote: Annotated[
        bool, typer.Option("--remote", help="Also probe the host, and remember what it has.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check a description, without connecting.

    After one `--remote`, it also warns of what the host lacks.
    """
    try:
        file, choice = loading.choose(file, None, choice_of(host, settings))
        file, params = description_file(file), load.parse_overrides(assignments or ())
        description = load.load(file, overrides=params, choice=choice)
        with Terminal(as_json) as terminal:
            found = inspection.inspect(description, terminal, connect=remote)
    except RvceError as error:
        if as_json:
            print_json({"error": document.error_to_json(error)})
        raise
    if as_json:
        facts = views.probe(found.facts) if found.facts and remote else None
        extras = {"probe": facts, "warnings": found.warnings, "error": None}
        print_json(document.to_json(description) | extras)
    elif found.facts and remote:
        for name, text in _facts_lines(found.facts):
            print(f"{name:<10} {printable(text)}", flush=True)
    for warning in found.warnings:
        terminal.on_warning(warning)
    if not as_json:
        say(f"{file} is valid: {_summary(found)}")


def _summary(found: Inspection) -> str:
    remote, job = found.description.remote, found.description.job
    steps = len(job.steps) + (job.run is not None)
    parts = [f"{plural(found.files, 'file')} ({size_text(found.size)}) to send"]
    parts += ["a Python environment"] * bool(job.python)
    parts += ["a build"] * bool(job.build) + [plural(steps, "step")] * bool(steps)
    parts += [plural(len(job.tasks.indexes()), "task")] if job.tasks else []
    if names := [name for name in found.description._jobs if name]:
        parts.append(f"{plural(len(names), 'named job')} ({some(names, 10)})")
    return f"{', '.join(parts)}, in {remote.dir} on {remote.host}"


def _facts_lines(facts: Facts) -> list[tuple[str, str]]:
    machine, scheduler = facts.machine, facts.machine.scheduler or "none"
    if nodes := machine.nodes:
        scheduler += f", {plural(nodes.count, 'node')} with {plural(nodes.all_cpus, 'CPU')}"
    compilers = ", ".join(f"${name} = {text}" for name, text in machine.compilers.items())
    trip = f"{facts.round_trip * 1000:.0f} ms" if facts.round_trip < 1 else None
    rates = f"{size_text(facts.rate)}/s up, {size_text(facts.rate_down)}/s down"
    return [
        ("host", machine.name),
        ("OS", f"{machine.os} on {machine.architecture} ({machine.release})"),
        ("CPUs", f"{machine.cpus}" + f", and {plural(machine.gpus, 'GPU')}" * bool(machine.gpus)),
        ("memory", size_text(machine.memory)),
        ("free disk", size_text(machine.free_disk)),
        ("Python", machine.python),
        ("compilers", compilers or "none"),
        ("MPI", machine.mpi or "none"),
        ("scheduler", scheduler),
        ("link", f"{trip or duration_text(facts.round_trip)} round trip, {rates}"),
    ]
