"""The git commit that a project's folder is at."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from rvce.core.log import suppressed
from rvce.core.model.origin import Git

_QUESTIONS = (
    ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no"),
    ("describe", "--tags", "--always"),
)


def of(folder: Path) -> Git | None:
    """None outside a checkout, before its first commit, or where git cannot tell."""
    if not any((each / ".git").exists() for each in (folder, *folder.resolve().parents)):
        return None
    with suppressed("asking git", OSError, subprocess.SubprocessError):
        status, described = (_ask(folder, question) for question in _QUESTIONS)
        lines = status.splitlines()
        facts = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# branch."))
        branch = None if facts["branch.head"] == "(detached)" else facts["branch.head"]
        dirty = any(not line.startswith("#") for line in lines)
        return Git(facts["branch.oid"], branch, described.strip(), dirty)
    return None


def _ask(folder: Path, question: tuple[str, ...]) -> str:
    command = ["git", "--no-optional-locks", *question]
    quiet = subprocess.DEVNULL
    return os.fsdecode(subprocess.check_output(command, cwd=folder, stdin=quiet, stderr=quiet))
