"""Jobs and tasks side by side: what differed between them, and what came of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rvce.client.observer import Observer
from rvce.client.quantities import quantity
from rvce.client.records.jobs import JobRecord, JobRecords
from rvce.client.records.last_known import Heard, took
from rvce.client.records.names import Target
from rvce.client.remote.jobs import JobClient
from rvce.client.remote.session import Session, cause_of
from rvce.client.spreadsheets import csv_text
from rvce.core.errors import LinkError, LoginError, NotFoundError, UsageError
from rvce.core.messages.control import ListJobs
from rvce.core.model.filter import Filter
from rvce.core.model.ids import Id, is_foreign, job_of
from rvce.core.model.spec import Resources
from rvce.core.model.status import JobStatus, State
from rvce.core.secrets import mask_values
from rvce.core.text import some

_RESOURCES = ("cpus", "ranks", "nodes", "memory", "disk", "gpus", "gpu_type", "time")


@dataclass(frozen=True)
class Row:
    """A job, or one task of it. `seconds` is how long it ran."""

    id: str
    name: str
    version: str | None
    params: dict[str, str]
    resources: dict[str, object]
    state: State | None
    seconds: float | None
    metrics: dict[str, str]


def resources_of(job: JobStatus) -> dict[str, object]:
    """What it asked for."""
    asked = vars(job._resources or Resources())
    return {name: asked[name] for name in _RESOURCES if asked[name] is not None}


class Gatherer:
    """Finds the rows for one remote. It connects only for what the folder's records cannot say."""

    def __init__(self, folder: Path, target: Target, observer: Observer) -> None:
        self._folder, self._target, self._observer = folder, target, observer
        self._unreachable: LinkError | LoginError | None = None

    def named(self) -> list[Row]:
        rows: list[Row] = []
        for id in self._target.ids:
            record = self._target.record(self._folder, id)
            rows += self._of(record, str(Id.parse(id, any_owner=True).without_step))
        return rows

    def matching(self, wanted: Filter) -> list[Row]:
        """The far end's jobs that match, and those of this folder's that it no longer has."""
        recorded = {
            (record.id, record.mark): (record, heard)
            for record in JobRecords(self._folder).every(self._target.remote)
            if (heard := record.last_known.read()) and wanted.matches(heard.status)
        }
        listed: list[JobStatus] = []
        try:
            with self._session() as session:
                client = JobClient(session)
                listed = list(client.every(ListJobs(filter=wanted, tasks=True)))
                for job in listed:
                    recorded.pop((job.id, job._mark), None)
                if recorded:  # some may still be there, and have changed so as not to match
                    newest = max(int(id) for id, _ in recorded)
                    for job in client.every(ListJobs(before=newest + 1)):
                        recorded.pop((job.id, job._mark), None)
        except (LinkError, LoginError) as error:
            self._give_up(error)
        jobs = [(job.id, job.submitted, self._rows_of_status(job, job.id)) for job in listed]
        for record, heard in recorded.values():
            rows = self._rows_of_record(record, heard, record.id)
            jobs.append((record.id, heard.status.submitted, rows))
        jobs.sort(
            key=lambda job: (is_foreign(job[0]), Id.parse(job[0], any_owner=True).job, job[1] or 0)
        )
        return [row for _, _, rows in jobs for row in rows]

    def _of(self, record: JobRecord | None, id: str) -> list[Row]:
        heard = record.last_known.read() if record else None
        if not (heard and heard.status.state.final and (heard.tasks or not heard.status.counts)):
            try:
                if self._unreachable:
                    raise self._unreachable
                with self._session() as session:
                    status = JobClient(session).status([job_of(id)])[0]
                return self._rows_of_status(status, id)
            except (LinkError, LoginError, NotFoundError) as error:
                if not heard:
                    raise
                self._give_up(error)
        assert record and heard
        return self._rows_of_record(record, heard, id)

    def _session(self) -> Session:
        remote = replace(self._target.remote, retry_for=0)
        return Session(remote, self._observer, self._folder, self._target.marks)

    def _give_up(self, error: LinkError | LoginError | NotFoundError) -> None:
        if error is not self._unreachable:
            cause = cause_of(error).partition(". ")[0]
            self._observer.on_notice(f"{cause}; this is what was last known")
        if not isinstance(error, NotFoundError):
            self._unreachable = error

    def _rows_of_status(self, job: JobStatus, id: str) -> list[Row]:
        each = [(task, took(task)) for task in job.tasks or [job]]
        return self._chosen([self._row(status, job, seconds) for status, seconds in each], id)

    def _rows_of_record(self, record: JobRecord, heard: Heard, id: str) -> list[Row]:
        job, tasks = heard.status, record.plan.spec.tasks
        if not heard.tasks and not tasks:
            known = job.submitted or job.state.final  # release 1.0 recorded no state
            rows = [replace(self._row(job, job, heard.took), state=job.state if known else None)]
        elif not heard.tasks and tasks:
            each = (JobStatus(f"{job.id}_{index}") for index in tasks.indexes())
            rows = [replace(self._task_row(record, job, task, 0), state=None) for task in each]
        else:
            rows = [self._task_row(record, job, task, seconds) for task, seconds in heard.tasks]
        rows = self._chosen(rows, id)
        is_moved = "@" in record.path.name
        return [replace(row, id=f"{row.id}@{record.mark}") if is_moved else row for row in rows]

    def _task_row(self, record: JobRecord, job: JobStatus, task: JobStatus, seconds: float) -> Row:
        if not task._mark:  # a brief status, whose params are those of its round
            version = task.version or job.version
            ran = next((it for it in reversed(record.rounds) if it.version == version), None)
            spec, index = (ran.plan if ran else record.plan).spec, Id.parse(task.id).task
            own = spec.tasks.params(index) if spec.tasks and index is not None else {}
            altered = replace(spec, resources=job._resources or spec.resources)
            asked = task._resources or altered.of_task(index).resources
            task = replace(task, params=mask_values(spec.params | own), version=version)
            task = replace(task, _resources=asked)
        return self._row(task, job, seconds)

    def _row(self, status: JobStatus, job: JobStatus, seconds: float | None) -> Row:
        resources = resources_of(status if status._resources else job)
        return Row(
            *(self._target.label + status.id, job.name, status.version, status.params, resources),
            *(status.state, seconds if status.state.final else None, status.metrics),
        )

    def _chosen(self, rows: list[Row], id: str) -> list[Row]:
        if (task := Id.parse(id, any_owner=True).task) is None:
            return rows
        if not (own := [row for row in rows if row.id == self._target.label + id]):
            raise NotFoundError(f"job {self._target.label}{job_of(id)} has no task {task}")
        return own


