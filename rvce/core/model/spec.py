"""What a job is asked to do. The near end builds it; the job folder stores it.

Sizes are bytes and durations seconds. None means that the description left the key unset.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class PathRule:
    """One entry of `[send]` or `[fetch]`: a file, a folder or a glob, with `/` between names."""

    source: str
    target: str | None = None  # `FROM -> TO`; for a glob, the folder that its matches go to
    compress: bool = True
    optional: bool = False
    exclude: bool = False  # `!PATTERN`, in `[fetch]`
    literal: bool = False  # it was quoted, so `*?[` are plain characters


class _PerRank:
    """A request for `cpus` on each of `ranks`, where either may be unset."""

    cpus: int | None
    ranks: int | None

    @property
    def total_cpus(self) -> int:
        return (self.cpus or 1) * (self.ranks or 1)


@dataclass(frozen=True)
class Resources(_PerRank):
    cpus: int | None = None  # per rank
    ranks: int | None = None
    nodes: int | None = None
    memory: int | None = None  # per node
    disk: int | None = None
    gpus: int | None = None  # per node
    gpu_type: str | None = None
    licenses: dict[str, int] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    time: float | None = None


@dataclass(frozen=True)
class StepSpec(_PerRank):
    """A `[step NAME]` section."""

    name: str
    script: str
    cpus: int | None = None
    ranks: int | None = None
    memory: int | None = None
    time: float | None = None
    after: tuple[str, ...] = ()  # every step it waits for, file order included; `[run]` is "run"


@dataclass(frozen=True)
class Tasks:
    """An array or a sweep, unexpanded so that its size on the link does not follow its count.

    A sweep's tasks count from 1 through each row crossed with every combination of the axes, the
    last axis changing fastest.
    """

    ranges: tuple[tuple[int, int, int], ...] = ()  # an array's first, last and stride
    axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    throttle: int | None = None

    def count(self) -> int:
        """At most this many, since ranges may overlap."""
        spans = sum((last - first) // stride + 1 for first, last, stride in self.ranges)
        return spans or (len(self.rows) or 1) * math.prod(map(len, self.axes.values()))

    def indexes(self) -> list[int]:
        if self.ranges:
            spans = (range(first, last + 1, stride) for first, last, stride in self.ranges)
            return sorted({index for span in spans for index in span})
        return list(range(1, self.count() + 1))

    def params(self, index: int) -> dict[str, str]:
        """A sweep's values for one task; none for an array."""
        rest, values = index - 1, {}
        for name, axis in reversed(self.axes.items()):
            rest, position = divmod(rest, len(axis))
            values[name] = axis[position]
        row = dict(zip(self.columns, self.rows[rest])) if self.rows else {}
        return row | dict(reversed(values.items()))


@dataclass(frozen=True)
class Retry:
    count: int = 0
    delay: float = 0
    on: tuple[str, ...] = ("lost",)  # lost, timeout, memory, failed, or exit codes as text


@dataclass(frozen=True)
class Metric:
    name: str
    regex: str
    file: str | None = None


@dataclass(frozen=True)
class TraceSpec:
    kinds: tuple[str, ...] = ()  # processes, mpi, pvm
    interval: float = 1.0
    max_size: int = 64 << 20


@dataclass(frozen=True)
class JobSpec:
    name: str = ""
    backend: str | None = None
    workspace: str = ""  # absolute; the agent fills it in
    description: str = ""  # the description's file name

    env: dict[str, str] = field(default_factory=dict)  # in file order; may use $VARIABLES
    params: dict[str, str] = field(default_factory=dict)
    setup: str = ""
    build: str = ""
    run: str | None = None
    run_after: tuple[str, ...] = ()  # the steps that `[run]` waits for
    steps: tuple[StepSpec, ...] = ()
    script: str | None = None  # a batch script's text, which replaces the steps
    script_args: tuple[str, ...] = ()
    alloc: bool = False  # no steps: hold the resources until cancelled or out of time
    rehearsal: bool = False  # `run --local`: scale the request down to this machine

    project: str | None = None
    account: str | None = None
    tags: tuple[str, ...] = ()
    queue: str | None = None
    priority: int | None = None
    hold: bool = False
    start_at: float | None = None  # seconds since the epoch
    start_in: float | None = None  # `+2h`, counted on the server's clock
    resources: Resources = field(default_factory=Resources)
    checkpoint_signal: str | None = None  # "USR1"
    checkpoint_before: float = 0
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    after_fail: tuple[str, ...] = ()
    tasks: Tasks | None = None
    retry: Retry = field(default_factory=Retry)
    snapshot: bool = False
    share: tuple[str, ...] = (".venv",)
    parallel: str | None = None
    notify: str | None = None
    extra: tuple[str, ...] = ()
    poll: float | None = None  # the least time between two questions to Slurm or PBS

    metrics: tuple[Metric, ...] = ()
    trace: TraceSpec = field(default_factory=TraceSpec)
    fetch: tuple[PathRule, ...] = ()


@dataclass(frozen=True)
class Alteration:
    """What `rvce job alter` changes. None leaves a setting as it is."""

    name: str | None = None
    project: str | None = None
    account: str | None = None
    tags: tuple[str, ...] | None = None
    queue: str | None = None
    priority: int | None = None
    cpus: int | None = None
    memory: int | None = None
    time: float | None = None

    def applied_to(self, spec: JobSpec) -> JobSpec:
        changes = {key: value for key, value in vars(self).items() if value is not None}
        resources = {key: changes.pop(key) for key in ("cpus", "memory", "time") if key in changes}
        return replace(spec, resources=replace(spec.resources, **resources), **changes)


@dataclass(frozen=True)
class Command(_PerRank):
    """A step that `rvce exec` adds to a running job."""

    argv: tuple[str, ...]
    name: str = ""
    cpus: int | None = None  # unset, it runs beside the other steps and takes nothing from them
    ranks: int | None = None
    memory: int | None = None
    time: float | None = None
    tty: tuple[int, int] | None = None  # rows and columns
    has_input: bool = False
    folder: str | None = None  # where it starts, if not where the job does
    env: dict[str, str] = field(default_factory=dict)
