"""A past release, installed from the git history into an environment of its own."""

import os
import site
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

from tests.support import need, skip

ROOT = Path(__file__).parents[2]


class Installed:
    """`sources` holds its code, and `bin` its `rvce` and `python`.

    It borrows the running environment's third-party packages, so it needs no network.
    """

    def __init__(self, release, folder):
        self.name = release.name
        self.sources, self.bin = folder / "sources", folder / "venv" / "bin"
        commit = (release / "commit").read_text().strip()
        git = [need("git"), "-C", ROOT]
        shown = subprocess.run([*git, "show", f"{commit}:pyproject.toml"], capture_output=True)
        if shown.returncode:
            skip(f"needs commit {commit} in the git history: `git fetch --unshallow` brings it")
        project = tomllib.loads(shown.stdout.decode())
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        self.sources.mkdir(parents=True)
        for package in packages:
            archive = subprocess.check_output([*git, "archive", f"{commit}:{package}"])
            target = self.sources / Path(package).name
            target.mkdir()
            subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)

        venv.create(self.bin.parent, symlinks=True)
        library = sysconfig.get_path("purelib", "venv", {"base": os.fspath(self.bin.parent)})
        # Python reads no .pth file in a folder that a .pth file adds, so the checkout stays out.
        paths = [self.sources, *site.getsitepackages()]
        Path(library, "release.pth").write_text("".join(f"{path}\n" for path in paths))
        module, function = project["project"]["scripts"]["rvce"].split(":")
        command = self.bin / "rvce"
        command.write_text(f"#!{self.bin}/python\nfrom {module} import {function}\n{function}()\n")
        command.chmod(0o755)
