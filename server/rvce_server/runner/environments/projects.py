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
from pathlib import Path

from rvce.core.errors import FileError, UsageError
from rvce.core.python import versions
from rvce.core.python.recipe import BUILD_FILES, LocalProject, digest
from rvce.core.python.rounds import Stub
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce.core.sync import manifest
from rvce.core.sync.manifest import Rows
from rvce.core.sync.state import TreeState
from rvce.core.text import some
from rvce_server.runner.environments.interpreter import say, site_packages
from rvce_server.runner.environments.places import overlay_of, setting, stamp
from rvce_server.runner.environments.shared import Installer, scratch
from rvce_server.store.job import Job
from rvce_server.store.store import Store

_COMPILED = re.compile(
    r"(?i).*\.(c|cc|cpp|cxx|cu|h|hh|hpp|hxx|cuh|inc|i|s|pyx|pxd|pxi|tp|\w+\.in|rs|f|f\d\d|pyf|go|zig"
    r"|cmake|proto)|CMakeLists\.txt|Cargo\.\w+|meson\.\w+|\w*_build\.py|_*build\w*\.py|hatch\.toml"
).fullmatch
_MAY_HOLD_VERSION = re.compile(r"(?i)_*version_*(\.\w+)?|__(init|about|meta\w*)__\.py").fullmatch
_MAY_BE_WRITTEN = re.compile(
    r"(?i).*(\.egg-info/.*|version[^/]*|__about__\.py|\.(c|cpp|h|so|lock|git_archival\.txt))"
).fullmatch
_LARGEST = 16 << 20


class _Installed(Record, kind="installed"):
    inputs: str
    interpreter: str
    outputs: dict[str, str]  # what it left among the sources, with sizes and times
    metadata: tuple[str, ...]  # of each project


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
        return stubs

    def _metadata(self) -> tuple[str, ...]:
        sent, python = self._sent(), self._installer.python
        inputs = digest(
            python.id,
            setting(self._job.spec),
            os.getcwd(),
            [self._inputs(project, sent) for project in self._built],
        )
        last = None if self._is_aside else journal.first(self.venv / "installed", _Installed)
        is_intact = last and all(stamp(path) == it for path, it in last.outputs.items())
        if last and last.inputs == inputs and is_intact:
            return last.metadata
        durable.private_folder(self.venv.parent)
        (self.venv / "installed").unlink(missing_ok=True)
        durable.remove_tree(self.venv)
        python.make_venv(self.venv)
        if last and last.interpreter == python.id:
            self._remove(
                [path for path in last.outputs if path.endswith(".so") and path not in sent]
            )
        before = self._files()
        metadata = tuple(self._install(project, sent) for project in self._built)
        made = {p: it for p, it in self._files().items() if before.get(p) != it and p not in sent}
        journal.rewrite(self.venv / "installed", _Installed(inputs, python.id, made, metadata))
        return metadata

    def _remove(self, compiled: list[str]) -> None:
        """Some may be of modules that have gone. The jobs that run among them are told."""
        job, store = self._job, Store(self._job.home)
        for other in store.each(store.active()) if compiled else ():
            is_beside = other.spec.workspace == job.spec.workspace and other.holds_workspace
            if other.id != job.id and other.spec.python and other.build and is_beside:
                other.warn(f"{some(compiled)} changed under it, in the build of job {job.id}")
        for path in compiled:
            Path(path).unlink(missing_ok=True)

    def _install(self, project: LocalProject, sent: dict[str, bytes]) -> str:
        folder, site = Path(project.path).resolve(), site_packages(self.venv)
        say(f"installing the project in {project.path}, to be imported from the job's folder")
        known = set(site.glob("*-info"))
        options = ["--quiet", "--no-warn-script-location", "--use-pep517", "--no-deps"]
        with scratch() as spare, _unchanged(sent, spare), self._archival(folder):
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
            if _COMPILED(name) or ((compiles_python or is_run) if is_code else name in named):
                found[path] = row.hex()
            elif depth < 4 and (_MAY_HOLD_VERSION(name) or (is_code and name[:-3] in named)):
                found[path] = _versions_in(path)
            elif is_code and posixpath.dirname(path) in (top[:-1], f"{top}src"):
                found[path] = _versions_in(path) if name in named else ""  # a module of its own
        git = versions.archival(folder, self._git)
        return project, text, git, sorted(found.items())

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
