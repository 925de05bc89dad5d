"""Requests about queues, hosts and the server itself."""

from __future__ import annotations

from rvce.core.model.inventory import HostInfo, QueueInfo
from rvce.core.model.queues import QueueConfig
from rvce.core.model.verbs import QueueVerb, ServerVerb
from rvce.core.storage.records import Frozen, Message


class ListQueues(Message, code=0x0500):
    backend: str | None = None


class ChangeQueues(Message, code=0x0501):
    """Apply a `config`, or switch the `queue` that is named."""

    verb: QueueVerb
    queue: str = ""
    config: QueueConfig | None = None
    backend: str | None = None
    actor: str = ""
    reason: str = ""


class Queues(Message, code=0x0502):
    queues: tuple[QueueInfo, ...] = ()


class ListHosts(Message, code=0x0503):
    backend: str | None = None


class Hosts(Message, code=0x0504):
    hosts: tuple[HostInfo, ...] = ()


class ControlServer(Message, code=0x0505):
    verb: ServerVerb
    shared: bool = False
    backend: str | None = None


class ServerStatus(Message, code=0x0506):
    host: str
    home: str
    state: str  # "running", "idle" (it starts on demand), "stopped", or "away" (a shared one)
    pid: int | None = None  # the scheduler's
    launcher_pid: int | None = None
    shared_by: str | None = None
    role: str | None = None
    running: int = 0
    waiting: int = 0


class Clean(Message, code=0x0507):
    older_than: float
    dir: str = ""  # this project's workspace, which may have had no job yet
    dry_run: bool = False
    keep: tuple[str, ...] = ()  # jobs that a run at the near end has yet to deal with
    force: bool = False  # even snapshots with large output that was never fetched


class Removed(Frozen):
    kind: str  # such as "agent", "cache", "displaced", "environment", "half-made" or "job"
    name: str
    size: int
    near: bool = False


class StoreUse(Frozen):
    """A content store, before it is trimmed."""

    path: str
    size: int
    budget: int
    near: bool = False


class Cleaned(Message, code=0x0508):
    items: tuple[Removed, ...] = ()
    spared: tuple[Removed, ...] = ()  # jobs, each with the size of its output that was not fetched
    stores: tuple[StoreUse, ...] = ()
