"""The agent's own code: the parts of it that travel on first use, and how to run a module of it.

An installed agent lists in `parts/index` what was left out, and marks each part in that folder
once all its files are in place. Run from a checkout there is no index, and nothing is missing.
"""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path

import rvce
from rvce.core import durable
from rvce.core.errors import PartMissingError, ProtocolError
from rvce.core.messages.parts import InstallPart
from rvce.core.wire.channel import Done
from rvce_server.context import Context, Handlers

_ROOT = Path(__file__).parent.parent
_MARKS = _ROOT / "parts"


def require(name: str) -> None:
    """Have the module `name` fetched now, for a detached process that could not fetch it."""
    part = _part_of(name)
    if part and not (_MARKS / part).exists():
        raise PartMissingError(part)


def missing_part(error: ImportError) -> PartMissingError | None:
    name = error.name or ""
    if str(error).startswith("cannot import name"):  # from PACKAGE import MODULE
        name += "." + str(error).split("'")[1]
    part = _part_of(name)
    return PartMissingError(part) if part else None


def python_command(module: str) -> list[str]:
    """Runs the `main()` of one of this agent's modules. Arguments may be appended."""
    roots = sorted({str(_ROOT), str(Path(rvce.__file__).parent.parent)})
    code = f"import sys;sys.path+={roots!a};from {module} import main;sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


def _index() -> list[str]:
    try:
        return (_MARKS / "index").read_text().split()
    except FileNotFoundError:
        return []


def _part_of(module: str) -> str | None:
    holders = [part for part in _index() if f"{module}.".startswith(f"{part}.")]
    return max(holders, key=len, default=None)


def _install(request: InstallPart, context: Context) -> Done:
    fields = request.blob.split(b"\0")
    names = [os.fsdecode(name) for name in fields[::2]]
    inside = all(name.startswith(("rvce/", "rvce_server/")) and ".." not in name for name in names)
    if request.name not in _index() or len(fields) % 2 or not inside:
        raise ProtocolError("the other end sent something that is no part of this agent")
    for name, content in zip(names, fields[1::2]):
        durable.private_folder((_ROOT / name).parent)
        durable.write_file(_ROOT / name, content)
    durable.write_file(_MARKS / request.name, b"")
    importlib.invalidate_caches()
    return Done()


HANDLERS: Handlers = {InstallPart: _install}
