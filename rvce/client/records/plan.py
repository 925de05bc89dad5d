"""What a run is to do, as its journal and its job's record store it."""

from __future__ import annotations

from dataclasses import field

from rvce.core.messages.run import Chain, Rerun
from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.model.verbs import Aside, FetchKind
from rvce.core.storage.records import Frozen, Record


class Choices(Frozen):
    """The options of a fetch."""

    follow: bool = False
    max_size: int | None = None  # 0 lifts the entries' own limits
    exclude: tuple[str, ...] = ()
    beside_results: bool = False  # named paths go where the job's results do


class RunPlan(Record, kind="intent"):
    """All that is needed to carry a run on, even if the description has changed since."""

    remote: RemoteSettings
    spec: JobSpec
    text: str = ""
    mkdir: tuple[str, ...] = ()
    send: tuple[PathRule, ...] = ()
    ignore: tuple[str, ...] = ()
    results: tuple[PathRule, ...] = ()  # the description's `[fetch]`, which a walk leaves out
    overrides: dict[str, str] = field(default_factory=dict)  # `--set`, for a rerun
    command: str = ""  # the words after `--`, as shell text
    token: str = ""  # set if a job is to be submitted
    job: str = ""  # the job to run again, or to fetch from
    rerun: Rerun | None = None
    fetch: FetchKind = FetchKind.NOTHING
    force: bool = False
    replace: bool = False
    replaces: tuple[str, ...] = ()
    actor: str = ""
    identity: str = ""  # a token of `job`
    after: dict[str, str] = field(default_factory=dict)  # the tokens of the jobs before it
    table: tuple[str, bytes] | None = None  # a sweep's `from` file, for `checkout`
    later: bool = False
    aside: Aside = Aside.IF_REFUSED
    name: str = ""  # `--name`, for a rerun
    script_file: str = ""
    elsewhere: bool = False  # the host is not the description's
    adopted: bool = False  # another folder submitted the job
    apart: bool = False  # the far end chose the `[fetch]` entries, so all stays in `results/`
    choices: Choices = field(default_factory=Choices)
    chosen: bool = False  # the `[fetch]` entries were changed on purpose since the job was made
    chain: Chain | None = None
    other_results: tuple[PathRule, ...] = ()  # what the description's other jobs fetch
    other_tables: tuple[tuple[str, bytes], ...] = ()

    @property
    def rest(self) -> dict[str, JobSpec]:
        """The jobs that are submitted together with its own, and after it, by token."""
        specs = self.chain.rest if self.chain else ()
        return {f"{self.token}-{number}": spec for number, spec in enumerate(specs, 1)}

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The ids that its job, or any of its chain, is to come after."""
        specs = (self.spec, *self.rest.values())
        return tuple(dict.fromkeys(id for spec in specs for id in spec.dependencies))

    @property
    def frozen(self) -> bool:
        """Whether it keeps the files of the moment when it was made, however late it is sent."""
        return bool(self.token) and (self.spec.snapshot or self.later or self.same)

    @property
    def same(self) -> bool:
        return bool(self.rerun and self.rerun.same)

    @property
    def is_live(self) -> bool:
        """Whether results come while the job runs: those that ask to, and each task's."""
        spec = self.spec
        wanted = any(rule.live for rule in spec.fetch) or bool(spec.tasks and spec.snapshot)
        return bool(self.fetch) and (self.choices.follow or (bool(self.token) and wanted))

    @property
    def job_token(self) -> str:
        """What tells its job from any other of the same number."""
        return self.identity or self.token

    @property
    def title(self) -> str:
        """What a message calls it while it has no job."""
        if not self.token:
            return f"a {'fetch from' if self.fetch else 'sync to'} {self.remote.host}"
        *_, target = self.spec, *self.rest.values()
        what = f"a rerun of job {self.job}" if self.job else f"a run of {target.name}"
        return f"{what} on {self.remote.host}"

    @property
    def label(self) -> str:
        """What goes before its job's id in a message."""
        return f"{self.remote.host}:" if self.elsewhere else ""
