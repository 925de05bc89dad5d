"""Asking a project's build back end what it needs, to be built and to run. Nothing is compiled.

It is asked in a copy, so the project's folder is left as it is.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import build

from rvce.core.errors import RvceError
from rvce.core.model.origin import Git
from rvce.core.python import versions
from rvce.core.python.recipe import LocalProject
from rvce.core.sync import manifest
from rvce.core.sync.content import PIECE
from rvce.core.sync.scan import Source
from rvce.core.text import printable

_QUIET = {"PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_PROGRESS_BAR": "off"}
_QUIET |= {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
_LARGEST = 4 << 20  # a larger file is data, which no back end reads to answer
_LINES_SHOWN = 40


def run(
    command: Sequence[str], folder: str | Path | None, what: str, env: Mapping[str, str] = {}
) -> None:
    """If it fails, the error says `what`, and then the program's own last words."""
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **_QUIET, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        said = done.stdout.decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:]
        raise RvceError("\n".join([f"{what}:", *(f"  {printable(line)}" for line in said)]))


class Asker:
    """Installs each back end under `scratch`, with pip's `options` as read in `folder`."""

    def __init__(
        self, scratch: Path, folder: Path, options: Sequence[str], warn: Callable[[str], None]
    ) -> None:
        self._scratch, self._folder, self._options, self._warn = scratch, folder, options, warn

    def of_project(
        self, project: LocalProject, source: Source, git: Git | None
    ) -> tuple[str, list[str]]:
        """Its metadata, and what an editable install of it needs."""
        top = self._new_folder()
        for path, row in source.rows.items():
            if manifest.is_file(row) and manifest.size_of(row) < _LARGEST:
                (copy := top / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
                small = source.read_small(path) if manifest.size_of(row) <= PIECE else None
                copy.write_bytes(small or Path(os.fsdecode(source.locate(path))).read_bytes())
        folder = top / project.path
        if not versions.build_text(folder):
            raise RvceError(f"the project in {project.path} is not among the files in [send]")
        if text := versions.archival(folder, git):
            for place in (it for it in (folder, *folder.parents) if it.is_relative_to(top)):
                (place / versions.ARCHIVAL).write_text(text)
        is_stated = project.metadata and "Version: \n" not in project.metadata
        backend = _Backend(folder, project.path, self._new_folder(), self._install)
        try:
            backend.ask("editable")
            return project.metadata if is_stated else backend.metadata(), backend.needs
        except RvceError as error:
            if not project.metadata:
                raise
            self._go_on(error)
            return project.metadata.replace("Version: \n", "Version: 0\n"), backend.needs

    def of_archive(self, archive: Path) -> list[str]:
        """What the build of a source archive needs. pip has unpacked and run it here already."""
        top = self._new_folder()
        shutil.unpack_archive(archive, top)
        inside = list(top.iterdir())
        folder = inside[0] if len(inside) == 1 else top
        backend = _Backend(folder, archive.name, self._new_folder(), self._install)
        try:
            backend.ask("wheel")
        except RvceError as error:
            self._go_on(error)
        return backend.needs

    def _go_on(self, error: RvceError) -> None:
        self._warn(f"{error}\nIt may still build at the far end, with what its files declare.")

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _install(self, requirements: Iterable[str], target: Path, name: str) -> None:
        if wanted := sorted(requirements):
            pip = [sys.executable, "-P", "-m", "pip", "install", "--no-compile", "--prefer-binary"]
            what = f"what the build of {name} needs could not be installed here"
            run([*pip, f"--target={target}", *self._options, *wanted], self._folder, what)


class _Backend:
    """One project's back end, which sees the standard library and what it has asked for."""

    def __init__(
        self,
        folder: Path,
        name: str,
        tools: Path,
        install: Callable[[Iterable[str], Path, str], None],
    ) -> None:
        self._name, self._tools, self._install = name, tools, install
        self._more: set[str] = set()
        try:
            self._builder = build.ProjectBuilder(folder, runner=self._run)
        except build.BuildException as error:
            raise RvceError(f"{name} cannot be built: {error}") from None
        self.needs = sorted(self._builder.build_system_requires)
        if "build-backend" not in versions.build_text(folder):
            self.needs.append("wheel")  # which an older pip adds to such a project's needs

    def ask(self, kind: Literal["wheel", "editable"]) -> None:
        """Add to `needs` what only the back end itself can tell."""
        self._install(self.needs, self._tools, self._name)
        with self._explained():
            self._more = self._builder.get_requires_for_build(kind)
        self.needs += sorted(self._more)

    def metadata(self) -> str:
        self._install(self._more, self._tools, self._name)
        with self._explained():
            info = self._builder.metadata_path(self._tools / "metadata")
        return Path(info, "METADATA").read_text("utf-8")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # they are for the project's authors
                yield
        except (build.BuildException, build.BuildBackendException) as error:
            cause = getattr(error, "exception", error)
            raise RvceError(str(cause)) from None

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        path = os.pathsep.join([str(self._tools / "bin"), os.environ.get("PATH", "")])
        env = {**(extra_environ or {}), "PYTHONPATH": str(self._tools), "PATH": path}
        what = f"the build back end of {self._name} could not say here what it needs"
        run([cmd[0], "-S", *cmd[1:]], cwd, what, env)
