"""The Python that a job is to use, and its pip. This runs in the shell that `[setup]` has left."""

from __future__ import annotations

import ast
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rvce.core.errors import RvceError, UsageError
from rvce.core.python.recipe import digest
from rvce.core.storage import durable
from rvce_server.runner.environments.places import Places, lock_of
from rvce_server.system import login

# These run in any Python. `-c` would let the job's own files stand in for the standard library.
_START = "import sys; sys.path[:] = filter(None, sys.path); import os\n"
_IDENTITY = """
try: libc = os.confstr("CS_GNU_LIBC_VERSION")
except (ValueError, OSError): libc = ""
real = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
print((sys.executable, tuple(sys.version_info[:3]), real, sys.version, os.uname()[4], libc))
"""
_PIPS = """
import glob, importlib.util, sysconfig
def folder(name):
    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None
bundled = folder("ensurepip") and folder("ensurepip") + "/_bundled"
places = filter(None, [bundled, bundled and sysconfig.get_config_var("WHEEL_PKG_DIR")])
print([folder("pip")] + [it for place in places for it in glob.glob(place + "/pip-*.whl")])
"""
# It came with pip 22.2, which also knows all that is asked of pip here.
_RUNNER = "pip/__pip-runner__.py"
_OLDEST = (3, 7)
# pip must see nothing but the environment that it fills, and put nothing elsewhere.
_UNSET = {"PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"}
_UNSET |= {"PYTHONDONTWRITEBYTECODE"}  # or each call would compile pip again
_SET = {"PIP_USER": "0", "PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_SET |= {"PYTHONWARNINGS": "ignore"}  # a back end's are for the project's authors
_SET |= {"PIP_PROGRESS_BAR": "off", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_PREFER_BINARY": "1"}


class Interpreter:
    """Found by the `python` key. Its `id` changes with its version and with the system under it."""

    def __init__(self, places: Places, setting: str) -> None:
        name = login.expand(setting, os.environ)
        found = shutil.which(name) if name else shutil.which("python3") or sys.executable
        if not found:
            raise UsageError(
                f"[python] python = {setting}: there is no such program on {os.uname()[1]}. "
                "Give its path, or load it in [setup]."
            )
        self.path: str = os.path.abspath(found)
        self.path, numbers, *facts = self.ask(_IDENTITY)
        self.version = ".".join(map(str, numbers))
        if numbers < _OLDEST:
            raise UsageError(
                f"[python] needs Python 3.7 or newer, and {self.path} is {self.version}. "
                "Name another with `python`, or load one in [setup]."
            )
        self.id = digest(*facts)
        self.pip_folder = places.pips / self.id

    def ask(self, code: str, *arguments: str) -> Any:
        """The value that this code prints last."""
        command = [self.path, "-c", _START + code, *arguments]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        try:
            return ast.literal_eval(done.stdout.decode().splitlines()[-1])
        except (ValueError, SyntaxError, IndexError):
            said = os.fsdecode(done.stderr).strip()
            raise UsageError(f"{self.path} does not work as a Python: {said}") from None

    def has_pip(self) -> bool:
        """If none is kept for it yet, its own is taken: the installed one, or `ensurepip`'s."""
        if (self.pip_folder / _RUNNER).exists():
            return True
        found = (Path(path) for path in self.ask(_PIPS) if path)
        return any(keep_pip(path, self.pip_folder) for path in found)

    def pip_command(self, python: str | Path, *arguments: str) -> list[str]:
        return [str(python), str(self.pip_folder / _RUNNER), *arguments]

    def pip(self, venv: Path, *arguments: str) -> None:
        """Run pip for a virtual environment. Its words go to the build's output."""
        if not self.has_pip():
            raise RvceError(f"{self.path} has no pip. Run the job again, and rvce will send one.")
        command = self.pip_command(venv / "bin" / "python", *arguments)
        _run(f"pip {arguments[0]}", command)

    def make_venv(self, folder: Path) -> None:
        _run("venv", [self.path, "-I", "-m", "venv", "--without-pip", str(folder)])


def keep_pip(source: Path, folder: Path) -> bool:
    """Copy a wheel of pip, or its installed package, to `folder`. False if it is too old."""
    draft = folder.with_name(f".{folder.name}.draft")
    with lock_of(folder):
        if (folder / _RUNNER).exists():
            return True
        for each in (draft, folder):
            durable.remove_tree(each)
        if source.is_dir():
            shutil.copytree(source, draft / "pip")
        else:
            shutil.unpack_archive(source, draft, "zip")
        if is_usable := (draft / _RUNNER).exists():
            durable.flush_filesystem(draft)
            draft.rename(folder)
        durable.remove_tree(draft)
    return is_usable


def pip_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _UNSET} | _SET


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))


def say(text: str) -> None:
    print(f"rvce: {text}", file=sys.stderr, flush=True)


def _run(what: str, command: Sequence[str]) -> None:
    """What it prints goes to standard error, so that the job's own output stays clean."""
    done = subprocess.run(command, env=pip_environment(), stdin=subprocess.DEVNULL, stdout=2)
    if done.returncode:
        raise RvceError(f"{what} failed with exit code {done.returncode}, as it says above")
