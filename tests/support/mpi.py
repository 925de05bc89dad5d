"""Settings that let MPI jobs run on few cores, and over loopback or shared memory only."""

from tests.support import need

_QUIET = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "UCX_TLS": "self,sm",
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
}


def mpi_environment(library):
    """`library` is openmpi or mpich."""
    need(f"mpicc.{library}", f"mpifort.{library}", f"mpiexec.{library}", "gfortran")
    return _QUIET | {"MPICC": f"mpicc.{library}", "MPIFC": f"mpifort.{library}"}
