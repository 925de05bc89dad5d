"""The agent's own code: the parts of it that travel on first use, and how to run a module of it.

An installed agent lists in `parts/index` what was left out, and marks each part in that folder
once all its files are in place. Run from a checkout there is no index, and nothing is missing.
"""

from __future__ import annotations

import sys
from pathlib import Path

import rvce
from rvce.core.errors import PartMissingError

ROOT = Path(__file__).parents[2]
MARKS = ROOT / "parts"


def require(name: str) -> None:
    """Have the module `name` fetched now, for a detached process that could not fetch it."""
    part = _part_of(name)
    if part and not (MARKS / part).exists():
        raise PartMissingError(part)


def missing_part(error: ImportError) -> PartMissingError | None:
    name = error.name or ""
    if str(error).startswith("cannot import name"):  # from PACKAGE import MODULE
        name += "." + str(error).split("'")[1]
    part = _part_of(name)
    return PartMissingError(part) if part else None


def python_command(module: str) -> list[str]:
    """Runs the `main()` of one of this agent's modules. Arguments may be appended."""
    roots = sorted({str(ROOT), str(Path(rvce.__file__).parent.parent)})
    code = f"import sys;sys.path+={roots!a};from {module} import main;sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


def index() -> list[str]:
    try:
        return (MARKS / "index").read_text().split()
    except FileNotFoundError:
        return []


def _part_of(module: str) -> str | None:
    holders = [part for part in index() if f"{module}.".startswith(f"{part}.")]
    return max(holders, key=len, default=None)
