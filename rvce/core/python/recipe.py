"""A `[python]` section with all that its files say, so that a later edit cannot change a job."""

from __future__ import annotations

import hashlib
import re
from dataclasses import field
from pathlib import Path

from rvce.core.storage import records
from rvce.core.storage.records import Frozen, Record

#: The files that say how a project is built.
BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
HASH = re.compile(r"\s+--hash[=\s]\s*\S+")


class LocalProject(Frozen):
    """A project whose code is imported from the job's folder."""

    path: str  # within that folder
    extras: tuple[str, ...] = ()
    metadata: str = ""  # its name and dependencies, if they can be told without a build
    is_built: bool = True  # else it is an application, which only lists what it needs
    digest: str = ""  # of the rest that decides what it needs, to build or to run


class Recipe(Record, kind="python"):
    """What an environment is made from. `keys` has the section as it was typed."""

    interpreter: str = ""
    options: tuple[str, ...] = ()  # the lines of requirements files that are for pip itself
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # from `packages` and `groups`, so they have no hashes
    archives: dict[str, str] = field(default_factory=dict)  # local ones: `fingerprint` by path
    projects: tuple[LocalProject, ...] = ()
    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # that it was read from. Like `keys`, they are not in its digest

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.requirements, *self.packages)


def digest(*values: object) -> str:
    return hashlib.sha256(records.dumps(values)).hexdigest()[:16]


def fingerprint(archive: Path) -> str:
    """Tells one build of a local wheel or source archive from another."""
    with open(archive, "rb") as file:
        size = file.seek(0, 2)
        # A wheel ends in the checksums of all its files, and gzip in that of its content.
        file.seek(max(0, size - (4 << 20)))
        return digest(size, hashlib.sha256(file.read()).hexdigest())


def canonical(name: str) -> str:
    """A package's name as indexes compare it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def name_in(requirement: str) -> str:
    """The package that a requirement names. A path or a URL names none."""
    found = re.match(r"([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;@]|--)", requirement)
    return canonical(found[1]) if found else ""
