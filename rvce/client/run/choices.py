"""What a fetch is to bring, where that is no longer what its job was submitted with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import unfinished
from rvce.client.records.plan import Choices, RunPlan
from rvce.client.run.plan import choice_of
from rvce.core.errors import RvceError, UsageError
from rvce.core.model.ids import Id
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.verbs import FetchKind

Rules = tuple[PathRule, ...]
_NOTHING = (PathRule(".", optional=True), PathRule("*", exclude=True))


def with_choices(plan: RunPlan, choices: Choices) -> RunPlan:
    """With `--follow`, `--max-size` and `--exclude` applied to its `[fetch]` entries."""
    if choices.follow and not plan.job:
        raise UsageError("--follow needs a job: rvce fetch --follow ID")
    if not all(choices.exclude):
        raise UsageError("--exclude needs a pattern")
    return _with_rules(replace(plan, choices=choices), plan.spec.fetch)


def as_last_asked(plan: RunPlan, folder: Path) -> RunPlan:
    """For a run: with the limits of a later `rvce fetch` of its job that was cut short."""
    others = (run.plan for run in reversed(unfinished(folder)))
    fetches = (it for it in others if it.fetch is FetchKind.RESULTS and not it.token)
    last = next((it for it in fetches if it.identity == plan.job_token), None)
    return with_choices(plan, replace(last.choices, follow=False)) if plan.token and last else plan


def as_edited(plan: RunPlan, job: str, folder: Path, observer: Observer) -> RunPlan:
    """With the description's `[fetch]` as it is now, but still with the job's own params.

    Once the description has moved on to other work, it only lends its options and exclusions.
    A run that has no `job` yet takes only the options, since its entries are to be that job's own.
    """
    spec, path = plan.spec, folder / plan.spec.description
    if not (spec.fetch and plan.text and path.is_file()) or plan.adopted or plan.actor:
        return plan
    from rvce.desc import load

    try:
        if (text := load.read_outline(path).text) == plan.text:
            return plan
        now = _spec_in(text, plan, folder)
        if (rules := now.fetch) == plan.results:
            return plan
        if plan.token and not job:
            rules = _with_options_of(plan.results, [it for it in rules if not it.exclude])
        elif _has_moved_on(plan, job, folder):
            rules = _with_options_of(plan.results, rules)
        elif _work_of(now) != _work_of(_spec_in(plan.text, plan, folder)):
            if _entries(rules) != _entries(plan.results):
                observer.on_notice(
                    "the job keeps its [fetch] entries, since its work is edited too"
                )
            rules = _with_options_of(plan.results, rules)
        else:  # a new name is most likely the next experiment's
            names = {rule.source: rule.target for rule in plan.results if not rule.exclude}
            rules = tuple(
                it if it in plan.results else replace(it, target=names.get(it.source, it.target))
                for it in rules
            )
    except (RvceError, OSError) as error:
        reason = str(error).partition("\n")[0]
        observer.on_warning(f"[fetch] stays as the job had it, since {reason}")
        return plan
    if rules == plan.results:
        return plan
    observer.on_notice(f"going by the edit to [fetch] in {spec.description}")
    if spec.script is not None:
        from rvce.client.run import script_output

        rules = (*rules, *script_output.rules(spec))
    return _with_rules(plan, _NOTHING if all(rule.exclude for rule in rules) else rules)


def _work_of(spec: JobSpec) -> object:
    return spec.setup, spec.build, spec.run, spec.steps, spec.env, spec.tasks, spec.python


def _spec_in(text: str, plan: RunPlan, folder: Path) -> JobSpec:
    from rvce.desc import load

    name = plan.spec.description
    declared = load.param_names(text) if plan.spec.params else ()
    params = {key: value for key, value in plan.spec.params.items() if key in declared}
    choice = choice_of(plan)
    return load.load_text(
        text, folder, name, overrides=params, check_paths=False, choice=choice
    ).job


def _has_moved_on(plan: RunPlan, job: str, folder: Path) -> bool:
    """Whether a later run of the description had other entries. Any on another host may be one."""
    records, number = JobRecords(folder), Id.parse(job).job if job else 0
    others = [it.plan for it in records.every(plan.remote) if int(it.id) > number]
    others += (run.plan for run in unfinished(folder) if not run.job)
    lasts = (it for it in records.remotes() if it.job and it.remote.host != plan.remote.host)
    others += (record.plan for it in lasts if (record := records.find(it.remote, it.job)))
    section = plan.spec.description, plan.spec.section
    texts = {
        it.text for it in others if it.token and (it.spec.description, it.spec.section) == section
    }
    own = _entries(plan.results)
    return any(
        _entries(_spec_in(text, plan, folder).fetch) != own for text in texts - {plan.text, ""}
    )


def _entries(rules: Rules) -> set[tuple[str, str | None]]:
    return {(rule.source, rule.target) for rule in rules if not rule.exclude}


def _with_options_of(own: Rules, edited: Sequence[PathRule]) -> Rules:
    by_source = {rule.source: rule for rule in edited if not rule.exclude}
    pairs = ((rule, rule if rule.exclude else by_source.get(rule.source, rule)) for rule in own)
    rules = tuple(replace(rule, live=new.live, max_size=new.max_size) for rule, new in pairs)
    return (*rules, *(rule for rule in edited if rule.exclude and rule not in rules))


def _with_rules(plan: RunPlan, rules: Rules) -> RunPlan:
    if (most := plan.choices.max_size) is not None:
        rules = tuple(it if it.exclude else replace(it, max_size=most or None) for it in rules)
    rules += tuple(PathRule(pattern, exclude=True) for pattern in plan.choices.exclude)
    if rules == plan.spec.fetch:
        return plan
    return replace(plan, spec=replace(plan.spec, fetch=rules), chosen=True)
