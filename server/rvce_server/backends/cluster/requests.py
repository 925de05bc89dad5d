"""What the scheduler is asked for: a record for some tasks, its request and its batch file."""

from __future__ import annotations

import bisect
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from time import time
from typing import Optional, TypeVar

from rvce.core.model import directives, spelling
from rvce.core.model.spec import JobSpec
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dependencies import Dependencies
from rvce_server.backends.cluster.dialect import Request, Site, dialect_called
from rvce_server.backends.cluster.submissions import SubmissionRecord, log_path
from rvce_server.system import parts

T = TypeVar("T", bound=Optional[int])


def by_shape(spec: JobSpec, indices: Iterable[T]) -> list[list[T]]:
    """These tasks, in groups that ask for the same resources, as one array's members must."""
    asked: dict[object, str] = {}
    groups: dict[str, list[T]] = {}
    for index in indices:
        if (shape := spec.shape(index)) not in asked:
            asked[shape] = repr(spec.of_task(index).resources)  # `1G` is the same as `1024M`
        groups.setdefault(asked[shape], []).append(index)
    return list(groups.values())


def piece(site: Site, spec: JobSpec, indices: Sequence[int]) -> int:
    """How many of these tasks, from the first, can go into one submission.

    Where arrays cannot be throttled, small ones follow each other.
    """
    limits = [site.array_limit, site.array_tasks, None if site.throttles else throttle(spec)]
    if spec.script is not None:
        # It may name itself by its index, so none that is another's number may be renumbered.
        limits.append(bisect.bisect_left(indices, site.array_limit))
    return min(filter(None, limits))


def chains(scheduler: SchedulerCommands, spec: JobSpec) -> bool:
    """Whether the pieces of a throttled job can depend on each other, or take turns outside."""
    return not scheduler.dialect.loses_dependents and len(scheduler.clusters(spec)) < 2


def draft(
    scheduler: SchedulerCommands,
    spec: JobSpec,
    indices: Sequence[int],
    attempt: int,
    waits: Dependencies,
) -> SubmissionRecord:
    """A record, not yet numbered, for these tasks; `indices` is empty for a plain job."""
    dialect = scheduler.dialect
    renumbered = len(indices) > 1 and (
        indices[-1] >= scheduler.site(spec).array_limit or not dialect.takes_array(indices)
    )
    return SubmissionRecord(
        number=0,
        token=os.urandom(8).hex(),
        dialect=dialect.name,
        attempt=attempt,
        tasks=spelling.spell(indices),
        renumbered=renumbered,
        after=tuple(waits.after),
        last_word=waits.exact and not (spec.retry.count or spec.restarts),
    )


def request_for(
    record: SubmissionRecord,
    spec: JobSpec,
    site: Site,
    folder: Path,
    hold: bool,
    begin: float | None,
    behind: Sequence[str] = (),
) -> Request:
    """What to ask for. `behind` are earlier submissions of the job, which a throttle must count."""
    return Request(
        spec=spec.of_task(next(iter(record.members))),
        file=folder / f"rvce-{record.token}.sh",
        log=log_path(folder, record),
        array=[member for member in record.members.values() if member is not None],
        throttle=throttle(spec) if site.throttles else None,
        hold=hold,
        begin=begin if begin and begin > time() else None,
        after=[*record.after, *(("afterany", id) for id in behind if throttle(spec))],
        requeue=_may_requeue(spec),
        hosts=site.hosts,
    )


def batch_file(record: SubmissionRecord, request: Request) -> str:
    """The script that the scheduler is given."""
    python, *words = parts.python_command("rvce_server.backends.cluster.node.batch_job")
    python = os.path.expanduser(request.spec.node_python or python)
    command = [python, *words, str(request.file.with_name(f"ticket-{record.number}"))]
    member = f'."${dialect_called(record.dialect).index_variable}"' * bool(request.array)
    log = shlex.quote(str(request.log)) + member
    return f"#!/bin/sh\nexec {shlex.join(command)} >>{log} 2>&1\n"


def throttle(spec: JobSpec) -> int | None:
    return spec.tasks.throttle if spec.tasks else None


def _may_requeue(spec: JobSpec) -> bool | None:
    """A batch script is requeued as its directives or else the site would have it."""
    if spec.retry.count and "lost" in spec.retry.on:
        return True
    return False if spec.script is None else directives.read(spec.script, spec.backend).requeue
