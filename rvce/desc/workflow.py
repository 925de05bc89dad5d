"""Named jobs: which a description has, and which of them wait for which."""

from __future__ import annotations

import dataclasses
import graphlib
import itertools
import re
from collections.abc import Mapping

from rvce.core import limits
from rvce.core.model.ids import Id
from rvce.core.model.spec import JOB_KEYS, JobSpec
from rvce.core.sync.rules import Selection
from rvce.desc import layers, values
from rvce.desc.layers import Layer
from rvce.desc.mistakes import Mistakes, Word, nearest, quote, unknown
from rvce.desc.ordering import needs_first
from rvce.desc.outline import Entry, Outline
from rvce.desc.scope import Scope, unquoted

_NAME = re.compile(r"[^\W\d][\w.-]{0,63}").fullmatch
_OF_A_COMPILER = re.compile(r"(MPI)?(CC|CXX|FC)|\w+FLAGS|CMAKE_\w+").fullmatch


def names_in(outline: Outline, mistakes: Mistakes) -> dict[str, str]:
    """The named jobs in file order, by their names in lower case."""
    names: dict[str, str] = {}
    titles: dict[str, Word] = {}
    scripted: set[str] = set()
    for part in (part for part in outline.sections if part.job and part.kind == "run"):
        titles.setdefault(names.setdefault(part.job.lower(), part.job), part.title)
        scripted |= {part.job.lower()} if part.script else set()
        if len(names) > limits.NAMED_JOBS:
            mistakes.add(part.title, f"a description has at most {limits.NAMED_JOBS} named jobs")
            mistakes.raise_any()
    for name, title in titles.items():
        if not _NAME(name) or name.lower() == "none":
            mistakes.add(title, "a job's name is one word that starts with a letter: `[run test]`")
        elif name.lower() not in scripted:
            mistakes.add(title, f"the job {quote(name)} has no commands")
    for part in (part for part in outline.sections if part.job and part.job.lower() not in names):
        guess = nearest(part.job, names.values())
        hint = f"did you mean {quote(guess)}?" if guess else "a job needs one"
        mistakes.add(part.title, f"there is no {quote(f'[run {part.job}]')}; {hint}")
    _warn_of_steps(outline, mistakes)
    return names


def _warn_of_steps(outline: Outline, mistakes: Mistakes) -> None:
    """A `[step]` right below a `[run NAME]` looks like a part of that job."""
    scripts = [part for part in outline.sections if part.kind in ("run", "step")]
    for above, part in itertools.pairwise(scripts):
        if above.job and part.kind == "step":
            mistakes.warn(
                part.title,
                f"this step is the unnamed job's, so `rvce run {above.job}` does not run it",
            )


class Waits:
    """The names in the `after` keys of one job, which are taken out before `[job]` is read."""

    def __init__(self, names: Mapping[str, str], scope: Scope) -> None:
        self._names, self._scope = names, scope
        self.keys: dict[str, str] = {}  # the spec's field, by the name of the job that is awaited
        self.places: dict[str, Word] = {}

    def take_from(self, entries: Layer) -> Layer:
        """The entries, with only ids left in those keys."""
        return [kept for entry in entries if (kept := self._without_names(entry))]

    def drop(self, name: str) -> None:
        del self.keys[name], self.places[name]

    def _without_names(self, entry: Entry) -> Entry | None:
        key, word = JOB_KEYS.get(values.fold(entry.head.text)), entry.value
        if not (self._names and key and key.kind == "jobs" and word and word.text):
            return entry
        ids = []
        for item in values.words(self._scope.fill(unquoted(word)) or ""):
            name = self._names.get(item.lower())
            if Id.read(item):
                ids.append(item)
            elif item.lower() == "none":
                continue
            elif not name:
                self._scope.mistakes.add(word, unknown("job", item, self._names.values()))
            elif self.keys.setdefault(name, key.field) != key.field:
                self._scope.mistakes.add(
                    word,
                    f"{quote(name)} is in another `after` key, on line {self.places[name].line}",
                )
            else:
                self.places[name] = word
        left = dataclasses.replace(word, text=", ".join(ids))
        return dataclasses.replace(entry, value=left) if ids else None


