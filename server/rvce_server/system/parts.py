"""The agent as it is installed: its home, its parts, and how to run one of its modules.

An installed agent marks each part in the folder `parts` once all its files are in place. A checkout
has no such folder, and lacks nothing.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from rvce import core
from rvce.core.errors import PartMissingError, ProtocolError
from rvce.core.messages.parts import PARTS, InstallPart, parts_with
from rvce.core.storage import durable

ROOT = Path(__file__).parents[2]
MARKS = ROOT / "parts"


def rvce_home() -> Path:
    """Where agents and job folders live."""
    return Path(os.environ.get("RVCE_HOME") or "~/.rvce").expanduser().absolute()


class NotInstalledError(ImportError):
    """An import needs `part`. It is no RvceError, which callers would take for a refusal."""

    def __init__(self, part: str) -> None:
        self.part = part


class Finder:
    """An import hook that says which part is missing, even if a site has purged its files."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None, /) -> ModuleSpec | None:
        if not (holders := parts_with(name)):
            return None
        if _any_installed(holders) and (spec := PathFinder.find_spec(name, path)):
            return spec
        raise NotInstalledError(holders[0])


def require(name: str) -> None:
    """Have the module `name` fetched now, for a detached process that could not fetch it."""
    if (holders := parts_with(name)) and not _any_installed(holders):
        raise PartMissingError(holders[0])


def install(request: InstallPart) -> None:
    """Install a part, which the near end sends on its first use."""
    fields = request.blob.split(b"\0")
    names = [os.fsdecode(name) for name in fields[::2]]
    inside = all(name.startswith(("rvce/", "rvce_server/")) and ".." not in name for name in names)
    if request.name not in PARTS or len(fields) % 2 or not inside:
        raise ProtocolError("the other end sent something that is no part of this agent")
    for name, content in zip(names, fields[1::2]):
        durable.private_folder((ROOT / name).parent)
        durable.write_file(ROOT / name, content)
    if not request.more:
        durable.write_file(MARKS / request.name, b"")
    importlib.invalidate_caches()


def python_command(module: str) -> list[str]:
    """Runs the `main()` of one of this agent's modules. Arguments may be appended."""
    roots = sorted({str(ROOT), str(Path(core.__file__).parents[2])})
    code = f"import sys;sys.path+={roots!a};from {module} import main;sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


def _any_installed(parts: list[str]) -> bool:
    return any((MARKS / part).exists() for part in parts) or not MARKS.exists()
