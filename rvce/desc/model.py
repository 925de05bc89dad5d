"""A description, checked and with its params applied."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rvce.core.remote import RemoteSettings
from rvce.core.spec import JobSpec, PathRule


@dataclass(frozen=True)
class Description:
    path: Path  # absolute; there need be no such file
    folder: Path
    text: str
    remote: RemoteSettings
    mkdir: tuple[str, ...]
    send: tuple[PathRule, ...]
    ignore: tuple[str, ...]
    job: JobSpec
    warnings: tuple[str, ...] = ()
