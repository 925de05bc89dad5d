"""A job's own virtual environment. It takes milliseconds to make, and its `pip install` lands here.

It has the scripts of the shared environment, and what was installed from the job's projects. A
`.pth` file adds their code, from wherever the task runs, and then the shared packages.
"""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

from rvce.core.storage import durable
from rvce_server.runner.environments.interpreter import site_packages

_LARGEST_SCRIPT = 1 << 20

# It runs at each start of the job's Python. An editable install names the folder that it was made
# in, and that is changed to the task's own.
_START = """\
import os, site, sys
def _start(workspace, built, folder, modules, lines, shared):
    own = os.environ.get("RVCE_WORKSPACE", "")
    own = os.path.realpath(own if own.startswith(workspace) else folder)
    moved = lambda text: text.replace(built, own)
    for name, text in modules.items():
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = os.path.join(os.path.dirname(__file__), name + ".py")
        exec(moved(text), vars(module))
    for line in map(moved, lines):
        if line.startswith(("import ", "import\\t")):
            exec(line, {})
        elif line and line[0] != "#":
            sys.path.append(os.path.normpath(os.path.join(os.path.dirname(__file__), line)))
    for path in shared:
        site.addsitedir(path)
"""
_PIP = '#!/bin/sh\nexec %s -m pip "$@"\n'


class Overlay:
    """One that is being made, at `folder`. Until `finish` it does not count as being there."""

    def __init__(self, folder: Path, shared: Path, made_at: str) -> None:
        self._folder, self._shared = folder, shared
        self._modules: dict[str, str] = {}
        self._lines: list[str] = []
        _clear(folder)
        self._site = folder / site_packages(shared).relative_to(shared)
        self._site.mkdir(parents=True)
        shutil.copyfile(shared / "pyvenv.cfg", folder / "pyvenv.cfg")
        if (shared / "lib64").is_symlink():
            (folder / "lib64").symlink_to("lib")
        _copy_scripts(shared, folder, made_at)
        for name in set(os.listdir(shared)) - {*os.listdir(folder), "made"}:
            _link(shared / name, folder / name, levels=2)

    def add_installed(self, venv: Path) -> None:
        """Take in the editable installs of a virtual environment."""
        _copy_scripts(venv, self._folder, str(venv))
        for path in sorted(site_packages(venv).iterdir()):
            if path.suffix == ".pth":
                self._lines += path.read_text("utf-8", "surrogateescape").splitlines()
            elif path.suffix == ".py" and path.name.startswith("_"):
                self._modules[path.stem] = path.read_text("utf-8", "surrogateescape")
            elif path.is_file():
                shutil.copy(path, self._site)
            elif path.name != "__pycache__":
                shutil.copytree(path, self._site / path.name)

    def add_application(self, folder: Path, stem: str, metadata: str) -> None:
        """Take in a project that has no build."""
        self._lines.append(str(folder / "src" if (folder / "src").is_dir() else folder))
        (info := self._site / f"{stem}.dist-info").mkdir()
        (info / "METADATA").write_text(metadata, "utf-8")

    def finish(self, workspace: str, runs_in: Path, pip: Path) -> None:
        shared = [str(site_packages(self._shared)), str(pip)]
        values = (workspace, os.getcwd(), str(runs_in), self._modules, self._lines, shared)
        text = f"{_START}_start(*{values!a})\n"
        (self._site / "_rvce_environment.py").write_text(text)
        (self._site / "_rvce_environment.pth").write_text("import _rvce_environment\n")
        for script in (self._folder / "bin" / name for name in ("pip", "pip3")):
            _write(script, os.fsencode(_PIP % shlex.quote(f"{self._folder}/bin/python")), 0o755)
        (self._folder / "shared").symlink_to(self._shared)


def copy(source: Path, target: Path) -> None:
    """Another job's overlay, with all that its build has installed."""
    _clear(target)
    apart = shutil.ignore_patterns("bin", "shared")
    shutil.copytree(
        source, target, True, lambda at, names: apart(at, names) if at == str(source) else ()
    )
    _copy_scripts(source, target, str(source))
    (target / "shared").symlink_to(os.readlink(source / "shared"))


def _clear(folder: Path) -> None:
    (folder / "shared").unlink(missing_ok=True)
    durable.remove_tree(folder)


def _copy_scripts(venv: Path, target: Path, made_at: str) -> None:
    """Each script is made to start the Python of `target`. A compiled program is linked."""
    (target / "bin").mkdir(exist_ok=True)
    for path in (venv / "bin").iterdir():
        place = target / "bin" / path.name
        if path.is_symlink() and os.path.lexists(place):
            continue
        place.unlink(missing_ok=True)
        if path.is_symlink():
            place.symlink_to(os.readlink(path))
        elif (
            path.is_file()
            and path.stat().st_size < _LARGEST_SCRIPT
            and b"\0" not in (text := path.read_bytes())
        ):
            text = text.replace(os.fsencode(made_at), os.fsencode(target))
            _write(place, text, path.stat().st_mode | 0o200)
        elif path.name != "__pycache__":
            place.symlink_to(path)


def _write(path: Path, text: bytes, mode: int) -> None:
    path.unlink(missing_ok=True)
    path.write_bytes(text)
    path.chmod(mode)


def _link(source: Path, target: Path, levels: int) -> None:
    """The top `levels` are real folders, so that a later install can add to them."""
    if not levels or not source.is_dir():
        return target.symlink_to(source)
    target.mkdir()
    for path in source.iterdir():
        _link(path, target / path.name, levels - 1)
    return None
