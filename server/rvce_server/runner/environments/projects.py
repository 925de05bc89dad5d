"""Installing a job's own projects, as editable ones, into a folder that holds nothing else.

That gives their metadata, scripts and entry points, and puts `_version.py` and compiled modules
among their sources. It takes seconds, so it is done again only when it could come out differently.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import FileError, RvceError, UsageError
from rvce.core.python import versions
from rvce.core.python.recipe import BUILD_FILES, LocalProject, digest
from rvce.core.python.rounds import Stub, together
from rvce.core.storage import durable, journal
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.state import TreeState
from rvce_server.runner.environments import compiled
from rvce_server.runner.environments.interpreter import say, site_packages
from rvce_server.runner.environments.places import Installed, overlay_of, setting, stamp
from rvce_server.runner.environments.shared import Installer, scratch
from rvce_server.store.job import Job

_MAY_HOLD_VERSION = re.compile(r"(?i)_*version_*(\.\w+)?|__(init|about|meta\w*)__\.py").fullmatch
_MAY_BE_WRITTEN = re.compile(
    r"(?i).*(\.egg-info/.*|version[^/]*|__about__\.py|\.(c|cpp|h|so|lock|git_archival\.txt))"
).fullmatch
_OF_A_COMPILER = re.compile(r"\w*FLAGS|CC|CXX|FC").fullmatch
_SUFFIXES = "import importlib.machinery as it; print(it.EXTENSION_SUFFIXES)"
_LARGEST = 16 << 20


class ProjectError(RvceError):
    """The fault is in the job's own project, and not in its environment."""


