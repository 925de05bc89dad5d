"""`[job]`: resources, ordering, arrays and retries. A key that is unset leaves its default."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable
from typing import Any

from rvce.core import limits
from rvce.core.errors import UsageError
from rvce.core.model import ranges
from rvce.core.model.ids import Id
from rvce.core.model.spec import JOB_KEYS, Alteration, JobSpec, Resources, Tasks
from rvce.desc import paths, sweep, values
from rvce.desc.mistakes import BadValue, Word, quote, unknown
from rvce.desc.outline import Entry
from rvce.desc.scope import Parsers, Scope, Settings, referenced, unquoted

_SIGNALS = ("USR1", "USR2", "HUP", "INT", "QUIT", "TERM", "ALRM", "URG", "XCPU", "CONT", "WINCH")
_FAILURES = ("lost", "timeout", "memory", "failed")
#: The keys in which a sweep's `${name}` gives each task a value of its own.
PER_TASK = ("cpus", "ranks", "nodes", "memory", "gpus", "time")
_MOST_FAULTS = 10  # among one key's values


def _label(text: str) -> str:
    if len(text) > 200 or not text.isprintable():
        raise BadValue("a label is at most 200 characters, with no tab or control character")
    return text


def _gpus(text: str) -> tuple[int, str | None]:
    match = re.fullmatch(r"(?:([A-Za-z0-9][\w.-]*)\s*:\s*)?([0-9]{1,6})", text)
    if not match:
        raise BadValue(f"{quote(text)} is not a number of GPUs; write it like `2` or `a100:2`")
    return int(match[2]), match[1]


def _checkpoint(text: str) -> tuple[str, float]:
    name, *before = re.split(r"[\s,@]+", text, maxsplit=1)
    signal = name.upper().removeprefix("SIG")
    if signal not in _SIGNALS:
        raise BadValue(f"{unknown('signal', name, _SIGNALS)} (write it like `USR1 90s`)")
    return signal, values.duration(before[0]) if before else 0


def _job_ids(text: str) -> tuple[str, ...]:
    ids = values.words(text)
    for item in ids:
        id = Id.read(item)
        if not id or id != Id(id.job, id.task):
            raise BadValue(f"{quote(item)} is not a job's id, such as `12` or `12_3`")
    return ids


def _array(text: str) -> Tasks:
    tight = re.sub(r" ?([,:%-]) ?", r"\1", " ".join(text.split()))
    indices, percent, throttle = tight.partition("%")
    try:
        if re.search("[0-9]{10}", indices):
            raise ValueError("too many digits")
        found = ranges.parse(indices)
    except ranges.BackwardsError as error:
        raise BadValue(f"{quote(str(error))} does not count upwards") from None
    except ValueError:
        raise BadValue(
            f"{quote(text)} is not an array; "
            "write it like `1-100`, `0,3,7-9`, `1-100:2` or `1-100%8`"
        ) from None
    spans = [range(first, last + 1, stride) for first, last, stride in found]
    total = sum(map(len, spans))
    if total > limits.TASKS:
        raise BadValue(f"{total:,} tasks are over the limit of {limits.TASKS:,}")
    if len(spans) > 1 and len(set(itertools.chain(*spans))) < total:
        raise BadValue("these ranges overlap, and an index can run only once")
    return Tasks(found, throttle=values.count(throttle) if percent else None)


def _retry_on(text: str) -> tuple[str, ...]:
    found = []
    for item in values.words(text.lower()):
        if re.fullmatch(r"[0-9]{1,3}", item) and 0 < int(item) < 256:
            item = str(int(item))
        elif item not in _FAILURES:
            raise BadValue(f"{unknown('failure', item, _FAILURES)} (or an exit code, 1 to 255)")
        found.append(item)
    return tuple(found)


def _snapshot(text: str) -> tuple[bool, bool]:
    if values.fold(text) == "linked":
        return True, True
    try:
        return values.boolean(text), False
    except ValueError:
        raise BadValue(f"{quote(text)} is not `yes`, `no` or `linked`") from None


def _share(text: str) -> tuple[str, ...]:
    return () if text.lower() == "none" else tuple(map(paths.inside, values.items(text)))


def _ports(text: str) -> tuple[tuple[int, int], ...]:
    found: dict[int, int] = {}
    for item in values.words(re.sub(r"\s?:\s?", ":", text)):
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", item)
        local, far = (int(match[1] or match[2]), int(match[2])) if match else (0, 0)
        if not (0 < local < 65536 and 0 < far < 65536):
            raise BadValue(
                f"{quote(item)} is not a port, 1 to 65535; "
                "write it like `8888`, or `9000:8888` to have it at 9000 here"
            )
        if found.setdefault(local, far) != far:
            raise BadValue(f"port {local} here cannot lead to both {found[local]} and {far}")
    return tuple(found.items())


_KINDS: Parsers = {
    "ports": _ports,
    "label": _label,
    "labels": lambda text: tuple(map(_label, values.words(text))),
    "words": values.words,
    "boolean": values.boolean,
    "count": values.count,
    "count or zero": lambda text: values.count(text, least=0),
    "size": values.size,
    "duration": values.duration,
    "time limit": values.positive_duration,
    "priority": values.priority,
    "start": values.start_time,
    "gpus": _gpus,
    "licenses": values.licenses,
    "signal": _checkpoint,
    "jobs": _job_ids,
    "array": _array,
    "failures": _retry_on,
    "snapshot": _snapshot,
    "paths": _share,
    "parallel library": values.choice("parallel library", "mpi", "pvm"),
    "shell": values.unquote,
    "arguments": values.arguments,
}
PARSERS: Parsers = {name: _KINDS[key.kind] for name, key in JOB_KEYS.items()}


def settings(entries: list[Entry], scope: Scope) -> Settings:
    """The values of `[job]` entries, each parsed and checked by itself, for every task."""
    swept = {
        key
        for entry in entries
        if (key := values.fold(entry.head.text)) in PER_TASK and _swept_in(entry.value, scope)
    }
    raw = [name for name, key in JOB_KEYS.items() if key.kind in ("shell", "arguments")]
    parsers = {**PARSERS, **dict.fromkeys(swept, str)}
    found = scope.settings(entries, parsers, "[job]", [*raw, *swept])
    for name in list(found.values):
        if JOB_KEYS[name].kind == "arguments":
            scope.fill_each(found, name)
        elif name in swept:
            del found.values[name]
            _read_varied(found, name, scope)
    return found


def read_job(entries: list[Entry], scope: Scope, base: JobSpec) -> JobSpec:
    """`base` with the settings applied. Its `tasks` are the sweep's, if there is one."""
    found = settings(entries, scope)
    job = dataclasses.replace(base, snapshot=base.tasks is not None)
    for name in found.values:
        job = JOB_KEYS[name].put(job, found.values[name])
    tasks = base.tasks and dataclasses.replace(base.tasks, resources=_tables(found))
    job = dataclasses.replace(job, tasks=_tasks(found, tasks, scope))
    _check(job, found, scope)
    return job


