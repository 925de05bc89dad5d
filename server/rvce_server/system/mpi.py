"""Telling MPI libraries apart."""

_MPI_LIBRARIES = (
    (("open mpi", "openrte", "open-mpi"), "Open MPI", "openmpi"),
    (("intel(r)",), "Intel MPI", "mpich"),
    (("hydra", "mpich"), "MPICH", "mpich"),
)


def identify_mpi(version: str) -> tuple[str, str]:
    """The name and flavour of the MPI library whose `mpiexec --version` printed this."""
    for signs, name, flavour in _MPI_LIBRARIES:
        if any(sign in version.lower() for sign in signs):
            return name, flavour
    return "mpiexec", "mpi"
