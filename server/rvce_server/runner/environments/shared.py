"""The environments that jobs share. Each is made under another name, and so is whole or absent."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rvce.core.errors import FileError
from rvce.core.messages.python import Supply
from rvce.core.python import variables
from rvce.core.python.recipe import Recipe, digest, fingerprint
from rvce.core.python.rounds import Stub, rounds, write_lines
from rvce.core.storage import durable, journal
from rvce.core.storage.records import Record
from rvce_server.runner.environments.interpreter import Interpreter, say, site_packages
from rvce_server.runner.environments.places import Places, lock_of


class Made(Record, kind="environment"):
    """In a shared environment."""

    at: str  # the path that its scripts name
    contents: tuple[str, ...]  # of `site-packages`, since some sites purge old files


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rvce-pip-") as folder:
        yield Path(folder)


class Installer:
    """Installs from the index, or else from what the near end has supplied."""

    def __init__(self, places: Places, python: Interpreter, recipe: Recipe, name: str) -> None:
        self.places, self.python, self.recipe, self._name = places, python, recipe, name
        self.variables = variables.values(recipe, os.environ)
        #: What the near end's choice of files holds for.
        self.target = digest(python.id, self.variables) if self.variables else python.id

    @property
    def supply(self) -> Supply | None:
        return self.places.supply(self._name, self.target)

    def sources(self, spare: Path) -> list[str]:
        """The arguments that tell pip where a build's own requirements are."""
        if not (supply := self.supply):
            return ["-r", write_lines(spare / "options.txt", self.recipe.options)]
        links = durable.private_folder(spare / "links")
        for name, path in {Path(it).name: it for it in supply.build}.items():
            (links / name).symlink_to(self.places.wheels / path)
        return ["--no-index", "--find-links", str(links)]

    def fill(self, venv: Path, stubs: Sequence[Stub]) -> None:
        options = ["--no-warn-script-location", *["--no-cache-dir"] * bool(_modules())]
        with scratch() as spare:
            for arguments in self._calls(stubs, spare):
                self.python.pip(venv, "install", *options, *arguments)
        for stub in stubs:
            durable.remove_tree(site_packages(venv) / f"{stub.stem}.dist-info")

    def _calls(self, stubs: Sequence[Stub], spare: Path) -> list[list[str]]:
        if not (supply := self.supply):
            for name, expected in self.recipe.archives.items():
                if not os.path.isfile(name) or fingerprint(Path(name)) != expected:
                    raise FileError(f"the job lacks {name}, or has an old one. Add it to [send].")
            return rounds(self.recipe, stubs, spare)
        files = [str(self.places.wheels / name) for name in supply.install]
        calls = [[*self.sources(spare), "--no-deps", *files]] if files else []
        # This finds out if a project needs more here than it said at the near end.
        own = [it.write(spare) for it in stubs]
        by_url = any("@" in line for it in stubs for line in it.needs)
        return [*calls, ["--quiet", "--no-index", *own]] if own and not by_url else calls


@contextlib.contextmanager
def ensured(installer: Installer, stubs: Sequence[Stub]) -> Iterator[tuple[Path, Made]]:
    """The environment for a recipe and its projects. It is not removed while this lasts."""
    python, recipe = installer.python, replace(installer.recipe, interpreter="", keys={}, files=())
    needs = [(it.name, it.needs, it.extras) for it in stubs]
    name = digest(python.id, _modules(), replace(recipe, projects=()), installer.variables, needs)
    folder = installer.places.envs / name
    lock = lock_of(folder)
    if not lock.take():
        if not folder.exists():
            say("waiting for another job, which is making the same Python environment")
        lock.wait()
    try:
        yield folder, _whole(folder) or _make(folder, installer, stubs)
    finally:
        lock.release()


def _modules() -> str:
    """What `module load` has loaded. A package built against one MPI must not serve another."""
    return os.environ.get("LOADEDMODULES", "")


def _whole(folder: Path) -> Made | None:
    made = journal.first(folder / "made", Made)
    listed = {path.name for path in folder.glob("lib/*/site-packages/*")}
    return made if made and listed.issuperset(made.contents) else None


def _make(folder: Path, installer: Installer, stubs: Sequence[Stub]) -> Made:
    say(f"making a Python {installer.python.version} environment, which later jobs will reuse")
    for old in (folder, *folder.parent.glob(f".{folder.name}.draft-*")):
        with contextlib.suppress(OSError):  # a killed builder's pip may still be writing there
            durable.remove_tree(old)
    draft = folder.with_name(f".{folder.name}.draft-{os.urandom(4).hex()}")
    try:
        installer.python.make_venv(draft)
        installer.fill(draft, stubs)
        made = Made(str(draft), tuple(os.listdir(site_packages(draft))))
        journal.rewrite(draft / "made", made)
        _make_read_only(draft)
        durable.flush_filesystem(draft)
        draft.rename(folder)
    finally:
        durable.remove_tree(draft)
    return made


def _make_read_only(top: Path) -> None:
    for parent, folders, files in os.walk(top):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                os.chmod(path, mode & ~0o222)