def read_option(option: str, key: str, text: str) -> Any:
    """The value of a `[job]` key that was given on the command line, where labels go unchecked."""
    unchecked: Parsers = {"label": str, "labels": values.words}
    try:
        return unchecked.get(JOB_KEYS[key].kind, PARSERS[key])(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def read_alteration(pairs: Iterable[str]) -> Alteration:
    """The `KEY=VALUE` words of `rvce job alter`."""
    alterable, changes = [each.name for each in dataclasses.fields(Alteration)], {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"{pair!r} is neither an id nor KEY=VALUE")
        if (key := values.fold(key)) not in alterable:
            raise UsageError(f"cannot alter: {unknown('key', key, alterable)}")
        changes[key] = read_option(key, key, text)
    if not changes:
        raise UsageError("say what to alter, as in `rvce job alter 12 priority=10`")
    if changes.get("snapshot") == (False, False):
        raise UsageError("a snapshot can be given to a job, but not taken away: use yes or linked")
    return Alteration(**changes)


def _swept_in(word: Word | None, scope: Scope) -> list[str]:
    return sorted(referenced(word.text) & scope.swept) if word else []


def _read_varied(found: Settings, key: str, scope: Scope) -> None:
    """Parse a key once for each way in which the tasks fill it. An empty value leaves it unset."""
    word, parsed, faults = unquoted(found.places[key]), {}, 0
    names = _swept_in(word, scope)
    if not scope.tasks or not {*scope.tasks.axes, *scope.tasks.columns}.issuperset(names):
        return  # the mistake is in the sweep
    for given in sweep.combinations(scope.tasks, set(names)):
        if (text := scope.fill(word, given)) is None:
            return
        try:
            value = PARSERS[key](text.strip()) if text.strip() else JOB_KEYS[key].get(JobSpec())
        except BadValue as error:
            scope.mistakes.add(word, f"{error} (from {sweep.source(scope, given)})")
            if (faults := faults + 1) == _MOST_FAULTS:
                return
        else:
            parsed[tuple(given[name] for name in names)] = value
    if not faults:
        found.varied[key] = names, parsed


def _tables(found: Settings) -> dict[str, dict[str, Resources]]:
    """`Tasks.resources`, whose size follows the number of values, and not that of the tasks."""
    tables: dict[str, dict[str, Resources]] = {}
    for key, (names, parsed) in found.varied.items():
        table = tables.setdefault(" ".join(names), {})
        put = JOB_KEYS[key]._replace(group="").put
        for given, value in parsed.items():
            table["\0".join(given)] = put(table.get("\0".join(given), Resources()), value)
    return tables


def _tasks(found: Settings, sweep: Tasks | None, scope: Scope) -> Tasks | None:
    array: Tasks | None = found.values.get("array")
    if array is None:
        return sweep
    at = found.places["array"]
    if sweep and array.ranges:
        scope.mistakes.add(at, "a [sweep] makes its own tasks; only a throttle, `%8`, goes here")
    elif not sweep and not array.ranges:
        scope.mistakes.add(at, "a throttle alone needs a [sweep]; an array is like `1-100%8`")
    return dataclasses.replace(sweep, throttle=array.throttle) if sweep else array


def _check(job: JobSpec, found: Settings, scope: Scope) -> None:
    at, before = found.places, job.checkpoint_before
    whose = sweep.first_fault(job, scope, lambda it: it.time and before >= it.time)
    if whose is not None:
        scope.mistakes.add(at["checkpoint"], f"this would be before the start; raise `time`{whose}")
    whose = sweep.first_fault(job, scope, lambda it: it.ranks and (it.nodes or 0) > it.ranks)
    if whose is not None:
        scope.mistakes.add(at["nodes"], f"there are more nodes than ranks to run on them{whose}")
    for key in ("retry-on", "retry-delay"):
        if key in at and "retries" not in at:
            scope.mistakes.warn(at[key], f"`{key}` does nothing without `retries`")
    if "share" in at and not job.snapshot:
        scope.mistakes.warn(at["share"], "`share` counts only once the job has a snapshot")
