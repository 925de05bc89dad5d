"""`[metrics]` and `[trace]`: what is measured while a job runs."""

from __future__ import annotations

import dataclasses
import re
import warnings

from rvce.core.model.spec import JobSpec, Metric, TraceSpec
from rvce.desc import paths, values
from rvce.desc.mistakes import BadValue, Word, unknown
from rvce.desc.outline import Entry
from rvce.desc.scope import Parsers, Scope, unquoted

_KINDS = ("processes", "mpi", "pvm")
_TRACE: Parsers = {
    "interval": values.positive_duration,
    "max-size": values.size,
    **dict.fromkeys(_KINDS, values.boolean),
}
# `done in (\d+)s` names no file, so a file's name holds none of a regular expression's signs.
_IN_FILE = re.compile(r'(.*\S)\s+in\s+("[^"]+"|(?:\$\{\w+\}|[^\\()\[\]{}*+?^$|"])++)')

# A glob looks like a file, by an extension or by `*` and `/`. With `.*` it is a regular expression.
_IN_GLOB = re.compile(
    r"(.*\S)\s+in\s+((?!\S*\.\*)(?=\S*(?:/\S*\*|\*\S*/|\.[A-Za-z]\w*$))"
    r'(?:\$\{\w+\}|[^\s\\()\[\]{}+^$|"])++)'
)
_QUOTED = (
    "these double quotes are part of the regular expression. "
    'Remove them, or write each as `\\"` if the output has them'
)


def read_metrics(entries: list[Entry], scope: Scope) -> tuple[Metric, ...]:
    found = []
    for name, word in scope.named(entries, variables=False).items():
        file = None
        text = word.text[:10_000]
        if (match := _IN_FILE.fullmatch(text) or _IN_GLOB.fullmatch(text)) and _names_file(match):
            at = unquoted(Word(match[2], word.line, word.column + match.start(2)))
            per_task = {name: f"${{{name}}}" for name in (*scope.swept, *paths.JOB_VARIABLES)}
            file = scope.fill(at, per_task)
            word = Word(match[1], word.line, word.column)
        if values.unquote(word.text) != word.text:
            scope.mistakes.warn(word, _QUOTED)
        if regex := scope.mistakes.parse(word, _regex):
            found.append(Metric(name, regex, file))
    return tuple(found)


def warn_of_shared_reports(entries: list[Entry], scope: Scope, job: JobSpec) -> None:
    """Tasks with no snapshots run in one folder, so only a variable keeps their reports apart."""
    for metric in job.metrics if job.tasks and not job.snapshot else ():
        if metric.file and "$" not in metric.file.replace("${RVCE_JOB_ID}", ""):
            scope.mistakes.warn(
                next((it.head for it in entries if it.head.text == metric.name), entries[0].head),
                f"the tasks share one folder, so for `{metric.name}` each may read another's "
                "report. Put `${RVCE_TASK_ID}` in the file's name, or set `snapshot = yes`",
            )


def _names_file(match: re.Match[str]) -> bool:
    """`(\\d+) cells in the design` is prose: a name with spaces needs quotes, a `.` or a `/`."""
    return " " not in match[2] or bool(re.search(r'"|/|\.\w', match[2]))


def _regex(text: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            groups = re.compile(text).groups
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise BadValue(f"this is not a regular expression: {error}") from None
    if not groups:
        raise BadValue(r"put the part to report in round brackets, as in `loss=(\S+)`")
    return text


def read_trace(entries: list[Entry], scope: Scope) -> TraceSpec:
    found = scope.settings([entry for entry in entries if entry.value], _TRACE, "[trace]")
    kinds = [kind for kind in _KINDS if found.values.get(kind)]
    for word in (entry.head for entry in entries if not entry.value):
        for kind in values.words((scope.fill(word) or "").lower()):
            if kind in _KINDS:
                kinds.append(kind)
            else:
                scope.mistakes.add(word, unknown("tracer", kind, _KINDS))
    trace = TraceSpec(tuple(dict.fromkeys(kinds)))
    return dataclasses.replace(trace, **found.pick("interval", "max-size"))
