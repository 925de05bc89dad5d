"""The JSON that only the dashboard reads. Unlike the API's, it may change."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from rvce.client import views
from rvce.client.browse.metrics import Curve
from rvce.client.history.compare import resources_of
from rvce.client.quantities import finite, first_of, quantity
from rvce.client.records import forwards
from rvce.client.records.jobs import JobRecords
from rvce.client.views import Document
from rvce.core.model.status import JobStatus
from rvce.web.service import JobService

_MOST = sys.float_info.max  # JSON has no infinity


def row(job: JobStatus) -> Document:
    """A job, with the numbers by which its params and metrics sort.

    `mark` tells it from another job of its number, and `before` is its earlier segments' seconds.
    """
    numbers = {"params": _numbers(job.params), "metrics": _numbers(job.metrics)}
    more = {"mark": job._mark, "before": job._before, "resources": resources_of(job)}
    return job.to_json() | more | {"numbers": numbers}


def curve(it: Curve) -> Document:
    """Each point is the seconds, the value as printed, and any finite number in its base unit."""
    first = first_of(value for _, value in it.points)
    points = [(seconds, value, finite(value)) for seconds, value in it.points]
    return views.curve(it) | {"points": points, "unit": first.unit, "scale": first.scale}


def forwarded(service: JobService) -> list[Document]:
    """The ports that can be called here, whichever of the folder's commands forwards them."""
    return [
        {"job": it.job, "local": local, "far": far, "own": service.forwarder.holds(it.job, far)}
        for it in forwards.current(service.folder, service.remote)
        for local, far in it.ports
    ]


def declared_ports(service: JobService, id: str) -> tuple[tuple[int, int], ...]:
    """The `ports` of a job that this folder submitted."""
    record = JobRecords(service.folder).find(service.remote, id)
    return record.plan.spec.ports if record else ()


def _numbers(values: Mapping[str, str]) -> dict[str, float]:
    found = {name: quantity(text) for name, text in values.items()}
    return {name: max(-_MOST, min(it.value, _MOST)) for name, it in found.items() if it}
