"""Requests about queues, hosts and the server itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from rvce.core.model.queues import HostInfo, QueueConfig, QueueInfo
from rvce.core.model.verbs import QueueVerb, ServerVerb


@dataclass(frozen=True)
class ListQueues:
    CODE: ClassVar[int] = 0x0500
    backend: str | None = None


@dataclass(frozen=True)
class ChangeQueues:
    """Apply a `config`, or switch the `queue` that is named."""

    CODE: ClassVar[int] = 0x0501
    verb: QueueVerb
    queue: str = ""
    config: QueueConfig | None = None
    backend: str | None = None
    actor: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Queues:
    CODE: ClassVar[int] = 0x0502
    queues: tuple[QueueInfo, ...] = ()


@dataclass(frozen=True)
class ListHosts:
    CODE: ClassVar[int] = 0x0503
    backend: str | None = None


@dataclass(frozen=True)
class Hosts:
    CODE: ClassVar[int] = 0x0504
    hosts: tuple[HostInfo, ...] = ()


@dataclass(frozen=True)
class ControlServer:
    CODE: ClassVar[int] = 0x0505
    verb: ServerVerb
    shared: bool = False
    backend: str | None = None


@dataclass(frozen=True)
class ServerStatus:
    CODE: ClassVar[int] = 0x0506
    host: str
    home: str
    state: str  # "running", "idle" (it starts on demand), "stopped", or "away" (a shared one)
    pid: int | None = None  # the scheduler's
    launcher_pid: int | None = None
    shared_by: str | None = None
    role: str | None = None
    running: int = 0
    waiting: int = 0


@dataclass(frozen=True)
class Clean:
    CODE: ClassVar[int] = 0x0507
    older_than: float
    dir: str = ""  # this project's workspace, which may have had no job yet
    dry_run: bool = False


@dataclass(frozen=True)
class Removed:
    kind: str  # "agent", "cache" or "job"
    name: str
    size: int


@dataclass(frozen=True)
class Cleaned:
    CODE: ClassVar[int] = 0x0508
    items: tuple[Removed, ...] = ()
