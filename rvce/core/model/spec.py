"""What a job is asked to do. The near end builds it; the job folder stores it.

Sizes are bytes and durations seconds. None means that the description left the key unset.
Each `job_key` is a key of `[job]`. Fields are stored: add to them, and never rename one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import field, replace

from rvce.core.model.job_keys import JobKey, declared_in, job_key
from rvce.core.storage.records import Frozen

#: The keys of `[remote]` that a job carries to the far end, by the names of its fields.
OF_THE_HOST = ("poll", "node_python")


class PathRule(Frozen):
    """One entry of `[send]` or `[fetch]`: a file, a folder or a glob, with `/` between names."""

    source: str
    target: str | None = None  # `FROM -> TO`; for a glob, the folder that its matches go to
    compress: bool = True
    optional: bool = False
    exclude: bool = False  # `!PATTERN`, in `[fetch]`
    literal: bool = False  # it was quoted, so `*?[` are plain characters
    gitignore: bool = False  # in `[send]`: also leave out what git would ignore
    live: bool = False  # in `[fetch]`: bring it while the job runs
    max_size: int | None = None  # in `[fetch]`: larger files are left


class _PerRank:
    """A request for `cpus` on each of `ranks`, where either may be unset."""

    cpus: int | None
    ranks: int | None

    @property
    def total_cpus(self) -> int:
        return (self.cpus or 1) * (self.ranks or 1)

    @property
    def asked_cpus(self) -> int | None:
        """The total, unless both are unset."""
        return self.total_cpus if self.cpus or self.ranks else None


class Resources(_PerRank, Frozen):
    """What a job holds while it runs. `cpus` is for each rank; `memory` and `gpus` each node."""

    cpus: int | None = job_key("count", alloc=True)
    ranks: int | None = job_key("count", alloc=True)
    nodes: int | None = job_key("count", alloc=True, site=True)
    memory: int | None = job_key("size", alloc=True)
    disk: int | None = job_key("size", alloc=True, site=True)
    gpus: int | None = job_key("gpus", second="gpu_type", alloc=True)
    gpu_type: str | None = None
    licenses: dict[str, int] = job_key("licenses", {}, alloc=True, site=True)
    needs: tuple[str, ...] = job_key("words", (), alloc=True, site=True)
    time: float | None = job_key("time limit", alloc=True)


class StepSpec(_PerRank, Frozen):
    """A `[step NAME]` section."""

    name: str
    script: str
    cpus: int | None = None
    ranks: int | None = None
    memory: int | None = None
    time: float | None = None
    after: tuple[str, ...] = ()  # every step it waits for, file order included; `[run]` is "run"
    gpus: int | None = None  # of its own, on each node that it uses


class Tasks(Frozen):
    """An array or a sweep, unexpanded so that its size on the link does not follow its count.

    A sweep's tasks count from 1 through each row crossed with every combination of the axes, the
    last axis changing fastest.
    """

    ranges: tuple[tuple[int, int, int], ...] = ()  # an array's first, last and stride
    axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    throttle: int | None = None
    # What `[job]` keys take from the sweep: by the names that they use, parted by spaces, and then
    # by those names' values, parted by NULs. A later entry wins over an earlier one.
    resources: dict[str, dict[str, Resources]] = field(default_factory=dict)

    def count(self) -> int:
        """The number of tasks, or more than that if ranges overlap."""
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


class Retry(Frozen):
    """When a failed attempt is run again. `on` has lost, timeout, memory, failed or exit codes."""

    count: int = job_key("count or zero", 0, name="retries")
    delay: float = job_key("duration", 0, name="retry-delay")
    on: tuple[str, ...] = job_key("failures", ("lost",), name="retry-on")


class Metric(Frozen):
    """An entry of `[metrics]`: a pattern to find in the output, or in `file`."""

    name: str
    regex: str
    file: str | None = None


class TraceSpec(Frozen):
    """The `[trace]` section."""

    kinds: tuple[str, ...] = ()  # processes, mpi, pvm
    interval: float = 1.0
    max_size: int = 64 << 20


class ConsoleSpec(Frozen):
    """The job's one step gets the input of `rvce run`: through a pipe, or else a terminal."""

    tty: tuple[int, int] | None = None  # rows and columns
    env: dict[str, str] = field(default_factory=dict)
    typed: bool = False  # it comes from a keyboard, so a later command can carry it on


