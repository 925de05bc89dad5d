"""Which MPI library this environment builds with, and the command that starts its ranks."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from rvce.core.errors import UsageError
from rvce.core.storage.records import Frozen
from rvce_server.runner.shell import UNBUFFERED
from rvce_server.system.mpi import identify_mpi

_PMI = {"openmpi": "pmix", "mpich": "pmi2"}
_INTEL_PMI = "I_MPI_PMI_LIBRARY"
_EXPORTED = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", *UNBUFFERED)


class Library(Frozen):
    flavour: str  # openmpi, mpich, or just mpi if it is neither
    mpiexec: str | None
    name: str = ""


def find_library(environment: Mapping[str, str]) -> Library:
    """The mpiexec must belong to `$MPICC`: `mpicc.mpich` goes with `mpiexec.mpich` beside it."""
    compiler = (environment.get("MPICC", "").split() or ["mpicc"])[0]
    folder, name = os.path.split(compiler)
    suffix = name.partition(".")[1] + name.partition(".")[2]
    names = [os.path.join(folder, launcher + suffix) for launcher in ("mpiexec", "mpirun")]
    mpiexec = next(filter(shutil.which, [*names, "mpiexec", "mpirun"]), None)
    name, flavour = identify_mpi(_output(mpiexec, "--version") if mpiexec else "")
    return Library(flavour, mpiexec, name)


def launch_settings(
    library: Library, ranks: int, cpus: int, environment: Mapping[str, str]
) -> dict[str, str]:
    """`RVCE_LAUNCH`, and any variable that it needs."""
    given = environment.get("RVCE_LAUNCH", "")
    if given.startswith("srun ") and (settings := _under_srun(library, given, environment)):
        return settings
    return {"RVCE_LAUNCH": " ".join(_mpiexec_command(library, ranks, cpus, environment))}


def _under_srun(library: Library, srun: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Nothing, if srun would start each rank as a world of its own."""
    settings, plugin = {"RVCE_LAUNCH": srun}, _PMI.get(library.flavour)
    if library.name == "Intel MPI":
        if not (client := environment.get(_INTEL_PMI) or _pmi2_library()):
            return {}
        settings[_INTEL_PMI] = client
        plugin = next((name for name in _PMI.values() if name in os.path.basename(client)), None)
    if not plugin or "SLURM_MPI_TYPE" in environment:
        return settings
    if re.search(rf"(?m)^(srun:)?\s*{plugin}$", _output("srun", "--mpi=list")):
        return settings | {"RVCE_LAUNCH": f"{srun} --mpi={plugin}"}
    none = re.search(r"MpiDefault *= *(none|\(null\))", _output("scontrol", "show", "config"))
    return {} if none else settings


def _pmi2_library() -> str | None:
    """Slurm's own, from where srun is installed."""
    prefix = glob.escape(
        os.path.dirname(os.path.dirname(os.path.realpath(shutil.which("srun") or "")))
    )
    folders = ("lib*", "lib*/slurm*", "lib*/*-linux-gnu", "lib*/*-linux-gnu/slurm*")
    found = (path for folder in folders for path in glob.glob(f"{prefix}/{folder}/libpmi2.so*"))
    return next(found, None)


def _output(*command: str) -> str:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, capture_output=True, timeout=60)
        return (done.stdout + done.stderr).decode(errors="replace")
    return ""


def _mpiexec_command(
    library: Library, ranks: int, cpus: int, environment: Mapping[str, str]
) -> list[str]:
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
