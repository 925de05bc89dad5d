"""Which MPI library this environment builds with, and the command that starts its ranks."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from rvce.core.errors import UsageError
from rvce_server.runner.shell import UNBUFFERED
from rvce_server.system.mpi import identify_mpi

_PMI = {"openmpi": "pmix", "mpich": "pmi2"}
_EXPORTED = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", *UNBUFFERED)


@dataclass(frozen=True)
class Library:
    flavour: str  # openmpi, mpich, or just mpi if it is neither
    mpiexec: str | None


def find_library(environment: Mapping[str, str]) -> Library:
    """The mpiexec must belong to `$MPICC`: `mpicc.mpich` goes with `mpiexec.mpich` beside it."""
    compiler = (environment.get("MPICC", "").split() or ["mpicc"])[0]
    folder, name = os.path.split(compiler)
    suffix = name.partition(".")[1] + name.partition(".")[2]
    names = [os.path.join(folder, launcher + suffix) for launcher in ("mpiexec", "mpirun")]
    mpiexec = next(filter(shutil.which, [*names, "mpiexec", "mpirun"]), None)
    said = ""
    if mpiexec:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            asked = subprocess.run([mpiexec, "--version"], capture_output=True, timeout=60)
            said = asked.stdout.decode(errors="replace")
    return Library(identify_mpi(said)[1], mpiexec)


def launch_command(
    library: Library, ranks: int, cpus: int, environment: Mapping[str, str]
) -> list[str]:
    given = environment.get("RVCE_LAUNCH", "").split()
    if given[:1] == ["srun"]:
        chosen = "SLURM_MPI_TYPE" in environment or library.flavour not in _PMI
        return given if chosen else [*given, f"--mpi={_PMI[library.flavour]}"]
    if library.mpiexec is None:
        raise UsageError(
            "parallel = mpi, but there is no mpiexec on this machine's PATH. "
            "Load an MPI library in [setup], such as `module load openmpi`."
        )
    command = [library.mpiexec, "-n", str(ranks)]
    hosts = environment.get("RVCE_NODEFILE")
    if library.flavour != "openmpi":
        return [*command, "-f", hosts] if hosts and library.flavour == "mpich" else command
    if os.geteuid() == 0:  # as in most containers
        command.append("--allow-run-as-root")
    if hosts:
        names = [n for n in environment if n in _EXPORTED or n.startswith("RVCE_")]
        command += ["--hostfile", hosts, *(word for name in names for word in ("-x", name))]
    else:
        # The queue has granted the CPUs: Open MPI would count only whole cores, and would bind
        # every job on the machine to the same first ones.
        command.append("--oversubscribe")
    return [*command, "--bind-to", "none"] if cpus > 1 or not hosts else command
