"""`[run]` and `[step NAME]`: their scripts, options and order."""

from __future__ import annotations

import dataclasses
import functools
import graphlib
import re

from rvce.core.model.spec import JobSpec, Resources, StepSpec
from rvce.desc import sweep, values
from rvce.desc.mistakes import Word, quote, unknown
from rvce.desc.outline import Outline, Section
from rvce.desc.scope import Parsers, Scope, Settings

_PARSERS: Parsers = {
    "cpus": values.count,
    "ranks": values.count,
    "gpus": values.count,
    "memory": values.size,
    "time": values.positive_duration,
    "after": values.words,
}


def read_steps(outline: Outline, scope: Scope, job: JobSpec) -> JobSpec:
    groups = _by_name(outline, scope)
    names = {key: parts[0].title.text for key, parts in groups.items()}
    steps: dict[str, StepSpec] = {}
    places: dict[str, Word] = {}
    previous: tuple[str, ...] = ()
    for key, parts in groups.items():
        name, title = names[key], parts[0].title
        options = [option for part in parts for option in part.entries]
        found = scope.settings(options, _PARSERS, "a step's options")
        script = "\n".join(part.script for part in parts if part.script)
        if not script:
            scope.mistakes.add(title, f"the step {quote(name)} has no commands")
        after = _after(found, names, scope) if "after" in found.values else previous
        sizes = found.pick("cpus", "ranks", "gpus", "memory", "time")
        steps[name] = StepSpec(name, script, **sizes, after=after)
        _check_fit(steps[name], job, found, scope)
        places[name], previous = found.places.get("after", title), (name,)
    _check_order(steps, places, scope)
    others = (parts for key, parts in groups.items() if key != "run")
    scripts = {f"step-{number}": parts for number, parts in enumerate(others, 2)}
    scripts["step-1"] = groups.get("run", [])
    for kind in ("setup", "build"):
        scripts[kind] = [part for part in outline.sections if part.kind == kind]
    lines = {name: outline.lines(parts) for name, parts in scripts.items() if parts}
    job = dataclasses.replace(job, lines=lines)
    if run := steps.pop("run", None):
        job = dataclasses.replace(job, run=run.script, run_after=run.after)
    return dataclasses.replace(job, steps=tuple(steps.values()))


def _by_name(outline: Outline, scope: Scope) -> dict[str, list[Section]]:
    """In file order. Names ignore letter case, as titles do."""
    groups: dict[str, list[Section]] = {}
    for part in outline.sections:
        name = part.title.text
        if part.kind == "run" and part.script:
            groups.setdefault("run", []).append(part)
        elif part.kind != "step":
            continue
        elif name.lower() in ("run", "none"):
            scope.mistakes.add(part.title, f"a step cannot be named {quote(name)}")
        elif not re.fullmatch(r"\w[\w.+-]{0,99}", name) or name.isdigit():
            scope.mistakes.add(
                part.title, "a step needs a name of one word, as in `[step solve] cpus=4`"
            )
        else:
            groups.setdefault(name.lower(), []).append(part)
    return groups


def _after(found: Settings, names: dict[str, str], scope: Scope) -> tuple[str, ...]:
    wanted = [name.lower() for name in found.values["after"]]
    if wanted == ["none"]:
        return ()
    for name in wanted:
        if name not in names:
            scope.mistakes.add(found.places["after"], unknown("step", name, names.values()))
    return tuple(dict.fromkeys(names[name] for name in wanted if name in names))


def _check_fit(step: StepSpec, job: JobSpec, found: Settings, scope: Scope) -> None:
    for key in found.pick("cpus", "ranks", "memory", "gpus"):
        whose = sweep.first_fault(job, scope, functools.partial(_exceeds, step, key))
        if whose is not None:
            message = f"a step cannot have more than its job; raise `{key}` in [job]"
            scope.mistakes.add(found.places[key], message + whose)


def _exceeds(step: StepSpec, key: str, held: Resources) -> bool:
    asked, most = {
        "cpus": (step.total_cpus, held.cpus and held.total_cpus),
        "ranks": (step.ranks, held.ranks and held.total_cpus),
        "memory": (step.memory, held.memory),
        "gpus": (step.gpus, held.gpus or 0),
    }[key]
    return bool(asked and most is not None and asked > most)


def _check_order(steps: dict[str, StepSpec], places: dict[str, Word], scope: Scope) -> None:
    if len(steps) < 2 and not any(step.after for step in steps.values()):
        return
    try:
        graphlib.TopologicalSorter({name: step.after for name, step in steps.items()}).prepare()
    except graphlib.CycleError as error:
        circle: list[str] = error.args[1][::-1]
        scope.mistakes.add(
            min((places[name] for name in circle), key=lambda at: at.line),
            f"these steps wait for each other: {' after '.join(circle[:20])}. "
            "A step without `after=` follows the one above it",
        )
