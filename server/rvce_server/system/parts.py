"""The agent's own code: which of its parts are installed, and how to run one of its modules.

An installed agent marks each part in the folder `parts` once all its files are in place. A checkout
has no such folder, and lacks nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import rvce
from rvce.core.errors import PartMissingError
from rvce.core.messages.parts import parts_with

ROOT = Path(__file__).parents[2]
MARKS = ROOT / "parts"


class NotInstalledError(ImportError):
    """An import needs `part`. It is no RvceError, which callers would take for a refusal."""

    def __init__(self, part: str) -> None:
        self.part = part


class Finder:
    """For `sys.meta_path`: says which part an import lacks, even if a site has purged its files."""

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


def python_command(module: str) -> list[str]:
    """Runs the `main()` of one of this agent's modules. Arguments may be appended."""
    roots = sorted({str(ROOT), str(Path(rvce.__file__).parent.parent)})
    code = f"import sys;sys.path+={roots!a};from {module} import main;sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


def _any_installed(parts: list[str]) -> bool:
    return any((MARKS / part).exists() for part in parts) or not MARKS.exists()
