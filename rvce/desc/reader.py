"""Giving an outline its meaning: the remote, the paths, and a spec for each of its jobs.

Every job is read, whichever is chosen, and so are the values for other hosts. So a mistake shows on
the day that it is made.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from rvce.core.errors import UsageError
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.text import printable
from rvce.desc import (
    environment,
    job,
    layers,
    measures,
    overrides,
    paths,
    remote,
    steps,
    sweep,
    workflow,
)
from rvce.desc.layers import Layer
from rvce.desc.mistakes import Mistakes, Word, quote, unknown
from rvce.desc.model import Choice, Description
from rvce.desc.outline import Entry, Outline
from rvce.desc.scope import Scope, referenced
from rvce.desc.workflow import Waits


def note_syntax(outline: Outline, scope: Scope) -> None:
    for mistake in outline.mistakes:
        scope.mistakes.add(mistake, mistake.text)
    for warning in outline.warnings:
        scope.mistakes.warn(warning, warning.text)


class Reader:
    """Reads one description. `params` are those of `--set`."""

    def __init__(
        self, outline: Outline, path: Path, scope: Scope, params: Mapping[str, str], choice: Choice
    ) -> None:
        self._outline, self._path, self._folder = outline, path, path.parent
        self._params, self._choice, self._mistakes = params, choice, scope.mistakes
        scope.homes = dict.fromkeys(job.PARSERS, "[job]") | dict.fromkeys(
            remote.PARSERS, "[remote]"
        )
        note_syntax(outline, scope)
        sweep.read_params(outline.entries("params"), scope, params)
        self._names = workflow.names_in(outline, scope.mistakes)
        self._scopes = self._read_sweeps(scope)
        self._check_params()
        self._remote = remote.read_remote(outline, self._scopes[""], self._folder, choice.host)
        self._host = choice.runs_on or self._remote.settings.host
        self._defaults = self._read_defaults()
        self._waits = {name: Waits(self._names, scope) for name, scope in self._scopes.items()}

    def describe(self, check_paths: bool) -> Description:
        outline, mistakes = self._outline, self._mistakes
        overrides.check_names(self._choice.given, self._names)
        common = self._read_common(check_paths)
        jobs = {name: self._read_job(name, common) for name in self._scopes}
        workflow.settle(outline, self._waits, mistakes)
        jobs = {k: dataclasses.replace(it, waits=self._waits[k].keys) for k, it in jobs.items()}
        workflow.check_chains(outline, jobs, self._host, mistakes)
        self._check_rows(jobs)
        mkdir = paths.read_mkdir(self._cases("mkdir"))
        send = paths.read_send(self._cases("send"), self._scopes[""], self._folder, check_paths)
        ignore = paths.read_ignore(outline.entries("ignore"), self._scopes[""])
        mistakes.raise_any()
        return Description(
            *(self._path, self._folder, outline.text, self._remote.settings, mkdir, send, ignore),
            job=jobs[self._chosen()],
            warnings=tuple(dict.fromkeys(mistakes.warnings)),
            overrides=dict(self._params),
            _tables=tuple(dict(it.table for it in self._scopes.values() if it.table).items()),
            _elsewhere=self._remote.is_other and bool(outline.text),
            _jobs=jobs,
        )

    def _chosen(self) -> str:
        name = self._choice.job
        if name and name.lower() not in self._names:
            problem = unknown("job", name, self._names.values(), self._path.name)
            raise UsageError(printable(problem))
        return self._names.get(name.lower(), "")

    def _read_sweeps(self, start: Scope) -> dict[str, Scope]:
        """By job. The plain sweep, whose table may be large, is read once for all that share it."""
        own = {part.job.lower() for part in self._outline.sections if part.kind == "sweep"}
        scopes: dict[str, Scope] = {}
        for name in ("", *self._names.values()):
            if name and name.lower() not in own:
                scopes[name] = copy.copy(scopes[""])
                continue
            stack = layers.of_kind(layers.chosen(self._outline, name, ""), "sweep")
            entries, scopes[name] = layers.settings(stack, fold=False), copy.copy(start)
            sweep.read_sweep(entries, scopes[name], self._params, self._folder)
        return scopes

    def _check_params(self) -> None:
        scopes, mistakes = self._scopes.values(), self._mistakes
        names = [*self._scopes[""].params, *sorted({name for it in scopes for name in it.swept})]
        titles = (part.title for part in self._outline.sections if part.kind == "params")
        at = next(titles, Word(""))
        for name, value in self._params.items():
            if name not in names and not any(scope.incomplete for scope in scopes):
                hint = "" if names else "; give it a default under [params]"
                mistakes.add(at, f"--set: {unknown('param', name, names)}{hint}")
            elif "\0" in value:
                mistakes.add(at, f"--set: the value of {quote(name)} holds a NUL character")
                mistakes.raise_any()

    def _check_rows(self, jobs: Mapping[str, JobSpec]) -> None:
        """`--set` must pick a row only of the tables that the chosen job or its chain runs."""
        chain = workflow.chain(jobs, self._names.get(self._choice.job.lower(), ""))
        for word in dict.fromkeys(self._scopes[name].no_row for name in chain):
            if word:
                self._mistakes.add(word, "no row has the values that --set gives for its columns")

    def _read_defaults(self) -> Layer:
        """config.yaml's entries for `[job]`."""
        found, entries = self._remote.job, []
        if self._host != self._remote.settings.host and not len(self._mistakes):
            found = remote.with_defaults({"host": self._host}, self._folder).job
        for entry, source in found:
            assert entry.value
            line = self._mistakes.elsewhere(str(remote.config_path()), entry.value.line, source)
            head, value = (dataclasses.replace(it, line=line) for it in (entry.head, entry.value))
            entries.append(Entry(head, value))
        return entries

    def _read_common(self, check_paths: bool) -> JobSpec:
        """What no job has its own of."""
        scope, outline = self._scopes[""], layers.chosen(self._outline, "", self._host)
        spec = JobSpec(
            backend=self._remote.backend,
            **self._remote.carried,
            description=self._path.name,
            params=scope.params,
            setup=outline.script("setup"),
            build=outline.script("build"),
            given=self._choice.given,
        )
        if not self._outline.entries("python"):
            return spec
        from rvce.desc.python import section

        for part in self._outline.sections:
            if part.kind == "python" and not layers.applies(part, self._host):
                section.settings(list(part.entries), scope)
        entries = layers.settings(layers.of_kind(outline, "python"))
        return (
            section.read_python(entries, scope, spec, self._folder, check_paths)
            if entries
            else spec
        )

    def _read_job(self, name: str, common: JobSpec) -> JobSpec:
        scope, outline = self._scopes[name], layers.chosen(self._outline, name, self._host)
        if not name and self._names and not (outline.script("run") or outline.script("step")):
            scope = self._lenient_scope()
        metrics = layers.settings(layers.of_kind(outline, "metrics"), fold=False)
        spec = dataclasses.replace(
            common,
            name=name or self._folder.name,
            env=environment.merge(map(scope.named, layers.of_kind(outline, "env")), scope.mistakes),
            tasks=scope.tasks,
            metrics=measures.read_metrics(metrics, scope),
            trace=measures.read_trace(outline.entries("trace"), scope),
            fetch=self._read_fetch(outline, scope),
            section=name,
        )
        spec = steps.read_steps(outline, scope, job.read_job(self._job_entries(name), scope, spec))
        measures.warn_of_shared_reports(metrics, scope, spec)
        self._check_other_hosts(name, scope)
        return spec

    def _lenient_scope(self) -> Scope:
        """For plain sections that only named jobs complete. Those jobs report their mistakes."""
        scope = copy.copy(self._scopes[""])
        scope.mistakes = Mistakes("", "")
        scope.swept = {name for it in self._scopes.values() for name in it.swept}
        return scope

    def _read_fetch(self, outline: Outline, scope: Scope) -> tuple[PathRule, ...]:
        rules: tuple[PathRule, ...] = ()
        for layer in layers.of_kind(outline, "fetch"):
            own = paths.read_fetch(layer, scope)
            sources = {rule.source for rule in own}
            rules = (*(rule for rule in rules if rule.source not in sources), *own)
        return rules

    def _job_entries(self, name: str) -> Layer:
        outline, waits = layers.chosen(self._outline, name, self._host), self._waits[name]
        entries = layers.settings([self._defaults, *layers.of_kind(outline, "job")])
        if name:  # the plain `name` is the unnamed job's
            own = {it for part in outline.sections if part.job for it in part.entries}
            entries = [it for it in entries if it in own or it.head.text.lower() != "name"]
        # `--job after=12` takes the place of ids, and leaves the chain as it is.
        given = overrides.layer(self._choice.given, name, self._mistakes)
        unset = [entry for entry in given if not (entry.value and entry.value.text)]
        merged = layers.settings([waits.take_from(entries), waits.take_from(given)])
        return [entry for entry in merged if entry not in unset]

    def _check_other_hosts(self, name: str, scope: Scope) -> None:
        for part in self._outline.sections:
            if part.job.lower() not in ("", name.lower()) or layers.applies(part, self._host):
                continue
            if part.kind == "job":
                job.settings(Waits(self._names, scope).take_from(list(part.entries)), scope)
            elif part.kind == "env":
                scope.named(part.entries)

    def _cases(self, kind: str) -> list[paths.Case]:
        """Each path's entry, once for each of the values that any job gives its names."""
        found = []
        for entry in self._outline.entries(kind):
            used = referenced(entry.head.text + (entry.value.text if entry.value else ""))
            known = [k for k, it in self._scopes.items() if used <= it.swept | it.params.keys()]
            if not any(used & scope.swept for scope in self._scopes.values()):
                known = [""]
            elif not known:
                known = [max(self._scopes, key=lambda k: len(used & self._scopes[k].swept))]
            for name in known:
                values = sweep.combinations(self._scopes[name].tasks, used)
                found += [paths.Case(entry, self._scopes[name], given) for given in values]
        return found
