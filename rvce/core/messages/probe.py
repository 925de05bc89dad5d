"""Area 0x07: what the far end is, and how fast the link to it is. Nothing here changes anything."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from rvce.core.errors import ProtocolError
from rvce.core.wire import frames

if TYPE_CHECKING:
    from rvce.core.wire.channel import Channel


@dataclass(frozen=True)
class Probe:
    CODE: ClassVar[int] = 0x0700
    dir: str
    programs: tuple[str, ...]  # to look for


@dataclass(frozen=True)
class Nodes:
    """A cluster's nodes. Each size is that of the largest node."""

    count: int
    all_cpus: int
    cpus: int
    memory: int
    gpus: int


@dataclass(frozen=True)
class Machine:
    """The host that rvce logs in to, as a login shell finds it, before any `[setup]`."""

    CODE: ClassVar[int] = 0x0701
    name: str
    os: str
    release: str
    architecture: str
    cpus: int
    memory: int
    gpus: int
    free_disk: int
    python: str
    compilers: dict[str, str] = field(default_factory=dict)  # "CC": the program and its version
    programs: dict[str, bool] = field(default_factory=dict)  # whether each was found
    mpi: str | None = None
    scheduler: str | None = None
    nodes: Nodes | None = None


@dataclass(frozen=True)
class Echo:
    """Followed by `sent` bytes of data, and answered by `wanted` bytes of data and `Done`."""

    CODE: ClassVar[int] = 0x0702
    sent: int = 0
    wanted: int = 0


def discard(channel: Channel, size: int) -> None:
    while size > 0:
        frame = channel.receive_frame()
        if frame.command != frames.DATA or not frame.payload:
            raise ProtocolError("the other end sent less data than it said")
        size -= len(frame.payload)
