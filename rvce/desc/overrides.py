"""`--job KEY=VALUE`, and `--job NAME.KEY=VALUE` for one named job alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rvce.core.errors import UsageError
from rvce.core.model.spec import JOB_KEYS
from rvce.core.text import printable
from rvce.desc import values
from rvce.desc.layers import Layer
from rvce.desc.mistakes import Mistakes, Word, quote, unknown
from rvce.desc.outline import Entry
from rvce.desc.scope import unknown_key


def parse(assignments: Iterable[str]) -> dict[str, str]:
    """By key, in its one spelling. A later one wins."""
    found = {}
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        name, dot, key = target.strip().rpartition(".")
        if not equals or not key or not value.isprintable():
            raise UsageError(printable(f"--job takes KEY=VALUE, not {quote(assignment)}"))
        if values.fold(key) not in JOB_KEYS:
            raise UsageError(printable(f"--job: {unknown_key(key, JOB_KEYS, '[job]')}"))
        found[name.lower() + dot + values.fold(key)] = value.strip()
    return found


def check_names(given: Mapping[str, str], names: Mapping[str, str]) -> None:
    for name in (target.rpartition(".")[0] for target in given):
        if name and name not in names:
            raise UsageError(printable(f"--job: {unknown('job', name, names.values())}"))


def layer(given: Mapping[str, str], job: str, mistakes: Mistakes) -> Layer:
    """The entries for one job. One with no value stands for leaving its key unset."""
    found = {}
    for number, (target, value) in enumerate(given.items(), 1):
        name, _, key = target.rpartition(".")
        line = mistakes.elsewhere("--job", number, f"{target}={value}")
        if name == job.lower() or (not name and f"{job.lower()}.{key}" not in given):
            found[key] = Entry(Word(key, line), Word(value, line, len(target) + 2))
    return list(found.values())
