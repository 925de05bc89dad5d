"""Letting a project whose version comes from git be built without `.git`.

setuptools-scm, and so hatch-vcs and flit-scm, read `.git_archival.txt` in its place. Unlike a
variable, that file reaches no other package, and leaves the project's own version scheme in force.
"""

from __future__ import annotations

import re
from pathlib import Path

from rvce.core.model.origin import Git
from rvce.core.python.recipe import BUILD_FILES

ARCHIVAL = ".git_archival.txt"


def build_text(project: Path) -> str:
    """All that the project's build files say."""
    files = (project / name for name in BUILD_FILES)
    return "\n".join(file.read_text("latin-1") for file in files if file.is_file())


def archival(project: Path, git: Git | None) -> str:
    """What `git archive` would have written, or nothing if the project has no use for it."""
    asks_git = re.search(r"(setuptools|flit|use).scm|hatch.vcs", build_text(project))
    if not git or not asks_git or (project / "PKG-INFO").exists():
        return ""
    is_tagged = re.match(r"([\w-]+-)?[vV]?\d", git.describe) and git.describe not in git.commit
    described = git.describe if is_tagged else f"0.0-1-g{git.commit[:7]}"
    return f"node: {git.commit}\ndescribe-name: {described}\n"
