"""`[job]`: resources, ordering, arrays and retries. A key that is unset leaves its default."""

from __future__ import annotations

import dataclasses
import itertools
import re

from rvce.core import limits
from rvce.core.model.spec import JobSpec, Resources, Retry, Tasks
from rvce.desc import paths, values
from rvce.desc.mistakes import BadValue, quote, unknown
from rvce.desc.outline import Entry
from rvce.desc.scope import Parsers, Scope, Settings

_SIGNALS = ("USR1", "USR2", "HUP", "INT", "QUIT", "TERM", "ALRM", "URG", "XCPU", "CONT", "WINCH")
_FAILURES = ("lost", "timeout", "memory", "failed")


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
        if not re.fullmatch(r"[0-9]{1,15}(_[0-9]{1,15})?", item):
            raise BadValue(f"{quote(item)} is not a job's id, such as `12` or `12_3`")
    return ids


def _array(text: str) -> Tasks:
    tight = re.sub(r" ?([,:%-]) ?", r"\1", " ".join(text.split()))
    indices, percent, throttle = tight.partition("%")
    ranges = []
    for item in indices.split(",") if indices else ():
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?", item)
        if not match:
            raise BadValue(
                f"{quote(text)} is not an array; "
                "write it like `1-100`, `0,3,7-9`, `1-100:2` or `1-100%8`"
            )
        first, last, stride = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not stride:
            raise BadValue(f"{quote(item)} does not count upwards")
        ranges.append((first, last, stride))
    spans = [range(first, last + 1, stride) for first, last, stride in ranges]
    total = sum(map(len, spans))
    if total > limits.TASKS:
        raise BadValue(f"{total:,} tasks are over the limit of {limits.TASKS:,}")
    if len(spans) > 1 and len(set(itertools.chain(*spans))) < total:
        raise BadValue("these ranges overlap, and an index can run only once")
    return Tasks(tuple(ranges), throttle=values.count(throttle) if percent else None)


def _retry_on(text: str) -> tuple[str, ...]:
    found = []
    for item in values.words(text.lower()):
        if re.fullmatch(r"[0-9]{1,3}", item) and 0 < int(item) < 256:
            item = str(int(item))
        elif item not in _FAILURES:
            raise BadValue(f"{unknown('failure', item, _FAILURES)} (or an exit code, 1 to 255)")
        found.append(item)
    return tuple(found)


def _share(text: str) -> tuple[str, ...]:
    return () if text.lower() == "none" else tuple(map(paths.inside, values.items(text)))


PARSERS: Parsers = {
    **dict.fromkeys(("name", "project", "account", "queue"), _label),
    "tags": lambda text: tuple(map(_label, values.words(text))),
    "priority": values.priority,
    "hold": values.boolean,
    "start": values.start_time,
    **dict.fromkeys(("cpus", "ranks", "nodes"), values.count),
    **dict.fromkeys(("memory", "disk"), values.size),
    "gpus": _gpus,
    "licenses": values.licenses,
    "needs": values.words,
    "time": values.positive_duration,
    "checkpoint": _checkpoint,
    **dict.fromkeys(("after", "after-any", "after-fail"), _job_ids),
    "array": _array,
    "retries": lambda text: values.count(text, least=0),
    "retry-delay": values.duration,
    "retry-on": _retry_on,
    "snapshot": values.boolean,
    "share": _share,
    "parallel": values.choice("parallel library", "mpi", "pvm"),
    "notify": values.unquote,
    "extra": values.arguments,
}
_PLAIN = (
    *("name", "project", "account", "tags", "queue", "priority", "hold", "after", "after-any"),
    *("after-fail", "snapshot", "share", "parallel", "notify", "extra"),
)


def read_job(entries: list[Entry], scope: Scope, base: JobSpec) -> JobSpec:
    """`base` with the settings applied. Its `tasks` are the sweep's, if there is one."""
    found = scope.settings(entries, PARSERS, "[job]", raw=("notify", "extra"))
    scope.fill_each(found, "extra")
    get = found.values.get
    gpus, gpu_type = get("gpus", (None, None))
    start_at, start_in = get("start", (None, None))
    signal, before = get("checkpoint", (None, 0))
    sizes = found.pick("cpus", "ranks", "nodes", "memory", "disk", "licenses", "needs", "time")
    found.values.setdefault("snapshot", base.tasks is not None)
    job = dataclasses.replace(
        base,
        **found.pick(*_PLAIN),
        resources=Resources(**sizes, gpus=gpus, gpu_type=gpu_type),
        start_at=start_at,
        start_in=start_in,
        checkpoint_signal=signal,
        checkpoint_before=before,
        tasks=_tasks(found, base.tasks, scope),
        retry=Retry(get("retries", 0), get("retry-delay", 0), get("retry-on", Retry().on)),
    )
    _check(job, found, scope)
    return job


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
    at, asked = found.places, job.resources
    if asked.time and job.checkpoint_before >= asked.time:
        scope.mistakes.add(at["checkpoint"], "this would be before the start; raise `time`")
    if asked.nodes and asked.ranks and asked.nodes > asked.ranks:
        scope.mistakes.add(at["nodes"], "there are more nodes than ranks to run on them")
    for key in ("retry-on", "retry-delay"):
        if key in at and "retries" not in at:
            scope.mistakes.warn(at[key], f"`{key}` does nothing without `retries`")
    if "share" in at and not job.snapshot:
        scope.mistakes.warn(at["share"], "`share` does nothing without `snapshot = yes`")
