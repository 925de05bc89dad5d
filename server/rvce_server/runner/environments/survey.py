"""Finding out, before a job is taken, whether this host can get its packages by itself.

The agent has `[setup]` run as a build would, and then `main`, which leaves its answer in a file.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import RvceError
from rvce.core.messages.python import Lack, Target
from rvce.core.python.recipe import Recipe, name_in
from rvce.core.storage import records
from rvce_server.runner.environments.interpreter import Interpreter, pip_environment, say
from rvce_server.runner.environments.places import Places
from rvce_server.runner.environments.shared import Installer

_SILENCE, _PATIENCE = 4, 15  # seconds: for one connection, and for the whole look at the index
_UNREACHED = re.compile(r"Could not fetch URL .*(connection error|timed out|ssl certificate)")
_INDEX_OPTION = re.compile(r"(-[if]|--(?:(?:extra-)?index-url|find-links|trusted-host))[\s=]*(.+)")
_TAGS = """
sys.path.insert(0, sys.argv[1])
from pip._vendor.packaging import markers, tags
each = list(tags.sys_tags())
abis = tuple(dict.fromkeys(it.abi for it in each if it.abi not in ("none", "abi3")))
platforms = tuple(dict.fromkeys(it.platform for it in each if it.platform != "any"))
print((tags.interpreter_name(), abis, platforms, dict(markers.default_environment())))
"""


def main() -> int:
    home, name, folder = sys.argv[1:]
    places, scratch = Places(Path(home)), Path(folder)
    recipe = places.recipe(name)
    assert recipe
    try:
        python = Interpreter(places, recipe.interpreter)
        installer = Installer(places, python, recipe, name)
        lack = Lack() if installer.supply else _lack(installer)
    except RvceError as error:
        say(str(error))
        return 1
    (scratch / "interpreter").write_bytes(os.fsencode(python.path))
    (scratch / "lack").write_bytes(records.dumps(lack))
    return 0


def _lack(installer: Installer) -> Lack:
    python, recipe = installer.python, installer.recipe
    if not (recipe.wanted or recipe.projects):
        return Lack()
    if not python.has_pip():
        return Lack(Target(python.id, python.version), pip=True)
    if "--no-index" in recipe.options or _reaches_index(python, recipe):
        return Lack()
    target = Target(installer.target, python.version, *python.ask(_TAGS, str(python.pip_folder)))
    return Lack(replace(target, variables=installer.variables))


def _reaches_index(python: Interpreter, recipe: Recipe) -> bool:
    """Whether pip, as it is set up here, finds a package and hears from each of its indexes."""
    plain = (line for line in recipe.wanted if "@" not in line and ".whl" not in line)
    name = next(filter(None, map(name_in, plain)), "setuptools")
    found = filter(None, map(_INDEX_OPTION.fullmatch, recipe.options))
    options = [word for it in found for word in (it[1], os.path.expandvars(it[2].strip("\"'")))]
    asking = ["index", "versions", "--pre", "--ignore-requires-python", "-vv", "--no-cache-dir"]
    asking += ["--retries=0", f"--timeout={_SILENCE}", *options, name]
    code, said = output_of(python.pip_command(python.path, *asking), pip_environment(), _PATIENCE)
    return code == 0 and not _UNREACHED.search(said)


def output_of(
    argv: list[str], env: dict[str, str], patience: float, folder: str = "."
) -> tuple[int, str]:
    """The exit code, and all that was printed. It is killed when `patience` runs out."""
    with tempfile.TemporaryFile() as file:
        streams = subprocess.DEVNULL, file, file
        process = subprocess.Popen(
            argv, -1, None, *streams, cwd=folder, env=env, start_new_session=True
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        file.seek(0)
        return process.wait(), file.read().decode(errors="replace")
