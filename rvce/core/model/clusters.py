"""The cluster back ends, and the little that is known of them outside `backends/cluster/`."""

from __future__ import annotations

from typing import NamedTuple


class ClusterKind(NamedTuple):
    title: str
    submit: str  # the program whose presence shows that a host has this scheduler
    directive: str  # what follows the `#` in its batch scripts
    submit_dir: str  # the variable that names the folder which a script was submitted from
    starts_ranks: bool  # it has its own launcher, so MPI jobs need no mpiexec


#: By the name in `backend =`. Slurm is first, since its hosts often have a `qsub` too.
CLUSTERS = {
    "slurm": ClusterKind("Slurm", "sbatch", "SBATCH", "SLURM_SUBMIT_DIR", starts_ranks=True),
    "pbs": ClusterKind("PBS", "qsub", "PBS", "PBS_O_WORKDIR", starts_ranks=False),
}
BY_DIRECTIVE = {kind.directive: name for name, kind in CLUSTERS.items()}
DIRECTIVE = f"#({'|'.join(BY_DIRECTIVE)})\\s"  # a pattern for the start of any one


def starts_ranks(backend: str | None) -> bool:
    """Whether the back end sets `$RVCE_LAUNCH` itself."""
    return backend in CLUSTERS and CLUSTERS[backend or ""].starts_ranks
