"""Area 0x02: the parts of the agent, each of which travels on its first use."""

from __future__ import annotations

from rvce.core.storage.records import Message

_OF_COMMANDS = ("changes", "control", "metrics", "probe", "queues", "reports", "traces")
_DELTAS = ("rvce.core.sync.chunks", "rvce.core.sync.send.delta", "rvce.core.wire.find_edits")
_TRANSFORMS = (*_DELTAS, "rvce.core.sync.transforms")
_LEFT = "rvce_server.store.left_files"
_CHECKPOINTS = "rvce_server.runner.checkpoints"
_CHOOSING = (
    "rvce.core.messages.results",
    "rvce_server.agent.preview",
    "rvce_server.workspace.choosing",
    _LEFT,
)

#: The packages and modules in each part. All other code is the base, which every far end gets, and
#: which may import a part only inside a function. A missing part costs a new agent and a repeated
#: request, so parts are few. A part that needs code of another lists it too, and comes after it.
PARTS = {
    "commands": (
        "rvce_server.agent.handlers",
        "rvce_server.jobs.manage",
        "rvce_server.workspace.reruns",
        "rvce_server.workspace.upgrade",
        _LEFT,
        "rvce.core.storage.usage",
        *(f"rvce.core.messages.{area}" for area in _OF_COMMANDS),
        *(f"rvce.core.model.{name}" for name in ("documents", "filter", "inventory", "trace")),
        "rvce.core.model.spelling",
        "rvce_server.backends.builtin.admin",
        "rvce_server.backends.builtin.rehearsal",
        "rvce_server.backends.builtin.sharing",
        "rvce_server.runner.notify",  # `cancel` may end a job that another version submitted
        "rvce_server.system.matcher",
        "rvce_server.system.mpi",
    ),
    "deltas": _DELTAS,
    "transforms": _TRANSFORMS,
    "bonding": ("rvce.core.wire.bond", "rvce_server.agent.bonding"),
    "choosing": _CHOOSING,
    "live": (*_TRANSFORMS, *_CHOOSING, "rvce.core.sync.live", "rvce_server.workspace.live"),
    "shapes": ("rvce_server.backends.builtin.shapes",),
    "browsing": ("rvce.core.messages.browsing", "rvce_server.agent.browsing"),
    "ports": (
        "rvce.core.messages.ports",
        "rvce.core.tunnel",
        "rvce.core.wire.silence",
        "rvce_server.ports",
    ),
    "snapshots": ("rvce_server.runner.snapshots",),
    "chains": (*_CHOOSING, "rvce_server.runner.chains", "rvce_server.workspace.chains"),
    "conflicts": ("rvce_server.workspace.conflicts",),
    "python": (
        "rvce.core.messages.python",
        "rvce.core.python",
        "rvce_server.agent.environments",
        "rvce_server.runner.environments",
    ),
    "tracing": (
        "rvce_server.runner.tracing",
        "rvce.core.model.trace",
        "rvce.core.storage.segments",
    ),
    "reporting": (
        "rvce.core.messages.metrics",
        "rvce_server.runner.metrics",
        "rvce_server.runner.notify",
        "rvce_server.system.matcher",
    ),
    "parallel": ("rvce_server.runner.parallel", "rvce_server.system.mpi"),
    "checkpoints": (_CHECKPOINTS,),
    "cluster": (
        _CHECKPOINTS,
        "rvce_server.backends.cluster",
        "rvce.core.messages.probe",
        "rvce.core.model.directives",
        "rvce.core.model.inventory",
        "rvce.core.model.spelling",
        "rvce_server.runner.notify",
    ),
    # No agent asks for these.
    "near": ("rvce.core.model.remote", "rvce.core.storage.windows", "rvce.core.wire.zstd_package"),
}
BASE = "base"


def parts_with(module: str) -> list[str]:
    """The parts that hold this module or package. None do if it is in the base."""
    return [
        part
        for part, packages in PARTS.items()
        if any(f"{module}.".startswith(f"{package}.") for package in packages)
    ]


class InstallPart(Message, code=0x0200):
    """Asks the agent to install a part. `blob` is name, content, name, content..., parted by NULs.

    Answered by `Done`, unless `quiet`. A part comes in pieces, so that a cut does not lose it
    all. Its last file is its mark, `parts/NAME`, which lists the others.
    """

    name: str
    blob: bytes = b""
    quiet: bool = False
