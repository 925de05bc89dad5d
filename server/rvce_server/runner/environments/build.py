"""The program that gives a job its environment. The build's shell runs it after `[setup]`."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

from rvce.core.errors import FileError, RvceError
from rvce.core.storage import durable
from rvce_server.runner import toolchain
from rvce_server.runner.environments import shadows, shared
from rvce_server.runner.environments.interpreter import Interpreter, say, site_packages
from rvce_server.runner.environments.overlay import Overlay
from rvce_server.runner.environments.places import Places, overlay_of
from rvce_server.runner.environments.projects import ProjectError, Projects
from rvce_server.store.job import Job
from rvce_server.store.store import Store


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a cancel tidies up
    job = Store(Path(sys.argv[1])).open(sys.argv[2])
    places = Places(job.home)
    try:
        _build(job, places)
    except (RvceError, OSError) as error:
        places.unsettle(job.spec.python)
        is_own = isinstance(error, ProjectError)
        what = (
            "project could not be installed" if is_own else "Python environment could not be made"
        )
        say(f"the {what}: {durable.explained(error)}")
        return os.EX_UNAVAILABLE
    return 0


def _build(job: Job, places: Places) -> None:
    recipe = places.recipe(job.spec.python)
    if not recipe:
        raise FileError(f"its requirements have gone from {places.recipes}. Run the job again.")
    python = Interpreter(places, recipe.interpreter)
    os.chdir(toolchain.built_in(job))  # after any `cd`
    installer = shared.Installer(places, python, recipe, job.spec.python)
    projects = Projects(job, installer)
    stubs = projects.install()
    with shared.ensured(installer, stubs) as (folder, made):
        overlay = Overlay(overlay_of(job), folder, made.at)
        if any(project.is_built for project in recipe.projects):
            overlay.add_installed(projects.venv)
        for project, stub in zip(recipe.projects, stubs):
            if not project.is_built:
                overlay.add_application(Path(project.path).resolve(), stub.stem, stub.metadata)
        python.has_pip()  # for the job's own use
        overlay.finish(job.spec.workspace, job.run_folder(), python.pip_folder)
    own = [project.path for project in recipe.projects]
    for text in shadows.warnings(os.environ.get("PYTHONPATH", ""), site_packages(folder), own):
        job.warn(text)
