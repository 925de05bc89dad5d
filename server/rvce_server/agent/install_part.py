"""Installs a part of the agent, which the near end sends on its first use."""

from __future__ import annotations

import importlib
import os

from rvce.core.errors import ProtocolError
from rvce.core.messages.parts import PARTS, InstallPart
from rvce.core.storage import durable
from rvce.core.wire.channel import Done
from rvce_server.agent.context import Context, Handlers
from rvce_server.system import parts


def _install(request: InstallPart, context: Context) -> Done:
    fields = request.blob.split(b"\0")
    names = [os.fsdecode(name) for name in fields[::2]]
    inside = all(name.startswith(("rvce/", "rvce_server/")) and ".." not in name for name in names)
    if request.name not in PARTS or len(fields) % 2 or not inside:
        raise ProtocolError("the other end sent something that is no part of this agent")
    for name, content in zip(names, fields[1::2]):
        durable.private_folder((parts.ROOT / name).parent)
        durable.write_file(parts.ROOT / name, content)
    durable.write_file(parts.MARKS / request.name, b"")
    importlib.invalidate_caches()
    return Done()


HANDLERS: Handlers = {InstallPart: _install}
