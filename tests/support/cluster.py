"""The schedulers that jobs are tested on, by name, and a way to come between rvce and them."""

import compileall
import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

from rvce.core.messages.parts import PARTS
from rvce.link.agent import bundle
from tests.support.box import Box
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
        shutil.copytree(_installed_agent().name, box.home, dirs_exist_ok=True)
        yield "pbs"
        return
    box.env |= scheduler.env
    try:
        yield "slurm"
    finally:
        scheduler.reset()


@functools.cache
def _installed_agent():
    """A home with every part of the agent, compiled, which saves a test about a second.

    Only the stand-ins use it. On Slurm and the builtin queue each part still comes on first use.
    """
    home, box = tempfile.TemporaryDirectory(), Box()
    try:
        box.describe("[remote]\nbackend = builtin")
        box.rvce("status")
        (agent,) = box.home.glob(".rvce/agent/[!.]*")
        for part in PARTS:
            for piece in bundle.part_messages(part):
                fields = piece.blob.split(b"\0")
                for name, content in zip(fields[::2], fields[1::2], strict=True):
                    (path := agent / name.decode()).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
        compileall.compile_dir(agent, quiet=1)
        copy = Path(home.name, agent.relative_to(box.home))
        shutil.copytree(agent, copy)
        for folder in copy.parents[:2]:
            folder.chmod(0o700)
    finally:
        box.close()
    return home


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
