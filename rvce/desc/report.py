"""A description as JSON, keyed by section. Sizes are bytes, and durations seconds.

Values whose names look like secrets are masked.
"""

from __future__ import annotations

import dataclasses
from datetime import UTC, datetime

from rvce.core.errors import RvceError
from rvce.core.model.spec import JobSpec, PathRule, Tasks
from rvce.core.secrets import MASK, is_secret, mask_text, mask_values
from rvce.desc.mistakes import MistakesError
from rvce.desc.model import Description

Json = dict[str, object]


def to_json(description: Description) -> Json:
    job, tasks = description.job, description.job.tasks
    remote = dataclasses.asdict(description.remote)
    command = [mask_text(word) for word in description.remote.command]
    return {
        "remote": remote | {"command": command, "poll": job.poll},
        "mkdir": description.mkdir,
        "send": [_rule(rule) for rule in description.send],
        "ignore": description.ignore,
        "env": mask_values(job.env),
        "params": mask_values(job.params),
        "sweep": _sweep(tasks) if tasks and not tasks.ranges else None,
        "setup": mask_text(job.setup),
        "build": mask_text(job.build),
        "job": _job(job),
        "run": job.run and mask_text(job.run),
        "steps": [
            dataclasses.asdict(step) | {"script": mask_text(step.script)} for step in job.steps
        ],
        "metrics": {each.name: {"regex": each.regex, "file": each.file} for each in job.metrics},
        "trace": dataclasses.asdict(job.trace),
        "fetch": [_rule(rule) | {"exclude": rule.exclude} for rule in job.fetch],
    }


def error_to_json(error: RvceError) -> Json:
    mistakes = error.mistakes if isinstance(error, MistakesError) else []
    places = [
        {key: getattr(mistake, key) for key in ("file", "line", "column", "message")}
        for mistake in mistakes
    ]
    return {"kind": error.kind, "message": str(error), "mistakes": places}


def _rule(rule: PathRule) -> Json:
    return {key: getattr(rule, key) for key in ("source", "target", "compress", "optional")}


def _sweep(tasks: Tasks) -> Json:
    return {
        "tasks": len(tasks.indexes()),
        "axes": {
            name: [MASK] * len(axis) if is_secret(name) else axis
            for name, axis in tasks.axes.items()
        },
        "rows": [mask_values(dict(zip(tasks.columns, row, strict=True))) for row in tasks.rows],
    }


def _job(job: JobSpec) -> Json:
    def fields(*names: str) -> Json:
        return {name: getattr(job, name) for name in names}

    start = None if job.start_in is None else f"+{job.start_in:.0f}s"
    if job.start_at is not None:
        start = datetime.fromtimestamp(job.start_at, UTC).isoformat()
    checkpoint = {"signal": job.checkpoint_signal, "before": job.checkpoint_before}
    return {
        **fields("name", "project", "account", "tags", "queue", "priority", "hold"),
        "start": start,
        **dataclasses.asdict(job.resources),
        "checkpoint": checkpoint if job.checkpoint_signal else None,
        **fields("after", "after_any", "after_fail"),
        "array": (_array(job.tasks) or None) if job.tasks else None,
        "retries": job.retry.count,
        "retry_delay": job.retry.delay,
        "retry_on": job.retry.on,
        **fields("snapshot", "share", "parallel"),
        "notify": job.notify and mask_text(job.notify),
        "extra": [mask_text(word) for word in job.extra],
    }


def _array(tasks: Tasks) -> str:
    ranges = (
        f"{first}" + f"-{last}" * (last > first) + f":{stride}" * (stride > 1)
        for first, last, stride in tasks.ranges
    )
    return ",".join(ranges) + (f"%{tasks.throttle}" if tasks.throttle else "")