class JobSpec(Frozen):
    """All that the far end needs to build and run one job."""

    name: str = job_key("label", "")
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
    subfolder: str = ""  # where a command or a batch script was submitted from, and so runs
    alloc: bool = False  # no steps: hold the resources until cancelled or out of time
    rehearsal: bool = False  # `run --local`: scale the request down to this machine

    project: str | None = job_key("label", alloc=True)
    account: str | None = job_key("label", alloc=True)
    tags: tuple[str, ...] = job_key("labels", ())
    queue: str | None = job_key("label", alloc=True, site=True)
    priority: int | None = job_key("priority", alloc=True)
    hold: bool = job_key("boolean", False, site=True)
    start_at: float | None = job_key("start", name="start", second="start_in", site=True)
    start_in: float | None = None  # `+2h`, on the server's clock; `start_at` is since the epoch
    resources: Resources = field(default_factory=Resources)
    checkpoint_signal: str | None = job_key("signal", name="checkpoint", second="checkpoint_before")
    checkpoint_before: float = 0
    after: tuple[str, ...] = job_key("jobs", (), site=True)
    after_any: tuple[str, ...] = job_key("jobs", (), site=True)
    after_fail: tuple[str, ...] = job_key("jobs", (), site=True)
    tasks: Tasks | None = job_key("array", name="array")
    retry: Retry = field(default_factory=Retry)
    restarts: int | None = job_key("count or zero")
    snapshot: bool = job_key("snapshot", False, second="linked")
    linked: bool = False  # the snapshot's inputs are read-only hard links
    share: tuple[str, ...] = job_key("paths", (".venv",))
    parallel: str | None = job_key("parallel library", alloc=True)
    notify: str | None = job_key("shell")
    extra: tuple[str, ...] = job_key("arguments", (), alloc=True)
    ports: tuple[tuple[int, int], ...] = job_key("ports", ())  # here, and on the job's node
    poll: float | None = None  # the least time between two questions to Slurm or PBS
    node_python: str | None = None  # for a cluster's compute nodes

    metrics: tuple[Metric, ...] = ()
    trace: TraceSpec = field(default_factory=TraceSpec)
    fetch: tuple[PathRule, ...] = ()
    console: ConsoleSpec | None = None
    python: str = ""  # the digest of its `[python]`,
    recipe: str = ""  # and that as JSON, which crosses the link only when it is asked for
    section: str = ""  # the NAME of its `[run NAME]`
    waits: dict[str, str] = field(default_factory=dict)  # named jobs: each one's `after` field
    given: dict[str, str] = field(default_factory=dict)  # `--job`, as typed
    # Where each script's lines are in the description, as ranges: `setup`, `build` and `step-N`.
    lines: dict[str, str] = field(default_factory=dict, compare=False)

    def with_keys_of(self, other: JobSpec, chosen: Callable[[JobKey], bool]) -> JobSpec:
        """A copy whose `chosen` keys have the values that they have in `other`."""
        spec = self
        for key in filter(chosen, JOB_KEYS.values()):
            spec = key.put(spec, key.get(other))
        return spec

    def shape(self, index: int | None) -> tuple[str, ...]:
        """A task's key in each table of `Tasks.resources`. Tasks of one shape ask for the same."""
        if not (index and self.tasks and self.tasks.resources):
            return ()
        params = self.tasks.params(index)
        return tuple("\0".join(params[n] for n in names.split()) for names in self.tasks.resources)

    def of_task(self, index: int | None) -> JobSpec:
        """The spec with a task's own resources. What is set for the whole job wins over those."""
        if not (self.tasks and (shape := self.shape(index))):
            return self
        each = [*map(dict.get, self.tasks.resources.values(), shape), self.resources]
        asked = {k: v for one in each for k, v in vars(one).items() if v is not None}
        return replace(self, resources=Resources(**asked))

    def shapes(self) -> dict[int | None, JobSpec]:
        """The spec of the first task of each shape. If all ask for the same, one, under None."""
        firsts: dict[object, int] = {}
        for index in self.tasks.indexes() if self.tasks and self.tasks.resources else ():
            firsts.setdefault(self.shape(index), index)
        return {index: self.of_task(index) for index in firsts.values()} or {None: self}

    @property
    def checkpoints(self) -> bool:
        """Whether it has a `checkpoint` signal or `restarts`."""
        return bool(self.checkpoint_signal) or self.restarts is not None

    @property
    def builds(self) -> bool:
        """Whether it has a `[build]`, or an environment to make."""
        return bool(self.build.strip() or self.python)

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The jobs and tasks that it comes after, however they are to end."""
        return (*self.after, *self.after_any, *self.after_fail)


JOB_KEYS = {key.name: key for key in declared_in(JobSpec)}


class Alteration(Frozen):
    """The `[job]` keys that `rvce job alter` can change. None leaves one as it is."""

    name: str | None = None
    project: str | None = None
    account: str | None = None
    tags: tuple[str, ...] | None = None
    queue: str | None = None
    priority: int | None = None
    cpus: int | None = None
    memory: int | None = None
    time: float | None = None
    snapshot: tuple[bool, bool] | None = None  # and whether it is linked

    def applied_to(self, spec: JobSpec) -> JobSpec:
        for name, value in vars(self).items():
            spec = spec if value is None else JOB_KEYS[name].put(spec, value)
        return spec


class Command(_PerRank, Frozen):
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
