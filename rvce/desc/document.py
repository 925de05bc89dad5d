"""A description as JSON, keyed by section. Sizes are bytes, and durations seconds.

Values whose names look like secrets are masked.
"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from rvce.core.errors import RvceError
from rvce.core.model import spelling
from rvce.core.model.spec import JOB_KEYS, JobSpec, PathRule, StepSpec, Tasks
from rvce.core.secrets import MASK, is_secret, mask_text, mask_values
from rvce.desc.mistakes import MistakesError
from rvce.desc.model import Description
from rvce.desc.python import section

Json = dict[str, object]


def to_json(description: Description) -> Json:
    job, remote = description.job, description.remote
    named = {name: _work(spec) for name, spec in description._jobs.items() if name}
    return {
        "remote": {
            "host": remote.host,
            "dir": remote.dir,
            "transport": remote.transport,
            "command": [mask_text(word) for word in remote.command],
            "python": remote.python,
            "backend": remote.backend,
            "bandwidth": remote.bandwidth,
            "keep_link": remote.keep_link,
            "connections": remote.connections,
            "retry_for": remote.retry_for,
            "poll": job.poll,
            "node_python": job.node_python,
        },
        "mkdir": description.mkdir,
        "send": [_rule(rule) | {"gitignore": rule.gitignore} for rule in description.send],
        "ignore": description.ignore,
        **_work(job),
        "jobs": named,
    }


def _work(job: JobSpec) -> Json:
    tasks, trace = job.tasks, job.trace
    return {
        "env": mask_values(job.env),
        "params": mask_values(job.params),
        "sweep": _sweep(tasks) if tasks and not tasks.ranges else None,
        "setup": mask_text(job.setup),
        "python": section.to_json(job),
        "build": mask_text(job.build),
        "job": _job(job),
        "run": job.run and mask_text(job.run),
        "steps": [_step(step) for step in job.steps],
        "metrics": {each.name: {"regex": each.regex, "file": each.file} for each in job.metrics},
        "trace": {"kinds": trace.kinds, "interval": trace.interval, "max_size": trace.max_size},
        "fetch": [
            _rule(rule) | {"exclude": rule.exclude, "live": rule.live, "max_size": rule.max_size}
            for rule in job.fetch
        ],
    }


def error_to_json(error: RvceError) -> Json:
    mistakes = error.mistakes if isinstance(error, MistakesError) else []
    places = [
        {"file": each.file, "line": each.line, "column": each.column, "message": each.message}
        for each in mistakes
    ]
    return {"kind": error.kind, "message": str(error), "mistakes": places}


def _rule(rule: PathRule) -> Json:
    paths = {"source": rule.source, "target": rule.target}
    return {**paths, "compress": rule.compress, "optional": rule.optional}


def _step(step: StepSpec) -> Json:
    limits = {"cpus": step.cpus, "ranks": step.ranks, "memory": step.memory, "time": step.time}
    limits["gpus"] = step.gpus
    return {"name": step.name, "script": mask_text(step.script), **limits, "after": step.after}


def _sweep(tasks: Tasks) -> Json:
    return {
        "tasks": len(tasks.indexes()),
        "axes": {
            name: [MASK] * len(axis) if is_secret(name) else axis
            for name, axis in tasks.axes.items()
        },
        "rows": [mask_values(dict(zip(tasks.columns, row, strict=True))) for row in tasks.rows],
        "resources": [
            {"params": mask_values(dict(zip(names.split(), values.split("\0"), strict=False)))}
            | {key: value for key, value in vars(asked).items() if value or value == 0}
            for names, table in tasks.resources.items()
            for values, asked in table.items()
        ],
    }


def _job(job: JobSpec) -> Json:
    """Each `[job]` key under its own name, with `_` for `-`."""
    document: Json = {}
    for key in JOB_KEYS.values():
        name, value = key.name.replace("-", "_"), key.get(job)
        if key.kind in ("gpus", "snapshot"):
            document[name], document[key.second] = value
        elif key.kind == "jobs":
            document[name] = (*value, *(it for it in job.waits if job.waits[it] == key.field))
        elif key.kind == "ports":
            document[name] = [{"local": local, "port": far} for local, far in value]
        else:
            document[name] = _shown(key.kind, value)
    return document


def _shown(kind: str, value: Any) -> object:
    match kind, value:
        case "start", (None, delay):
            return None if delay is None else f"+{delay:.0f}s"
        case "start", (at, _):
            return datetime.fromtimestamp(at, UTC).isoformat()
        case "signal", (signal, before):
            return signal and {"signal": signal, "before": before}
        case "array", Tasks(throttle=throttle):
            return spelling.to_text(value.ranges) + (f"%{throttle}" if throttle else "") or None
        case "shell", str():
            return mask_text(value)
        case "arguments", _:
            return [mask_text(word) for word in value]
    return value
