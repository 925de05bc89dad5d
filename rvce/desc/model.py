"""A description, checked and with its params applied."""

from __future__ import annotations

from dataclasses import field, replace
from pathlib import Path
from typing import Any

from rvce.core.model.remote import RemoteSettings
from rvce.core.model.spec import JobSpec, PathRule
from rvce.core.storage.records import Frozen


class Description(Frozen):
    """A checked description, which `rvce.load` or `rvce.describe` makes."""

    path: Path  # absolute; there need be no such file
    folder: Path
    text: str
    remote: RemoteSettings
    mkdir: tuple[str, ...]
    send: tuple[PathRule, ...]
    ignore: tuple[str, ...]
    job: JobSpec
    warnings: tuple[str, ...] = ()
    overrides: dict[str, str] = field(default_factory=dict)  # `--set`, which a rerun repeats
    _tables: tuple[tuple[str, bytes], ...] = field(default=(), repr=False, compare=False)
    _elsewhere: bool = field(default=False, repr=False, compare=False)  # `--host` chose another
    # Every job that it has, `job` among them, by name. The unnamed one's is "".
    _jobs: dict[str, JobSpec] = field(default_factory=dict, repr=False, compare=False)

    @property
    def _other_results(self) -> tuple[PathRule, ...]:
        """What its other jobs fetch, which is no more to be sent than this one's results."""
        rules = (rule for spec in self._jobs.values() for rule in spec.fetch if not rule.exclude)
        return tuple(dict.fromkeys(rule for rule in rules if rule not in self.job.fetch))

    def _with_fields(self, **fields: Any) -> Description:
        """A copy in which every job has these."""
        jobs = {name: replace(spec, **fields) for name, spec in self._jobs.items()}
        return replace(self, job=replace(self.job, **fields), _jobs=jobs)


class Choice(Frozen):
    """What a command line chooses of a description, apart from its params."""

    job: str = ""  # a named job
    host: str | None = None  # `--host`
    given: dict[str, str] = field(default_factory=dict)  # `--job`
    runs_on: str | None = None  # the host that `host=` is matched with, if not the remote's
