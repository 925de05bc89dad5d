"""What lets one description build and start on any machine: compilers, a header, a launch command.

`[setup]` may load modules that change all of these, so the choices are made by shell text that
runs after it. A job that is neither parallel nor traced starts no process for them.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from pathlib import Path

from rvce.core.model.clusters import starts_ranks
from rvce.core.model.spec import JobSpec
from rvce.core.storage import durable
from rvce_server.store.job import Job
from rvce_server.system import parts

_PARALLEL, _TRACING = "rvce_server.runner.parallel", "rvce_server.runner.tracing"

_SNAPSHOTS, _METRICS = "rvce_server.runner.snapshots", "rvce_server.runner.metrics"

# Cray's wrappers are the only compilers that link its MPI.
_COMPILERS = """\
_rvce_pick() { for _rvce in "$@"; do command -v "$_rvce" >/dev/null && return; done; return 1; }
[ -z "${CRAYPE_VERSION-}" ] || export CXX="${CXX:-CC}" FC="${FC:-ftn}" \
MPICC="${MPICC:-cc}" MPICXX="${MPICXX:-CC}" MPIFC="${MPIFC:-ftn}"
""" + "".join(
    f'[ -n "${{{name}-}}" ] || ! _rvce_pick {programs} || export {name}="$_rvce"\n'
    for name, programs in (
        ("CC", "cc gcc clang icx"),
        ("CXX", "c++ g++ clang++ icpx"),
        ("FC", "gfortran ifx ifort flang nvfortran"),
        ("MPICC", "mpicc mpiicx"),
        ("MPICXX", "mpicxx mpic++ mpiicpx"),
        ("MPIFC", "mpifort mpif90 mpiifx"),
    )
)


def parts_needed(spec: JobSpec) -> list[str]:
    """What a submit must `require`, since the runner cannot fetch."""
    ranks = max([spec.resources.ranks or 1, *(step.ranks or 1 for step in spec.steps)])
    parallel = spec.parallel or ranks > 1 or (spec.resources.gpus and spec.steps)
    needed: dict[str, object] = {_PARALLEL: parallel, _TRACING: spec.trace.kinds}
    needed |= {_SNAPSHOTS: spec.snapshot, _METRICS: bool(spec.metrics or spec.notify)}
    needed["rvce_server.runner.checkpoints"] = spec.checkpoints
    needed["rvce_server.runner.environments"] = spec.python
    return [part for part, why in needed.items() if why]


def built_in(job: Job) -> Path:
    """The folder that a job builds in: the workspace, unless its files were set aside."""
    origin = job.submission.origin
    return job.run_folder() if origin and origin.aside else Path(job.spec.workspace)


def build_prelude(spec: JobSpec, top: Path) -> str:
    """Shell for between `[setup]` and `[build]`. `top` is the folder that the job builds in."""
    text = _common(spec, top, building=True)
    if spec.parallel:
        return text + _prepare("build", spec.parallel, top)
    write_header(include_folder(top))
    return text


def step_prelude(spec: JobSpec, top: Path, ranks: int, cpus: int) -> str:
    """Shell for between `[setup]` and a step that has `ranks` ranks of `cpus` CPUs each."""
    text = _common(spec, top, building=False)
    if spec.parallel or ranks > 1:
        return text + _prepare("step", spec.parallel or "", ranks, cpus)
    return text if starts_ranks(spec.backend) else f"{text}export RVCE_LAUNCH=\n"


def include_folder(top: Path) -> Path:
    return top / ".rvce" / "include"


def python_folder(workspace: str) -> Path:
    """Once a workspace has had a snapshot, this holds what redirects editable installs."""
    return Path(workspace, ".rvce", "python")


def write_header(folder: Path, parallel: str = "none") -> None:
    """An unchanged header keeps its time, so that `make` rebuilds nothing."""
    system = os.uname()
    facts = {
        "OS": system.sysname.lower(),
        "ARCH": {"amd64": "x86_64", "arm64": "aarch64"}.get(system.machine, system.machine),
        "BYTE_ORDER": sys.byteorder,
        "PARALLEL": parallel,
    }
    text = "/* Written by rvce for this machine. */\n"
    for name, value in facts.items():
        word = "".join(c if c.isalnum() else "_" for c in value.upper())
        text += f'#define RVCE_{name} "{value}"\n#define RVCE_{name}_{word} 1\n'
    text += f"#define RVCE_HAS_MPI {int('mpi' in parallel)}\n"
    text += f"#define RVCE_HAS_PVM {int(parallel == 'pvm')}\n"
    header = folder / "rvce_platform.h"
    with contextlib.suppress(OSError):
        if header.read_bytes() == text.encode():
            return
    durable.private_folder(folder)
    durable.write_file(header, text.encode(), flush=False)


def _common(spec: JobSpec, top: Path, *, building: bool) -> str:
    include = shlex.quote(str(include_folder(top)))
    text = f'{_COMPILERS}export CPATH={include}"${{CPATH:+:$CPATH}}"\n'
    hook = shlex.quote(str(python_folder(spec.workspace)))
    text += f'[ ! -d {hook} ] || export PYTHONPATH={hook}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
    for kind in sorted({"mpi", "pvm"}.intersection(spec.trace.kinds)):
        from rvce_server.runner.tracing import preload

        text += preload.prelude(kind, building=building)
    return text


def _prepare(*arguments: object) -> str:
    """Run the parallel part in the job's own environment, and obey the shell that it prints."""
    command = shlex.join([*parts.python_command(f"{_PARALLEL}.prepare"), *map(str, arguments)])
    return f'_rvce=$({command} $$) || exit\neval "$_rvce"\n'
