"""How the rest of the runner reaches a job's environment."""

from __future__ import annotations

import shlex
from pathlib import Path

from rvce.core.errors import PythonNeededError
from rvce.core.model.spec import JobSpec
from rvce.core.storage import journal
from rvce_server.runner.environments.places import Installed, Places, overlay_of, setting
from rvce_server.store.job import Job
from rvce_server.system import parts

# Batch scripts and `set -u` would trip over a venv's own `activate`, and a step needs no prompt.
_ACTIVATE = """export VIRTUAL_ENV=%s; export PATH="$VIRTUAL_ENV/bin:$PATH"; unset PYTHONHOME
[ -e "$VIRTUAL_ENV/shared" ] || { echo "rvce: its Python environment has gone" >&2; exit 69; }
hash -r
"""


def require_settled(spec: JobSpec) -> None:
    """It runs under the workspace's lock, so it only looks at what a survey has left."""
    if not Places(parts.rvce_home()).is_settled(spec):
        raise PythonNeededError(spec.python)


def recompiles(spec: JobSpec) -> bool:
    """Whether the workspace has modules that were compiled with another `[setup]` or `[env]`."""
    places = Places(parts.rvce_home())
    last = journal.first(places.installed_from(spec.workspace) / "installed", Installed)
    if not (last and last.modules) or last.setting == setting(spec):
        return False
    recipe = places.recipe(spec.python)  # if it is new, the job is judged again once it is known
    return bool(recipe and any(project.is_built for project in recipe.projects))


def prelude(job: Job, script: Path) -> str:
    """Shell for after `[setup]`, which enters the environment. The build's makes it first."""
    text = _ACTIVATE % shlex.quote(str(overlay_of(job)))
    if script.parent != job.build_folder():
        return text
    program = parts.python_command("rvce_server.runner.environments.build")
    return f"{shlex.join([*program, str(job.home), job.id])} || exit\n{text}"


def is_ready(job: Job) -> bool:
    """Whether the job could run again without a build."""
    return (overlay_of(job) / "shared").exists()


def share(built: Job, other: Job) -> None:
    """Give `other` a copy of the environment that the build of `built` made. Safe to repeat."""
    from rvce_server.runner.environments import overlay

    if is_ready(built):
        overlay.copy(overlay_of(built), overlay_of(other))
