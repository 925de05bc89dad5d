"""From a named job to the plans of its chain. The first job's run submits them all."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.journal import unfinished
from rvce.client.records.plan import RunPlan
from rvce.client.run import plan
from rvce.client.run.plan import RunOptions
from rvce.core.errors import UsageError
from rvce.core.messages.run import Chain
from rvce.core.model.spec import JobSpec
from rvce.core.text import printable
from rvce.desc import values, workflow
from rvce.desc.mistakes import quote, unknown
from rvce.desc.model import Description


def to_run(description: Description, options: RunOptions, observer: Observer) -> RunPlan:
    """The plan of the first job to be submitted, which carries the others."""
    jobs, last = description._jobs, description.job.section
    whole = workflow.chain(jobs, last)
    names = _from(whole, jobs, {last} if options.only else _starts(options.start, whole))
    if options.console and len(names) > 1:
        raise UsageError("input is for one job, and this is a chain: add --only")
    plans = [
        plan.to_run(replace(description, job=jobs[name]), None, _for(options, name == last))
        for name in names
    ]
    skipped = [it for it in whole if it not in names]
    _refuse_if_unsent(skipped, plans[0], description.folder)
    earlier = _latest(skipped, plans[0], description.folder)
    _warn_of_missing([it.spec for it in plans], earlier, observer)
    specs = [it.spec for it in plans]
    before = [*(jobs[name] for name in skipped), *(it.plan.spec for it in earlier.values())]
    if any(spec.snapshot for spec in (*specs, *before)):
        specs = _sharing_a_snapshot(specs)
    chain = Chain(tuple(specs[1:]), _ids(earlier), options.only)
    return replace(plans[0], spec=specs[0], chain=chain)


def as_rerun(new: RunPlan, old: RunPlan, folder: Path, observer: Observer) -> RunPlan:
    """One job again, after the same jobs as before."""
    if not (new.spec.waits or old.chain):
        return new
    chain = old.chain or Chain()
    added = _latest([name for name in new.spec.waits if name not in chain.earlier], new, folder)
    _warn_of_missing([new.spec], {*chain.earlier, *added}, observer)
    return replace(new, chain=replace(chain, earlier=chain.earlier | _ids(added)))


def plans_after(first: RunPlan, ids: Sequence[str]) -> Iterator[RunPlan]:
    """A plan for each of the others, now that the chain's jobs have these ids."""
    assert first.chain
    earlier = first.chain.earlier | {first.spec.section: (ids[0], first.token)}
    results = [it for it in (*first.results, *first.other_results) if not it.exclude]
    for id, (token, spec) in zip(ids[1:], first.rest.items(), strict=False):
        others = tuple(rule for rule in results if rule not in spec.fetch)
        own = replace(first, spec=spec, token=token, results=spec.fetch, other_results=others)
        name = "" if spec.name == spec.section else spec.name
        own = replace(own, fetch=plan.results_of(spec), chain=Chain(earlier=earlier), name=name)
        yield replace(own, force=False, replace=False, replaces=(), chosen=False, after={})
        earlier = earlier | {spec.section: (id, token)}


def _for(options: RunOptions, is_last: bool) -> RunOptions:
    """`--name` is the target's."""
    return options if is_last else replace(options, name="")


def _starts(text: str, whole: list[str]) -> set[str]:
    names = {name.lower(): name for name in whole if name}
    starts = set()
    for word in values.words(text):
        if word.lower() not in names:
            why = unknown("job", word, names.values(), "this chain")
            raise UsageError(printable(f"--from: {why}"))
        starts.add(names[word.lower()])
    return starts or set(whole)


def _from(whole: list[str], jobs: dict[str, JobSpec], starts: set[str]) -> list[str]:
    """Those jobs, and the ones that wait for them."""
    return [name for name in whole if not starts.isdisjoint(workflow.chain(jobs, name))]


def _refuse_if_unsent(names: list[str], like: RunPlan, folder: Path) -> None:
    """A job that has no id yet cannot be waited for, and an older one must not pass for it."""
    for run in unfinished(folder) if names else ():
        its = run.plan
        is_own = (its.spec.description, its.remote) == (like.spec.description, like.remote)
        if not (is_own and its.token) or run.job or run.superseded or its.command:
            continue
        for spec in (its.spec, *its.rest.values()):
            if spec.section in names:
                raise UsageError(
                    f"an earlier run has yet to submit {quote(spec.section)}, which this one would "
                    "go on from. `rvce resume` submits it; or run the whole chain."
                )


def _latest(names: Iterable[str], like: RunPlan, folder: Path) -> dict[str, JobRecord]:
    """This folder's last job of each name, from the same description and in the same workspace."""
    wanted, found = set(names), []
    for record in JobRecords(folder).recent(like.remote) if wanted else ():
        its = record.plan
        is_own = (its.spec.description, its.remote.dir) == (like.spec.description, like.remote.dir)
        if is_own and its.spec.section in wanted and not its.command:
            found.append(record)
    return {record.plan.spec.section: record for record in sorted(found, key=_submitted)}


def _submitted(record: JobRecord) -> float:
    """When its latest round was."""
    heard = record.last_known.read()
    return (heard and heard.status.submitted) or 0


def _ids(records: dict[str, JobRecord]) -> dict[str, tuple[str, str]]:
    return {name: (record.id, record.token) for name, record in records.items()}


def _warn_of_missing(specs: list[JobSpec], earlier: Collection[str], observer: Observer) -> None:
    known = {*earlier, *(spec.section for spec in specs)}
    for name in dict.fromkeys(it for spec in specs for it in spec.waits if it not in known):
        observer.on_warning(
            f"{quote(name)} is left out, and this folder has not run it there, so what it makes "
            "may be missing"
        )


def _sharing_a_snapshot(specs: list[JobSpec]) -> list[JobSpec]:
    """One copy must suit them all. An array's tasks have their own, made from it."""
    share = tuple(dict.fromkeys(path for spec in specs for path in spec.share))
    linked = all(spec.linked for spec in specs if not spec.tasks)
    return [
        replace(spec, snapshot=True, share=share, linked=spec.linked if spec.tasks else linked)
        for spec in specs
    ]