@dataclass(frozen=True)
class Comparison:
    """The rows, and the names of the columns that are worth showing."""

    rows: list[Row]
    labels: list[str]  # name and version, where they differ
    params: list[str]
    resources: list[str]
    metrics: list[str]

    @classmethod
    def of(cls, rows: list[Row], sort: str | None = None, reverse: bool = False) -> Comparison:
        metrics = list(dict.fromkeys(name for row in rows for name in row.metrics))
        rows = _sorted(rows, metrics, sort, reverse) if sort else rows
        labels = _differing([{"name": row.name, "version": row.version} for row in rows])
        params = _differing([dict(row.params) for row in rows])
        resources = _differing([row.resources for row in rows])
        # With `ranks = ${ranks}`, one column says it all.
        params = [name for name in params if name not in resources or not _agree(rows, name)]
        return cls(rows[::-1] if reverse and not sort else rows, labels, params, resources, metrics)

    def cells(self, row: Row) -> Iterator[object]:
        yield row.id
        yield from (getattr(row, label) for label in self.labels)
        yield from map(row.params.get, self.params)
        yield from map(row.resources.get, self.resources)
        yield from (row.state, row.seconds, *map(row.metrics.get, self.metrics))

    def titles(self) -> list[str]:
        """A param that has the name of one of rvce's own columns is `param_NAME`."""
        before, after = ["id", *self.labels], [*map(_title, self.resources), "state", "time"]
        params = [f"param_{it}" if it in (*before, *after) else it for it in self.params]
        return [*before, *params, *after, *self.metrics]

    def csv(self) -> str:
        return csv_text([self.titles(), *map(self.cells, self.rows)])


def _title(resource: str) -> str:
    return "time_limit" if resource == "time" else resource


def _agree(rows: list[Row], name: str) -> bool:
    return all(row.params.get(name, "") == str(row.resources.get(name, "")) for row in rows)


def _sorted(rows: list[Row], metrics: list[str], name: str, reverse: bool) -> list[Row]:
    """By the metric of that name, or else the time taken, a resource or a param."""

    def others(row: Row) -> dict[str, object]:
        resources = {_title(key): value for key, value in row.resources.items()}
        return {f"param_{key}": value for key, value in row.params.items()} | resources

    def value(row: Row) -> object:
        if name in metrics:
            return row.metrics.get(name)
        return row.seconds if name == "time" else others(row).get(column)

    known = dict.fromkeys(key for row in rows for key in others(row))
    column = name if name in known else f"param_{name}"
    if metrics and name not in (*metrics, "time") and column not in known:
        rest = dict.fromkeys(["time", *(key.removeprefix("param_") for key in known)])
        raise UsageError(
            f"none of them has the metric {name!r}. They have {some(metrics, 20)}. "
            f"--sort also takes {some(list(rest), 20)}."
        )
    return sorted(rows, key=lambda row: _rank(value(row), reverse))


def _differing(rows: Sequence[dict[str, object]]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) != rows[0].get(name) for row in rows)]


def _rank(value: object, reverse: bool) -> tuple[int, float, str]:
    """Numbers, then other text, and last the rows that have no value."""
    if value is not None and (found := quantity(str(value))):
        return 0, -found.value if reverse else found.value, ""
    return (2, 0, "") if value is None else (1, 0, str(value))
