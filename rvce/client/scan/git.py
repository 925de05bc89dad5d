"""Questions to git about a project's folder: its checkout and its commit."""

from __future__ import annotations

import os
import posixpath
import subprocess
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.model.origin import Git
from rvce.core.sync.scan import real_path

_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no")
# A git hook sets these for its own repository, which need not be the one that is asked about.
_OF_A_HOOK = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")


def of(folder: Path) -> Git | None:
    """None outside a checkout, before its first commit, or where git cannot tell."""
    place = real_path(os.fsencode(folder))
    status = ask(place, *_STATUS) if checkout_of(place) else None
    described = ask(place, "describe", "--tags", "--always") if status else None
    if not status or not described:
        return None
    lines = os.fsdecode(status).splitlines()
    facts = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# branch."))
    branch = None if facts["branch.head"] == "(detached)" else facts["branch.head"]
    dirty = any(not line.startswith("#") for line in lines)
    return Git(facts["branch.oid"], branch, os.fsdecode(described), dirty)


def checkout_of(path: bytes) -> bytes | None:
    """The top of the checkout that an absolute path is in."""
    while not os.path.lexists(posixpath.join(path, b".git")):
        if posixpath.dirname(path) in (path, b""):
            return None
        path = posixpath.dirname(path)
    return path


def ask(folder: bytes, *question: str) -> bytes | None:
    """What git prints, less its last newline. None if it fails, or is not installed."""
    with suppressed("asking git", OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            ["git", "--no-optional-locks", *question],
            cwd=os.fsdecode(folder),
            env={name: value for name, value in os.environ.items() if name not in _OF_A_HOOK},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ).removesuffix(b"\n")
    return None
