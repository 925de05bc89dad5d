"""What a fetch is to bring, where that is no longer what its job was submitted with."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.records.jobs import JobRecords
from rvce.client.records.journal import unfinished
from rvce.client.records.plan import Choices, RunPlan
from rvce.core.errors import RvceError, UsageError
from rvce.core.model.spec import PathRule
from rvce.core.model.verbs import FetchKind

Rules = tuple[PathRule, ...]
_NOTHING = (PathRule(".", optional=True), PathRule("*", exclude=True))


def with_choices(plan: RunPlan, choices: Choices) -> RunPlan:
    if plan.fetch is FetchKind.ARCHIVE:
        return plan
    if choices.follow and not plan.job:
        raise UsageError("--follow needs a job: rvce fetch --follow ID")
    if not all(choices.exclude):
        raise UsageError("--exclude needs a pattern")
    return _with_rules(replace(plan, choices=choices), plan.spec.fetch)


def as_edited(plan: RunPlan, folder: Path, observer: Observer) -> RunPlan:
    """With the description's `[fetch]` as it is now, but still with the job's own params.

    An edit that another run has used was made for that one, and so only lends its options.
    """
    spec, path = plan.spec, folder / plan.spec.description
    if not (spec.fetch and plan.text and path.is_file()) or plan.adopted or plan.actor:
        return plan
    from rvce.desc import load

    try:
        if (text := load.read_outline(path).text) == plan.text:
            return plan
        if (rules := _fetch_in(text, plan, folder)) == plan.results:
            return plan
        if _is_in_use(rules, plan, folder):
            rules = _with_options_of(plan.results, rules)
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


def _fetch_in(text: str, plan: RunPlan, folder: Path) -> Rules:
    from rvce.desc import load

    name = plan.spec.description
    declared = load.param_names(text) if plan.spec.params else ()
    params = {key: value for key, value in plan.spec.params.items() if key in declared}
    return load.load_text(text, folder, name, overrides=params, check_paths=False).job.fetch


def _is_in_use(rules: Rules, plan: RunPlan, folder: Path) -> bool:
    records, others = JobRecords(folder), [run.plan for run in unfinished(folder)]
    lasts = (records.find(latest.remote, latest.job) for latest in records.remotes() if latest.job)
    others += (record.plan for record in lasts if record)
    texts = {it.text for it in others if it.token and it.spec.description == plan.spec.description}
    return any(_fetch_in(text, plan, folder) == rules for text in texts - {plan.text})


def _with_options_of(own: Rules, edited: Rules) -> Rules:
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