def settle(outline: Outline, waits: Mapping[str, Waits], mistakes: Mistakes) -> None:
    """Refuse a circle. What the plain `[job]` waits for does not itself wait for that."""
    plain = {
        entry.value.line
        for part in outline.sections
        for entry in part.entries
        if part.kind == "job" and not part.job and entry.value
    }
    shared = {
        name for it in waits.values() for name, word in it.places.items() if word.line in plain
    }
    own = {
        job: [name for name, word in it.places.items() if word.line not in plain]
        for job, it in waits.items()
    }
    for job in needs_first(own, shared):
        for name in waits[job].keys.keys() - set(own[job]):
            waits[job].drop(name)
    try:
        graphlib.TopologicalSorter({job: it.keys for job, it in waits.items()}).prepare()
    except graphlib.CycleError as error:
        circle: list[str] = error.args[1][::-1]
        places = (waits[job].places[name] for job, name in itertools.pairwise(circle))
        at = min(places, key=lambda word: word.line)
        mistakes.add(at, f"these jobs wait for each other: {' after '.join(circle[:20])}")
        mistakes.raise_any()


def chain(jobs: Mapping[str, JobSpec], last: str) -> list[str]:
    """A job and all that it waits for, each after those that it waits for itself."""
    return needs_first({name: spec.waits for name, spec in jobs.items()}, [last])


def check_chains(
    outline: Outline, jobs: Mapping[str, JobSpec], host: str, mistakes: Mistakes
) -> None:
    """A chain has one build, and one copy of the workspace if it has any."""
    awaited = {name for spec in jobs.values() for name in spec.waits}
    # For each job: the first job of each chain that it is in, and that chain's first snapshot.
    found: dict[str, dict[tuple[str, str | None], None]] = {}
    for last in (name for name, spec in jobs.items() if spec.waits and name not in awaited):
        names = chain(jobs, last)
        _check_results(outline, {name: jobs[name] for name in names}, mistakes)
        copied = next((name for name in names if jobs[name].snapshot), None)
        for name in names:
            found.setdefault(name, {})[names[0], copied] = None
    for name, chains in found.items():
        own = layers.chosen(outline, name, host)
        for first, copied in chains:
            if copied is not None and not jobs[name].snapshot:
                _refuse_own_snapshot_key(own, copied, mistakes)
            if jobs[first].builds and first != name:
                entries = [*own.entries("env"), *layers.chosen(outline, first, host).entries("env")]
                _warn_of_environment(entries, jobs[name], jobs[first], mistakes)


def _check_results(outline: Outline, jobs: Mapping[str, JobSpec], mistakes: Mistakes) -> None:
    """Jobs that run side by side in one folder cannot tell their results apart."""
    titles = {it.job.lower(): it.title for it in outline.sections if it.kind == "fetch"}
    before: dict[str, set[str]] = {}
    for name, spec in jobs.items():  # each comes after those that it waits for
        before[name] = set(spec.waits).union(*(before[other] for other in spec.waits))
    sharing = [name for name, it in jobs.items() if it.fetch and not (it.tasks and it.snapshot)]
    plain = {
        entry.head.text
        for it in outline.sections
        if (it.kind, it.job) == ("fetch", "")
        for entry in it.entries
    }
    own = {k: Selection(it for it in jobs[k].fetch if it.source not in plain) for k in sharing}
    mixed = ""
    for first, second in itertools.combinations(sharing, 2):
        if first in before[second]:
            continue
        both = f"{_called(first)} and {_called(second)} may run side by side in one folder"
        if {first.lower(), second.lower()} <= titles.keys() and own[first].overlaps(own[second]):
            advice = "Give their results different names, or put one `after` the other"
            mistakes.add(titles[second.lower()], f"{both}, and fetch the same paths. {advice}")
        elif "" in titles and any(spec.snapshot for spec in jobs.values()):
            mixed = mixed or f"{both}, so either's results may have the other's files"
    if mixed:
        mistakes.warn(titles[""], mixed)


def _refuse_own_snapshot_key(own: Outline, copied: str, mistakes: Mistakes) -> None:
    for entry in layers.settings(layers.of_kind(own, "job")):
        if values.fold(entry.head.text) == "snapshot":
            mistakes.add(
                entry.head,
                f"{_called(copied)} has a snapshot, so all the jobs of its chain share one. "
                "Give them all the same `snapshot`",
            )


def _warn_of_environment(entries: Layer, spec: JobSpec, first: JobSpec, mistakes: Mistakes) -> None:
    """`entries` are those of both jobs' `[env]`. The later job's place is named if it has one."""
    words = set(re.findall(r"\w+", first.build))
    if first.python:  # these choose the interpreter and the packages
        words |= {"PATH", "PYTHONPATH", *re.findall(r"\$\{?(\w+)", first.recipe)}
    for variable, entry in {it.head.text: it for it in reversed(entries)}.items():
        counts = variable in words or _OF_A_COMPILER(variable)
        if counts and spec.env.get(variable) != first.env.get(variable):
            mistakes.warn(
                entry.head,
                f"a chain is built once, with the environment of {_called(first.section)}, "
                f"which has another {quote(variable)} than {_called(spec.section)}",
            )


def _called(name: str) -> str:
    return quote(name or "[run]")
