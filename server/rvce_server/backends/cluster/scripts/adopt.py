"""Making a job of an existing batch script.

Directives that rvce must act on itself become settings of the job. The script's own scheduler gets
all the others just as they are written. Any other back end gets the resources that they ask for.
What they leave unset is as `[job]` has it, and `--job` wins over them.
"""

from __future__ import annotations

import re
import shutil
import signal
from dataclasses import replace

from rvce.core.model import directives, ranges
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.directives import Directive
from rvce.core.model.spec import JobSpec, Retry, Tasks
from rvce_server.backends.cluster.scripts import meaning
from rvce_server.backends.cluster.scripts.meaning import Meaning
from rvce_server.system import login, parts

_MARK = "# a batch script\n"
_REQUEUES = 100  # for a script that asks to be requeued, which sets no limit of its own

_TAKEN_OVER = {"job-name", "partition", "account", "array", "hold", "wait", "parsable"}
_TAKEN_OVER |= {"output", "error", "input", "join", "open-mode", "chdir", "shell"}
_TAKEN_OVER |= {"requeue", "no-requeue", "rerun"}
_SIZES = ("cpus", "ranks", "nodes", "memory", "gpus", "time")
_DIRECTIVES = {
    "name": ("job-name",),
    "queue": ("partition",),
    "checkpoint": ("signal",),
    "needs": ("constraint",),
    "start": ("begin", "-a"),
    "priority": ("nice", "priority", "-p"),
    **{key: (key,) for key in ("account", "array", "hold", "licenses")},
}
_SIGNAL = r"(?:SIG)?([A-Z][A-Z0-9]*|\d+)(?:@(\d+))?"
_BATCH_SIGNAL = re.compile(f"R?BR?:{_SIGNAL}", re.IGNORECASE)
_STEP_SIGNAL = re.compile(f"(?:R:)?{_SIGNAL}", re.IGNORECASE)


def adopt(spec: JobSpec) -> JobSpec:
    """The job that runs `spec.script` as its only step."""
    step = parts.shell_command("rvce_server.backends.cluster.node.script_step")
    run = f"{_MARK}exec {step}\n"
    if spec.run and spec.run.startswith(_MARK):  # a rerun, which keeps what was altered since
        return replace(spec, run=run)
    text = directives.normal(spec.script or "")
    spec = replace(spec, script=text, run=run, steps=())
    script = meaning.read(text, spec.backend)
    if not script.backend:
        return spec
    script, spec = _overruled(script, spec)
    submit = CLUSTERS[script.backend].submit
    if not spec.backend and shutil.which(submit, path=login.capture().env["PATH"]):
        spec = replace(spec, backend=script.backend)
    requeue = script.requeue and spec.backend not in CLUSTERS  # a cluster does it by itself
    spec = replace(
        spec,
        name=script.get("job-name") or spec.name,
        account=script.get("account") or spec.account,
        hold=script.has("hold") or spec.hold,
        tasks=_tasks(script) or spec.tasks,
        retry=Retry(_REQUEUES) if requeue and not spec.retry.count else spec.retry,
    )
    spec = _with_signal(spec, script)
    if spec.backend in CLUSTERS:
        spec = replace(spec, queue=script.get("partition") or spec.queue)
    if script.backend != spec.backend:
        asked = {key: value for key, value in vars(script.resources()).items() if value}
        return replace(spec, resources=replace(script.left_open(spec.resources), **asked))
    kept = (each for each in script.all if _is_passed_on(spec, script, each))
    passed_on = [word for each in kept for word in each.words]
    resources = replace(script.left_open(spec.resources), time=script.time() or spec.resources.time)
    return replace(spec, resources=resources, extra=(*spec.extra, *passed_on))


def _overruled(script: Meaning, spec: JobSpec) -> tuple[Meaning, JobSpec]:
    """Without the directives for the keys that `--job` sets."""
    names = {name for key in spec.given for name in _DIRECTIVES.get(key, ())}
    script = replace(script, all=tuple(each for each in script.all if each.name not in names))
    if not spec.given.keys() & set(_SIZES):
        return script, spec
    script, resources = script.overruled(spec.given.keys() & set(_SIZES), spec.resources)
    return script, replace(spec, resources=resources)


def signals_steps(spec: JobSpec, script: Meaning) -> bool:
    """Whether rvce sends a `--signal` that has no `B:`. With `restarts` it must know when."""
    return spec.restarts is not None and bool(_STEP_SIGNAL.fullmatch(script.get("signal")))


def _tasks(script: Meaning) -> Tasks | None:
    if not script.has("array"):
        return None
    indices, _, throttle = script.get("array").partition("%")
    try:
        return Tasks(ranges.parse(indices or "?"), throttle=int(throttle or 0) or None)
    except ValueError:
        raise script.mistake("array", "an array is like 1-100, 0,3,7-9 or 1-100:2%8") from None


def _with_signal(spec: JobSpec, script: Meaning) -> JobSpec:
    """Make a checkpoint of `--signal=B:`, which would go to rvce's runner, not to the script."""
    pattern = _STEP_SIGNAL if signals_steps(spec, script) else _BATCH_SIGNAL
    found = pattern.fullmatch(script.get("signal"))
    if not found:
        return spec
    for known in signal.Signals:
        if found[1].upper() in (str(known.value), name := known.name.removeprefix("SIG")):
            return replace(spec, checkpoint_signal=name, checkpoint_before=int(found[2] or 60))
    raise script.mistake("signal", "there is no such signal")


def _is_passed_on(spec: JobSpec, script: Meaning, directive: Directive) -> bool:
    if directive.name == "signal":
        return not (_BATCH_SIGNAL.fullmatch(directive.value) or signals_steps(spec, script))
    if directive.name == "time":
        return not replace(script, all=(directive,)).time()
    return directive.name not in _TAKEN_OVER
