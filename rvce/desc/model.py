"""A description, checked and with its params applied."""

from __future__ import annotations

from dataclasses import field
from pathlib import Path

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
    _table: tuple[str, bytes] | None = field(default=None, repr=False, compare=False)
    _elsewhere: bool = field(default=False, repr=False, compare=False)  # `--host` chose another
