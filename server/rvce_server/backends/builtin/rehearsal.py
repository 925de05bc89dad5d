"""How `run --local` makes a job fit this machine. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rvce.core.model.queues import Capacity
from rvce.core.model.spec import JOB_KEYS, JobSpec, Resources
from rvce.core.text import plural, size_text


def cut_down(spec: JobSpec, has: Capacity, notice: Callable[[str], None]) -> JobSpec:
    """The job cut down to this machine, without what exists only at the real remote."""
    shapes = spec.shapes()
    fitted = {index: _fitted(own, has) for index, own in shapes.items()}
    cuts = [cut for i, own in shapes.items() for cut in _cuts(own.resources, fitted[i].resources)]
    ignored = [name for own in shapes.values() for name in _ignored(own)]
    changes = [f"scaled down ({', '.join(dict.fromkeys(cuts))})"] if cuts else []
    if ignored:
        changes.append(f"ignoring {', '.join(dict.fromkeys(ignored))}")
    if changes:
        notice(f"rehearsing on this machine's {plural(has.cpus or 1, 'CPU')}: {'; '.join(changes)}")
    if None in fitted or not spec.tasks:
        return fitted[None]
    # One key is cut by what another leaves, so the sweep's tables become one that has them all.
    names, table = " ".join(spec.tasks.resources), {}
    for index, own in fitted.items():
        params = spec.tasks.params(index or 0)
        table["\0".join(params[name] for name in names.split())] = own.resources
    whole = _fitted(replace(spec, resources=Resources(has.cpus, memory=has.memory)), has)
    return replace(
        whole, resources=Resources(), tasks=replace(spec.tasks, resources={names: table})
    )


def _fitted(spec: JobSpec, has: Capacity) -> JobSpec:
    asked = spec.resources
    cpus, ranks = _within(has.cpus or 1, asked.cpus, asked.ranks)
    memory = _at_most(asked.memory, has.memory)
    gpus = _at_most(asked.gpus, has.gpus)
    given = replace(asked, cpus=cpus, ranks=ranks, memory=memory, gpus=gpus, gpu_type=None)
    steps = []
    for step in spec.steps:
        cpus, ranks = _within(given.total_cpus, step.cpus, step.ranks)
        steps.append(replace(step, cpus=cpus, ranks=ranks, memory=_at_most(step.memory, memory)))
    fitted = replace(spec, resources=given, steps=tuple(steps))
    return fitted.with_keys_of(JobSpec(), lambda key: key.site)


def _cuts(asked: Resources, given: Resources) -> list[str]:
    return [
        f"{key} {text(before)} -> {text(getattr(given, key) or 0)}"
        for key, text in (("ranks", str), ("cpus", str), ("memory", size_text), ("gpus", str))
        if (before := getattr(asked, key)) and before != getattr(given, key)
    ]


def _ignored(spec: JobSpec) -> list[str]:
    unset = JobSpec()
    names = [name for name, key in JOB_KEYS.items() if key.site and key.get(spec) != key.get(unset)]
    return [name for name in names if name != "nodes" or spec.resources.nodes != 1]


def _within(total: int, cpus: int | None, ranks: int | None) -> tuple[int | None, int | None]:
    """CPUs and ranks that fit in `total`. Ranks come first: they change what a program does."""
    ranks = _at_most(ranks, total)
    return _at_most(cpus, total // (ranks or 1)), ranks


def _at_most(asked: int | None, limit: int | None) -> int | None:
    return min(asked or 0, limit or 0) or None
