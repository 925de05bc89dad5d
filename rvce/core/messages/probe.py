"""Area 0x07: what the far end is, and how fast the link to it is. Nothing here changes anything."""

from __future__ import annotations

from dataclasses import field

from rvce.core.storage.records import Frozen, Message


class Probe(Message, code=0x0700):
    dir: str
    programs: tuple[str, ...]  # to look for
    backend: str = ""  # which scheduler to describe, if the host has several


class Nodes(Frozen):
    """A cluster's nodes. Each size is that of the largest node."""

    count: int
    all_cpus: int
    cpus: int
    memory: int
    gpus: int


class Machine(Message, code=0x0701):
    """The host that rvce logs in to, as a login shell finds it, before any `[setup]`."""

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


class Echo(Message, code=0x0702):
    """Followed by `sent` bytes of data, and answered by `wanted` bytes of data and `Done`."""

    sent: int = 0
    wanted: int = 0
