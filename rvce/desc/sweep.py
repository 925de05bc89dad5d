"""`[params]` and `[sweep]`: the names that a description can be varied by. Values stay text."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rvce.core import limits
from rvce.core.errors import DescriptionError
from rvce.core.model.spec import JobSpec, Resources, Tasks
from rvce.desc import values
from rvce.desc.mistakes import Word, quote
from rvce.desc.outline import Entry
from rvce.desc.scope import Scope, unquoted, warn_if_taken


def read_params(entries: list[Entry], scope: Scope, overrides: Mapping[str, str]) -> None:
    """A default may use the params above it."""
    for name, word in scope.named(entries).items():
        warn_if_taken(name, word, scope.mistakes)
        default = scope.fill(unquoted(word)) or ""
        if len(default) > limits.DESCRIPTION_BYTES >> 4:
            scope.mistakes.add(word, "this value is too long for a shell variable")
            default = ""
        scope.params[name] = overrides.get(name, default)


def read_sweep(
    entries: list[Entry], scope: Scope, overrides: Mapping[str, str], folder: Path
) -> None:
    """`--set` replaces an axis's list, and picks the rows of a table that have its value."""
    named = scope.named(entries)
    if not named:
        return
    axes: dict[str, tuple[str, ...]] = {}
    table = Tasks()
    for name, word in named.items():
        if name.lower() == "from":
            table = _table(unquoted(word), scope, overrides, folder)
        elif (text := overrides.get(name, scope.fill(word))) is not None:
            warn_if_taken(name, word, scope.mistakes)
            bracketed = text.startswith("[") and text.endswith("]")
            axes[name] = values.items(text[1:-1] if bracketed else text)
            if not axes[name]:
                scope.mistakes.add(word, f"{quote(name)} needs values, as in `a, b, c`")
    for name in axes.keys() & table.columns:
        scope.mistakes.add(named[name], f"{quote(name)} is also a column of the table")
    scope.swept = {*table.columns, *(name for name in named if name.lower() != "from")}
    total = math.prod(map(len, axes.values())) * (len(table.rows) or 1)
    if total > limits.TASKS:
        count = f"{total:,}" if total < 10**15 else "far too many"
        scope.mistakes.add(entries[0].head, f"{count} tasks: the limit is {limits.TASKS:,}")
        axes = {name: axis[:1] for name, axis in axes.items()}
    scope.tasks = Tasks(axes=axes, columns=table.columns, rows=table.rows)


def combinations(tasks: Tasks | None, names: set[str]) -> Iterator[dict[str, str]]:
    """Each different way in which the tasks set those of `names` that are swept."""
    tasks = tasks or Tasks()
    used = {name: index for index, name in enumerate(tasks.columns) if name in names}
    axes = {name: axis for name, axis in tasks.axes.items() if name in names}
    rows = dict.fromkeys(tuple(row[index] for index in used.values()) for row in tasks.rows)
    for row, *rest in itertools.product(rows or [()], *axes.values()):
        yield dict(zip([*used, *axes], [*row, *rest], strict=True))


def source(scope: Scope, given: Mapping[str, str]) -> str:
    """Where these values of swept names were written: in lists, or first in a row of the table."""
    tasks = scope.tasks or Tasks()
    places = [f"{quote(given[n])} in the list {quote(n)}" for n in given if n in tasks.axes]
    used = {index: name for index, name in enumerate(tasks.columns) if name in given}
    if used and scope.table:
        rows = zip(scope.row_numbers, tasks.rows, strict=True)
        number = next(n for n, row in rows if all(row[i] == given[it] for i, it in used.items()))
        cells = ", ".join(quote(f"{name} = {given[name]}") for name in used.values())
        places.append(f"{cells} in row {number} of {scope.table[0]}")
    return " and ".join(places)


def first_fault(job: JobSpec, scope: Scope, is_faulty: Callable[[Resources], object]) -> str | None:
    """None unless the job's resources, or some task's, are faulty. Else words that say whose."""
    for index, own in job.shapes().items():
        if is_faulty(own.resources):
            if index is None or not job.tasks:
                return ""
            params, names = job.tasks.params(index), " ".join(job.tasks.resources).split()
            return f" (task {index}, with {source(scope, {name: params[name] for name in names})})"
    return None


def _table(word: Word, scope: Scope, overrides: Mapping[str, str], folder: Path) -> Tasks:
    from rvce.desc import tables

    scope.incomplete, name = True, scope.fill(word)
    if name == "":
        scope.mistakes.add(word, "`from` needs a CSV, TSV, YAML or JSON file")
    if not name or not scope.may_read(name, word):
        return Tasks()
    above = os.path.dirname(scope.mistakes.file)  # so that a mistake's place can be opened
    shown = name if os.path.isabs(above) or name[0] == "~" else os.path.join(above, name)
    try:
        table, warnings = tables.read(folder / os.path.expanduser(name), shown, scope.params)
    except DescriptionError as error:
        scope.mistakes.include(word, error)
        return Tasks()
    scope.incomplete = False
    scope.table = name, (folder / os.path.expanduser(name)).read_bytes()
    scope.mistakes.warnings += warnings[:10]
    wanted = {index: overrides[key] for index, key in enumerate(table.columns) if key in overrides}
    every = dict(enumerate(table.rows, 1))
    rows = {n: row for n, row in every.items() if all(row[i] == it for i, it in wanted.items())}
    scope.no_row = None if rows else word
    scope.row_numbers = list(rows or every)
    return Tasks(columns=table.columns, rows=tuple((rows or every).values()))
