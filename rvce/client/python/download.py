"""Having this machine's pip download what another machine's Python needs."""

from __future__ import annotations

import json
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from rvce.client.python import builds
from rvce.core.errors import FileError, UsageError
from rvce.core.messages.python import Target
from rvce.core.model.origin import Git
from rvce.core.python import variables
from rvce.core.python.recipe import Recipe, canonical, fingerprint
from rvce.core.python.rounds import Stub, rounds, together, write_lines
from rvce.core.secrets import mask_text
from rvce.core.sync.scan import Source
from rvce.core.text import printable

# pip has options for another machine's tags, but none for its markers.
_PIP = """
import json, runpy, sys
from pip._vendor.packaging import markers
theirs = {**markers.default_environment(), **json.loads(sys.argv.pop(1))}
markers.default_environment = lambda: dict(theirs)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
# With those options pip wants `--only-binary` on its command line. A file can take that back.
_SOURCES_TOO = ("--only-binary :none:",)
_FAR_PATH = re.compile(r"(-[rc]\s*|--[a-z]+[\s=]+|[^@;]*@\s*)?(file://|[/~])").match


class Downloader:
    """Puts files into `folder` as `FINGERPRINT/NAME`. Local paths are relative to `project`."""

    def __init__(
        self, target: Target, folder: Path, project: Path, warn: Callable[[str], None]
    ) -> None:
        self._target, self._folder, self._project, self._warn = target, folder, project, warn

    def pip(self) -> tuple[str, ...]:
        return tuple(self._download(["--no-deps", "pip>=22.2"]))

    def packages(
        self, recipe: Recipe, source: Callable[[], Source], git: Git | None
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The files to install, and those that builds at the far end will need."""
        recipe = variables.filled(recipe, self._target.variables)
        for line in filter(_FAR_PATH, (*recipe.wanted, *recipe.constraints)):
            raise UsageError(
                f"[python]: `{printable(mask_text(line))}` names a path at the far end, but the "
                "packages must be downloaded here. Put the file in this folder, or give a version."
            )
        for name, expected in recipe.archives.items():
            if (
                not (self._project / name).is_file()
                or fingerprint(self._project / name) != expected
            ):
                raise FileError(
                    f"{printable(name)} has changed since the job was made. Run it anew."
                )
        with tempfile.TemporaryDirectory(prefix="rvce-pip-") as temporary:
            scratch = Path(temporary)
            plain = [line for line in recipe.options if line != "--require-hashes"]
            options = ["-r", write_lines(scratch / "options.txt", plain)]
            asker = builds.Asker(scratch, self._project, options, self._warn)
            stubs: list[Stub] = []
            needs: list[Sequence[str]] = []
            for project in recipe.projects:
                metadata = project.metadata
                if project.is_built:
                    metadata, requires = asker.of_project(project, source(), git)
                    needs.append(requires)
                stubs.append(Stub.of(metadata, project.extras))
                for extra in stubs[-1].unknown_extras:
                    raise UsageError(f"[python] {stubs[-1].name} has no extra called `{extra}`")
            stubs = together(stubs, recipe)
            chosen: dict[str, str] = {}
            for arguments in rounds(recipe, stubs, scratch, _SOURCES_TOO):
                found = self._download(arguments, [stub.file_name for stub in stubs])
                chosen = {_package_of(name): name for name in found} | chosen
            install, build = sorted(chosen.values()), set[str]()
            unasked = list(install)
            while needs or unasked:
                if needs:
                    lines = [*_SOURCES_TOO, *plain, *needs.pop()]
                    found = self._download(["-r", write_lines(scratch / "build.txt", lines)])
                    unasked += set(found) - build
                    build.update(found)
                elif not (name := unasked.pop()).endswith(".whl"):
                    needs.append(asker.of_archive(self._folder / name))
        return tuple(install), tuple(sorted(build))

    def _download(self, arguments: Sequence[str], but: Sequence[str] = ()) -> list[str]:
        target, names = self._target, []
        tags = [f"--python-version={target.version}", "--only-binary=:all:", "--prefer-binary"]
        tags += [f"--implementation={target.implementation}"] * bool(target.implementation)
        tags += (f"--abi={abi}" for abi in target.abis)
        tags += (f"--platform={platform}" for platform in target.platforms)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=self._folder) as new:
            pip = [sys.executable, "-P", "-c", _PIP, json.dumps(target.markers), "download"]
            what = f"the packages for the far end's Python {target.version} could not be downloaded"
            builds.run([*pip, f"--dest={new}", *tags, *arguments], self._project, what)
            for path in Path(new).iterdir():
                if path.name not in but:
                    names.append(f"{fingerprint(path)}/{path.name}")
                    (self._folder / names[-1]).parent.mkdir(exist_ok=True)
                    path.replace(self._folder / names[-1])
        return names


def _package_of(file: str) -> str:
    name = file.partition("/")[2]
    return canonical(
        name.partition("-")[0] if name.endswith(".whl") else name.rpartition("-")[0] or name
    )
