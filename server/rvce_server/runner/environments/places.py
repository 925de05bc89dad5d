"""What the home's `python` folder holds.

envs/NAME                   a shared environment
recipes/DIGEST/recipe       a recipe, which so crosses the link only once
recipes/DIGEST/settled-KEY  jobs with this recipe and `[setup]` may be submitted
recipes/DIGEST/wheels-ID    the files that the near end chose for this interpreter and variables
wheels/FINGERPRINT/FILE     what the near end has sent
pips/ID/pip                 an interpreter's pip
projects/KEY                what was last installed from a workspace's own projects
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import field
from pathlib import Path

from rvce.core.messages.python import Supply
from rvce.core.model.spec import JobSpec
from rvce.core.python.recipe import Recipe, digest
from rvce.core.storage import durable, journal, records
from rvce.core.storage.lock import Lock
from rvce.core.storage.records import Record
from rvce_server.store.job import Job


class _Settled(Record, kind="settled"):
    interpreter: str
    stamp: str
    params: dict[str, str] = field(default_factory=dict)  # `_given` for each of its variables


class Installed(Record, kind="installed"):
    """What was last installed from a workspace's own projects."""

    inputs: str  # nothing if that failed
    interpreter: str
    outputs: dict[str, str]  # what it left among the sources, with sizes and times
    metadata: tuple[str, ...]  # of each project
    setting: str = ""
    sources: str = ""  # if it has compiled modules: `compiled.sources` for `named`
    named: tuple[str, ...] = ()

    @property
    def modules(self) -> list[str]:
        """The compiled ones."""
        return [path for path in self.outputs if path.endswith(".so")]


class Places:
    def __init__(self, home: Path) -> None:
        self.root = home / "python"
        self.envs, self.recipes = self.root / "envs", self.root / "recipes"
        self.wheels, self.pips = self.root / "wheels", self.root / "pips"
        self.projects = self.root / "projects"

    def recipe(self, name: str) -> Recipe | None:
        return journal.first(self.recipes / name / "recipe", Recipe)

    def keep_recipe(self, name: str, recipe: Recipe) -> None:
        journal.rewrite(durable.private_folder(self.recipes / name) / "recipe", recipe)

    def settle(self, spec: JobSpec, interpreter: str, variables: Iterable[str]) -> None:
        mark = _Settled(interpreter, stamp(interpreter), _given(spec, variables))
        journal.rewrite(self._mark(spec), mark)

    def is_settled(self, spec: JobSpec) -> bool:
        mark = journal.first(self._mark(spec), _Settled)
        is_current = mark and mark.stamp == stamp(mark.interpreter)
        is_current = is_current and mark and mark.params == _given(spec, mark.params)
        return bool(is_current) and (self.recipes / spec.python / "recipe").exists()

    def unsettle(self, recipe: str) -> None:
        """Have the next submission find out afresh what can be reached."""
        for pattern in ("settled-*", "wheels-*"):
            for path in (self.recipes / recipe).glob(pattern):
                path.unlink(missing_ok=True)

    def supply(self, recipe: str, target: str) -> Supply | None:
        """What the near end sent, if all of it is still here."""
        with contextlib.suppress(FileNotFoundError):
            found = records.loads(Supply, (self.recipes / recipe / f"wheels-{target}").read_bytes())
            if all((self.wheels / name).is_file() for name in (*found.install, *found.build)):
                return found
        return None

    def keep_supply(self, supply: Supply) -> None:
        folder = durable.private_folder(self.recipes / supply.recipe)
        durable.write_file(folder / f"wheels-{supply.target}", records.dumps(supply))

    def installed_from(self, workspace: str) -> Path:
        return self.projects / digest(workspace)

    def _mark(self, spec: JobSpec) -> Path:
        return self.recipes / spec.python / f"settled-{setting(spec)}"


def setting(spec: JobSpec) -> str:
    """A digest of what may choose the interpreter, the compilers and the index."""
    env = {name: it for name, it in spec.env.items() if not name.startswith("RVCE_AFTER_")}
    words = set(re.findall(r"\w+", " ".join([spec.setup, *env.values()])))
    return digest(spec.setup, env, {k: v for k, v in spec.params.items() if k in words})


def _given(spec: JobSpec, names: Iterable[str]) -> dict[str, str]:
    return {name: digest(spec.params.get(name)) for name in names}


def overlay_of(job: Job) -> Path:
    return job.folder / "python"


def lock_of(folder: Path) -> Lock:
    """Held to make, to take into use, and to remove an environment or another such folder."""
    return Lock(durable.private_folder(folder.parent) / f".{folder.name}.lock")


def stamp(path: str) -> str:
    """A file's size and time, or nothing if it is not there."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""
