"""What a job's folder says happened, in words and as files to take away."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from rvce.core.messages.control import HistoryEntry
from rvce.core.model.documents import iso_time
from rvce.core.model.ids import Id
from rvce.core.model.verbs import JobVerb
from rvce.core.secrets import mask_text
from rvce.core.storage import durable
from rvce.core.text import duration_text
from rvce_server.jobs.manage.packed_trace import pack
from rvce_server.jobs.service import Jobs
from rvce_server.store import events
from rvce_server.store.job import Job

# Beyond this many tasks, an array's history leaves out those that simply ran and succeeded.
_FEW_TASKS = 100


def of(job: Job, id: Id) -> Iterator[HistoryEntry]:
    first = job.first
    yield HistoryEntry(first.at, job.id, "submit", first.actor, first.spec.name)
    terse = id.task is None and len(job.tasks) > _FEW_TASKS
    allowed, began = first.spec.restarts, {}
    for event in job.history():
        if isinstance(event, events.Started):
            began[event.task, event.attempt] = event.at
        if isinstance(event, events.Ended) and event.outcome.restart and event.retry_at:
            if id.task in (None, event.task):
                yield _restart(job, event, allowed, began.get((event.task, event.attempt)))
        elif isinstance(event, events.AttemptEvent):
            routine = isinstance(event, (events.Started, events.StepChanged, events.Measured)) or (
                isinstance(event, events.Ended) and event.outcome.kind == "success"
            )
            if (id.task is None or event.task in (None, id.task)) and not (terse and routine):
                yield from _of_attempt(job, event)
        elif isinstance(event, events.Controlled) and event.verb != JobVerb.WITHDRAW:
            if id.task is None or not event.tasks or id.task in event.tasks:
                subject = Id(job.number, event.tasks[0] if event.tasks else None, event.step)
                text, reason = mask_text(event.text), mask_text(event.reason)
                yield HistoryEntry(event.at, str(subject), event.verb, event.actor, text, reason)
        elif isinstance(event, events.Reran):
            again = job.submission_of(event.round)
            allowed = again.spec.restarts
            detail = f"from step {again.from_step}" if again.from_step else ""
            yield HistoryEntry(
                event.at, job.id, "rerun", event.actor, detail, mask_text(event.reason)
            )
        elif isinstance(event, events.Warned):
            yield HistoryEntry(event.at, job.id, "warning", reason=event.text)
        elif isinstance(event, events.Building):
            yield HistoryEntry(event.at, job.id, "building")
        elif isinstance(event, events.Built):
            action = "queued" if event.outcome.kind == "success" else event.outcome.state.value
            yield HistoryEntry(event.at, job.id, action, reason=event.outcome.reason)


def _restart(
    job: Job, ending: events.Ended, allowed: int | None, began: float | None
) -> HistoryEntry:
    """In place of the `timeout` that a segment is stored as."""
    detail = f"{ending.outcome.restart} of {allowed}"
    if began:
        detail += f", after attempt {ending.attempt} ran for {duration_text(ending.at - began)}"
    id = str(Id(job.number, ending.task))
    return HistoryEntry(ending.at, id, "restart", detail=detail, reason=ending.outcome.reason)


def _of_attempt(job: Job, event: events.AttemptEvent) -> Iterator[HistoryEntry]:
    at, id, attempt = event.at, str(Id(job.number, event.task)), f"attempt {event.attempt}"
    if isinstance(event, events.Started):
        yield HistoryEntry(at, id, "running", detail=f"{attempt} on {event.host}")
    elif isinstance(event, events.Noticed):
        yield HistoryEntry(
            at, id, event.state.value if event.state else "notice", reason=event.reason
        )
    elif isinstance(event, events.Measured) and "stage" in event.metrics:
        yield HistoryEntry(at, id, "stage", detail=event.metrics["stage"])
    elif isinstance(event, events.StepChanged) and (job.spec.steps or event.token):
        yield HistoryEntry(
            at, f"{id}.{event.step}", event.state.value, "", event.name, event.reason
        )
    elif isinstance(event, events.Ended):
        yield HistoryEntry(at, id, event.outcome.state.value, "", attempt, event.outcome.reason)
        if event.retry_at is not None:
            yield HistoryEntry(
                at, id, "retrying", detail=f"in {duration_text(max(0, event.retry_at - at))}"
            )


def archive(jobs: Jobs, id: str) -> dict[str, Path]:
    """The description is masked, like everything else that is shown."""
    job, parsed = jobs.current(id), Id.parse(id).without_step
    lines = (
        "  ".join(filter(None, [iso_time(it.at), it.id, it.action, it.actor, it.detail, it.reason]))
        for it in of(job, parsed)
    )
    written = {
        Path(job.spec.description).name or "job.desc": mask_text(job.description()),
        "status.json": json.dumps(jobs.statuses(job).full(parsed, tasks=True).to_json(), indent=2),
        "history.txt": "\n".join(lines) + "\n",
    }
    folder = durable.private_folder(job.folder / f"archive-{parsed}")
    paths = {}
    for name, text in written.items():
        paths[name] = folder / name
        durable.write_file(paths[name], text.encode(errors="backslashreplace"), flush=False)
    mine = "*" if parsed.task is None else f"task-{parsed.task}-"
    for log in (*job.folder.glob("build-*/output"), *job.folder.glob(f"{mine}attempt-*/output")):
        paths[f"logs/{log.parent.name}.log"] = log
    for log in job.folder.glob(f"{mine}attempt-*/exec-*/output"):
        paths[f"logs/{log.parent.parent.name}-{log.parent.name}.log"] = log
    paths[f"{parsed}.trace"] = folder / "trace"
    durable.write_file(folder / "trace", pack(jobs, str(parsed)), flush=False)
    return paths