class Projects:
    """A job's local projects. The current folder is the one that the job builds in."""

    def __init__(self, job: Job, installer: Installer) -> None:
        self._job, self._installer, self._all = job, installer, installer.recipe.projects
        self._built = [project for project in self._all if project.is_built]
        origin = job.submission.origin
        self._git, self._is_aside = (origin.git, origin.aside) if origin else (None, False)
        self.venv = installer.places.installed_from(job.spec.workspace)
        if self._is_aside:  # its folder is new, and it holds no lock
            self.venv = overlay_of(job).with_name("python-projects")

    def install(self) -> list[Stub]:
        for project in self._built:
            if not any(Path(project.path, name).is_file() for name in BUILD_FILES):
                wanted = posixpath.normpath(f"{project.path}/pyproject.toml")
                raise FileError(f"the job has no {wanted} or setup.py. Add the project to [send].")
        told = iter(self._metadata() if self._built else ())
        stubs = [Stub.of(next(told) if it.is_built else it.metadata, it.extras) for it in self._all]
        for stub in stubs:
            for extra in stub.unknown_extras:
                raise UsageError(f"[python] {stub.name} has no extra called `{extra}`")
        return together(stubs, self._installer.recipe)

    def _metadata(self) -> tuple[str, ...]:
        sent, python = self._sent(), self._installer.python
        inputs = digest(
            python.id,
            setting(self._job.spec),
            os.getcwd(),
            [self._inputs(project, sent) for project in self._built],
        )
        last = None if self._is_aside else journal.first(self.venv / "installed", Installed)
        if last and last.inputs == inputs and _is_current(last, sent):
            return last.metadata
        old = [path for path in last.modules if path not in sent] if last else []
        try:
            compiled.make_way(self._job, old)
            for path in old if last and last.interpreter == python.id else ():
                Path(path).unlink(missing_ok=True)  # its source may have gone
            return self._install_all(inputs, sent)
        except RvceError as error:
            raise ProjectError(str(error)) from None

    def _install_all(self, inputs: str, sent: dict[str, bytes]) -> tuple[str, ...]:
        python, mark = self._installer.python, self.venv / "installed"
        durable.private_folder(self.venv.parent)
        mark.unlink(missing_ok=True)
        durable.remove_tree(self.venv)
        python.make_venv(self.venv)
        before = self._files()
        with scratch() as spare, _unchanged(sent, spare):
            try:
                metadata = tuple(self._install(project) for project in self._built)
            finally:  # what a failed install leaves must be removed by the next
                after = self._files()
                made = {path: it for path, it in after.items() if before.get(path) != it}
                outputs = {path: it for path, it in made.items() if path not in sent}
                record = Installed("", python.id, outputs, (), setting(self._job.spec))
                journal.rewrite(mark, record)
        if modules := [path for path in made if path.endswith(".so")]:
            compiled.refuse_sent(sent, modules, python.ask(_SUFFIXES))
        # A back end may have found its modules up to date, or have put them in the venv.
        if any(it.endswith(".so") for it in after.keys() - sent) or any(self.venv.rglob("*.so")):
            named = compiled.named_by_sources(sent)
            record = replace(record, named=named, sources=compiled.sources(sent, named))
        journal.rewrite(mark, replace(record, inputs=inputs, metadata=metadata))
        return metadata

    def _install(self, project: LocalProject) -> str:
        folder, site = Path(project.path).resolve(), site_packages(self.venv)
        say(f"installing the project in {project.path}, to be imported from the job's folder")
        known = set(site.glob("*-info"))
        options = ["--quiet", "--no-warn-script-location", "--use-pep517", "--no-deps"]
        with scratch() as spare, self._archival(folder):
            options += self._installer.sources(spare)
            self._installer.python.pip(self.venv, "install", *options, "-e", str(folder))
        found = [info / "METADATA" for info in set(site.glob("*-info")) - known]
        if not found:
            raise UsageError(
                f"the build of {project.path} left no metadata. Its back end may be too old for "
                "editable installs (setuptools before 64), or another project has its name."
            )
        return found[0].read_text("utf-8").partition("\n\n")[0]

    @contextlib.contextmanager
    def _archival(self, folder: Path) -> Iterator[None]:
        """A project below the top may say that its repository starts further up."""
        text = versions.archival(folder, self._git)
        places = [it for it in (folder, *folder.parents) if it.is_relative_to(os.getcwd())]
        files = [place / versions.ARCHIVAL for place in places] if text else []
        try:
            for file in files:
                file.unlink(missing_ok=True)
                file.write_text(text)
            yield
        finally:
            for file in files:
                file.unlink(missing_ok=True)

    def _sent(self) -> dict[str, bytes]:
        """The files that were sent, with their entries in the manifest."""
        tables: list[Rows] = [
            t.rows for t in TreeState(Path(self._job.spec.workspace), 0).receivers()
        ]
        if self._is_aside:
            from rvce_server.runner.snapshots import incoming

            tables = list(incoming.manifests_in(self._job.incoming_folder()) or ())[::-1]
        rows = (item for table in tables for item in table.items())
        return {os.fsdecode(path): row for path, row in rows if manifest.is_file(row)}

    def _inputs(self, project: LocalProject, sent: dict[str, bytes]) -> object:
        """What may decide how a project is installed. Most edits of its code are no part of it."""
        folder, found = Path(project.path), dict[str, str]()
        text = versions.build_text(folder)
        named, top = set(re.findall(r"[\w.-]+", text)), f"{project.path}/".removeprefix("./")
        compiles_python = re.search("cythonize|mypyc", text)
        for path, row in sent.items():
            if not path.startswith(top):
                continue
            name, depth = posixpath.basename(path), path.count("/", len(top))
            is_code = name.endswith(".py")
            # setup.py may run a module that it names, or import one that is beside it.
            is_run = "setup(" in text and name != "__init__.py"
            is_run &= name in named or (not depth and name[:-3] in named)
            is_compiled = compiled.is_source(name) or name.endswith(".so")
            if is_compiled or ((compiles_python or is_run) if is_code else name in named):
                found[path] = row.hex()
            elif depth < 4 and (_MAY_HOLD_VERSION(name) or (is_code and name[:-3] in named)):
                found[path] = _versions_in(path)
            elif is_code and posixpath.dirname(path) in (top[:-1], f"{top}src"):
                found[path] = _versions_in(path) if name in named else ""  # a module of its own
        git = versions.archival(folder, self._git)
        quoted, params = re.findall(r"""["'](\w+)["']""", text), self._job.spec.params
        read = {
            k: v for k, v in params.items() if _OF_A_COMPILER(k) or (k.isupper() and k in quoted)
        }
        return project, text, git, read, sorted(found.items())

    def _files(self) -> dict[str, str]:
        """The modules in the projects' folders, less those in the folders of tools."""
        found: dict[str, str] = {}
        for project in self._built:
            for parent, folders, files in os.walk(project.path):
                folders[:] = [
                    it for it in folders if it[0] != "." and it not in ("build", "target")
                ]
                paths = (os.path.normpath(os.path.join(parent, name)) for name in files)
                found |= {path: stamp(path) for path in paths if path.endswith((".py", ".so"))}
        return found


def _is_current(last: Installed, sent: dict[str, bytes]) -> bool:
    """Whether its products are as it left them, and all that they may be compiled from."""
    is_intact = all(stamp(path) == it and path not in sent for path, it in last.outputs.items())
    return is_intact and (not last.sources or last.sources == compiled.sources(sent, last.named))


@contextlib.contextmanager
def _unchanged(sent: dict[str, bytes], scratch: Path) -> Iterator[None]:
    """Put back the sent files that a build writes again, or the next sync would see a conflict."""
    paths = (path for path, row in sent.items() if manifest.size_of(row) < _LARGEST)
    risked = [it for it in paths if _MAY_BE_WRITTEN(it) and stamp(it)]
    stamps = [stamp(path) for path in risked]
    for number, path in enumerate(risked):
        shutil.copy2(path, scratch / str(number))
    try:
        yield
    finally:
        for number, path in enumerate(risked):
            if stamp(path) != stamps[number]:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                shutil.copy2(scratch / str(number), path)


def _versions_in(path: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(path, encoding="latin-1") as file:
        text = file.read(1 << 20)
        is_whole = "version" in posixpath.basename(path).lower()
        return text if is_whole else "".join(re.findall(r"(?im)^\w*version\w*\s*[:=].*", text))
    return ""
