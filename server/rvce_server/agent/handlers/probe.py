"""Describes this machine for `rvce check --remote`. It runs nothing of the user's."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from rvce.core import limits
from rvce.core.messages.probe import Echo, Machine, Probe
from rvce.core.model.clusters import CLUSTERS
from rvce.core.model.spec import JobSpec
from rvce.core.wire.channel import Done
from rvce_server.agent.context import Context, Handlers
from rvce_server.backends.builtin.scheduler import machine
from rvce_server.runner import toolchain
from rvce_server.system import login
from rvce_server.system.mpi import identify_mpi

_VARIABLES = ("CC", "CXX", "FC", "MPICC", "MPICXX", "MPIFC")


def _probe(request: Probe, context: Context) -> Machine:
    env = dict(login.capture().env)
    has = machine.in_force(machine.stored_config(context.home)).resources

    def found(program: str) -> bool:
        return shutil.which(program, path=env.get("PATH")) is not None

    names = [request.backend] if request.backend in CLUSTERS else [*CLUSTERS]
    scheduler = next((name for name in names if found(CLUSTERS[name].submit)), None)
    if scheduler:
        from rvce_server.backends.cluster import commands
    system = os.uname()
    return Machine(
        name=system.nodename,
        os=system.sysname,
        release=_release() or system.release,
        architecture=system.machine,
        cpus=has.cpus or 1,
        memory=has.memory or 0,
        gpus=has.gpus or 0,
        free_disk=_free_disk(Path.home() / login.expand(request.dir, env)),
        python=platform.python_version(),
        compilers=_compilers(env),
        programs={program: found(program) for program in request.programs},
        mpi=_mpi(env) if found("mpiexec") else None,
        scheduler=scheduler,
        nodes=commands.nodes(scheduler, env) if scheduler else None,
    )


def _output(script: str, env: dict[str, str]) -> str:
    """Nothing, if it fails to answer: a scheduler or a licence server may be down."""
    try:
        return subprocess.run(
            ["/bin/sh", "-c", script], env=env, input=b"", capture_output=True, timeout=5
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _release() -> str | None:
    with contextlib.suppress(OSError, ValueError):
        if match := re.search(r'(?m)^PRETTY_NAME="?([^"\n]*)', Path("/etc/os-release").read_text()):
            return match[1]
    return None


def _free_disk(workspace: Path) -> int:
    existing = next(path for path in (workspace, *workspace.parents) if os.path.exists(path))
    return shutil.disk_usage(existing).free


def _compilers(env: dict[str, str]) -> dict[str, str]:
    """Those that a job would be given."""
    script = toolchain.step_prelude(JobSpec(), Path(), 1, 1)
    script += "".join(f'echo "${name}"\n' for name in _VARIABLES)
    found = {}
    for name, program in zip(_VARIABLES, _output(script, env).splitlines()):
        if program:
            version = re.search(r" (\d+\.[\d.]+)\s", _output(f"exec {program} --version", env))
            found[name] = f"{program} {version[1]}" if version else program
    return found


def _mpi(env: dict[str, str]) -> str:
    text = _output("exec mpiexec --version", env)
    version = re.search(r"\d+\.\d[\d.]*", text)
    name, _ = identify_mpi(text)
    return f"{name} {version[0]}" if version else name


def _echo(request: Echo, context: Context) -> Done:
    context.channel.skip_data(request.sent)
    context.channel.send_data(os.urandom(max(0, min(request.wanted, limits.FRAME_BYTES))))
    return Done()


HANDLERS: Handlers = {Probe: _probe, Echo: _echo}
