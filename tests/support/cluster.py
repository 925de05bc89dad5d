"""The schedulers that jobs are tested on, by name, and a way to come between rvce and them."""

import contextlib
import shutil

from tests.support import agent
from tests.support.pbs import Pbs
from tests.support.slurm import Sandbox

CLUSTERS = ("slurm", "torque", "openpbs")


def start(name, nodes=3):
    return Sandbox(nodes, requeue_wait=5) if name == "slurm" else Pbs(name)


@contextlib.contextmanager
def joined(box, scheduler):
    """Make `box` a login node of `scheduler`. Gives the value for `backend`."""
    if isinstance(scheduler, Pbs):
        _put_first(box, scheduler.folder)
        agent.install(box.home, with_parts=True)
        yield "pbs"
        return
    box.env |= scheduler.env
    try:
        yield "slurm"
    finally:
        scheduler.reset()


def intercept(box, program, script=""):
    """Run shell text before each call of `program`, which it knows as `$real`.

    Returns a function that gives the arguments of the calls so far.
    """
    folder = box.root / "intercepted"
    others = [each for each in box.env["PATH"].split(":") if each != str(folder)]
    real, calls = shutil.which(program, path=":".join(others)), folder / f"{program}.calls"
    folder.mkdir(exist_ok=True)
    calls.touch()
    draft = folder / "draft"
    draft.write_text(f'#!/bin/sh\nreal={real}\necho "$*" >>{calls}\n{script}\nexec $real "$@"\n')
    draft.chmod(0o755)
    draft.rename(folder / program)
    _put_first(box, folder)
    return lambda: calls.read_text().splitlines()


def _put_first(box, folder):
    """In the profile too, because /etc/profile may set the PATH afresh."""
    if not box.env["PATH"].startswith(f"{folder}:"):
        box.env["PATH"] = f"{folder}:{box.env['PATH']}"
        with open(box.home / ".profile", "a") as profile:
            profile.write(f"PATH={folder}:$PATH\n")
