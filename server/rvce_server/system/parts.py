"""The agent as it is installed: its home, its parts, and how to run one of its modules.

An installed agent has a mark in the folder `parts` for its base and each part, which lists their
files. Sites purge old files, so one counts only while all of those exist. A checkout has no such
folder, and lacks nothing.
"""

from __future__ import annotations

import functools
import importlib
import os
import shlex
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_loader
from pathlib import Path

from rvce import core
from rvce.core.errors import PartMissingError, ProtocolError
from rvce.core.messages.parts import BASE, PARTS, InstallPart, parts_with
from rvce.core.storage import durable

ROOT = Path(__file__).parents[2]
MARKS = ROOT / "parts"
PYTHON = "_RVCE_PYTHON"  # in a cluster's job, a variable that names the node's own
_IS_CHECKOUT = ROOT.parent.name != "agent"

_unwritten: dict[str, bytes] = {}  # files for which the disk had no room, by path


def rvce_home() -> Path:
    """Where agents and job folders live."""
    return Path(os.environ.get("RVCE_HOME") or "~/.rvce").expanduser().absolute()


class NotInstalledError(ImportError):
    """An import needs `part`. It is no RvceError, which callers would take for a refusal."""

    def __init__(self, part: str) -> None:
        self.part = part


class Finder(SourceFileLoader):
    """An import hook that says which part is missing, or on a full disk loads it from memory."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        if not (holders := parts_with(name)):
            return None
        if not any(f"{MARKS}/{part}" in _unwritten or is_whole(part) for part in holders):
            raise NotInstalledError(holders[0])
        stem = f"{ROOT}/{name.replace('.', '/')}"
        for file in {f"{stem}.py", f"{stem}/__init__.py"} & _unwritten.keys():
            return spec_from_loader(name, cls(name, file))
        return PathFinder.find_spec(name, path)

    def get_data(self, path: str) -> bytes:
        return _unwritten[path]

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError  # so that no byte code is looked for


def is_whole(part: str = BASE) -> bool:
    try:
        paths = [name.rpartition("/") for name in (MARKS / part).read_text().split()]
        listed = functools.cache(lambda folder: os.listdir(ROOT / folder))
        return bool(paths) and all(name in listed(folder) for folder, _, name in paths)
    except OSError:
        return _IS_CHECKOUT


def require(name: str) -> None:
    """Have the module `name` fetched now, for a detached process that could not fetch it."""
    if (holders := parts_with(name)) and not any(map(is_whole, holders)):
        raise PartMissingError(holders[0])


def install(request: InstallPart) -> None:
    """Install a piece of a part, which the near end sends on its first use."""
    fields = request.blob.split(b"\0")
    names = [os.fsdecode(name) for name in fields[::2]]
    tops = ("rvce/", "rvce_server/", "parts/")
    inside = all(name.startswith(tops) and ".." not in name for name in names)
    if request.name not in PARTS or len(fields) % 2 or not inside:
        raise ProtocolError("the other end sent something that is no part of this agent")
    for name, content in zip(names, fields[1::2]):
        _unwritten[f"{ROOT}/{name}"] = content
        with durable.if_there_is_room():
            durable.private_folder((ROOT / name).parent)
            durable.write_file(ROOT / name, content)
            if len(_unwritten) == 1 or not name.startswith("parts/"):  # else it vouches for them
                del _unwritten[f"{ROOT}/{name}"]
    importlib.invalidate_caches()


def has_room(folder: Path) -> bool:
    """Whether its disk can take a few small files. A quota does not show here."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize > 1 << 16 and (disk.f_favail > 4 or not disk.f_files)


def python_command(module: str) -> list[str]:
    """Runs the `main()` of one of this agent's modules. Arguments may be appended."""
    roots = sorted({str(ROOT), str(Path(core.__file__).parents[2])})
    code = f"import sys;sys.path+={roots!a};from {module} import main;sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


def shell_command(module: str) -> str:
    """`python_command` as shell text, for a node that may have another Python than this host."""
    python, *words = map(shlex.quote, python_command(module))
    return f'"${{{PYTHON}:-$(echo {python})}}" {" ".join(words)}'
