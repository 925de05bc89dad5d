"""What sites and newer releases do to Slurm: a real cluster, with wrappers around its commands."""

import shutil

import pytest

from tests.support import need
from tests.support.cluster import CLUSTERS, intercept

FAILED = "echo 'sbatch: error: Batch job submission failed: %s' >&2; exit 1"


def test_a_step_has_the_whole_allocation_where_srun_reads_cpus_per_task(site):
    """22.05 reads only the second name, and other releases read the first."""
    newer = '[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK'
    intercept(site.box, "srun", newer)
    site.box.env |= {"SLURM_LABELIO": "1", "SLURM_EXACT": "1", "SLURM_STDOUTMODE": "/dev/null"}
    done = site.run(
        "[job]\nnodes = 1\nranks = 2\ncpus = 2\n[run]\necho $SLURM_CPUS_PER_TASK\n"
        "scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID | grep -o ' CPUs=[0-9]*'"
    )
    assert done.stdout.split() == ["2", "CPUs=4"]


@pytest.mark.parametrize("extra", ["", "extra = --export=NONE"])
def test_ranks_keep_their_variables_under_export_none(site, extra):
    site.box.env |= {} if extra else {"SBATCH_EXPORT": "NONE"}
    text = f"[env]\nX = kept\n[setup]\nexport Y=too\n[job]\nranks = 2\n{extra}\n"
    assert site.run(text + "[run]\n$RVCE_LAUNCH sh -c 'echo $X $Y'").stdout == "kept too\n" * 2
    site.box.write("job.sh", "#!/bin/sh\nsrun sh -c 'echo $X $Y'\n")
    assert site.run(text, "job.sh").stdout == "kept too\n" * 2


@pytest.mark.parametrize("site", CLUSTERS, indirect=True)
def test_a_refusal_that_sounds_like_a_passing_trouble_is_final(site):
    program = "sbatch" if site.backend == "slurm" else "qsub"
    said = f"echo '{program}: error: your connection to a project timed out; try again' >&2"
    calls = intercept(site.box, program, f"{said}; {FAILED % 'Unspecified error'}")
    assert "to a project timed out" in site.run("[run]\ntrue", code=125).stderr
    assert len(calls()) == 1


@pytest.mark.parametrize("site", CLUSTERS, indirect=True)
def test_a_wrapper_may_submit_a_copy_of_the_batch_file(site):
    copy = site.box.root / "copy"
    swap = (
        f'for w; do shift; case $w in *.sh) cp "$w" {copy}; w={copy};; esac; set -- "$@" "$w"; done'
    )
    intercept(site.box, "sbatch" if site.backend == "slurm" else "qsub", swap)
    id = site.submit("[job]\nnodes = 3\nranks = 3\ncpus = 4\n[run]\nGATE")
    waiting = site.submit("[job]\nnodes = 3\nranks = 3\n[run]\ntrue")
    site.reaches(waiting, "queued", "Resources" if site.backend == "slurm" else "Insufficient")
    assert site.job(id)["state"] == "running"


def test_a_home_that_the_nodes_cannot_see_is_named(site):
    need("unshare")
    hide = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"')
    site.scheduler.kill_node("n3")
    site.scheduler.start_node("n3", within=(*hide, site.box.home))
    try:
        said = site.run("[job]\nextra = --nodelist=n3\n[run]\ntrue", code=125).stderr
    finally:
        site.scheduler.kill_node("n3")
    assert f"probably its node cannot see {site.box.home}/.rvce. Set RVCE_HOME" in said
    assert "on n3: its batch job ended as FAILED (" in said


@pytest.mark.parametrize("site", ["slurm", "torque"], indirect=True)
def test_compute_nodes_may_have_a_python_of_their_own(site):
    foreign = site.box.home / "foreign"
    foreign.write_bytes(b"\x7fELF\2\1\1" + bytes(9) + b"\2\0\xb7\0" + bytes(100))
    foreign.chmod(0o755)
    site.remote["node-python"] = "~/foreign"
    said = site.run("[run]\ntrue", code=125).stderr
    assert "Exec format error" in said
    assert "`node-python`" in said

    own = site.box.home / "py thon"
    own.symlink_to(shutil.which("python3", path="/usr/bin") or need("python3"))
    site.remote["node-python"] = own
    site.box.write("job.sh", "#!/bin/sh\nps -o args= -p $PPID\nrvce exec -- echo inner\n")
    ran, inner = site.run("", "job.sh").stdout.splitlines()
    assert (ran.startswith(f"{own} -I"), inner) == (True, "inner")


LAUNCH = "[job]\nparallel = mpi\nranks = 2\n[run]\necho $RVCE_LAUNCH; echo $I_MPI_PMI_LIBRARY"


def test_an_mpi_plugin_that_srun_lacks_is_not_forced(site):
    need("mpiexec")
    assert "--mpi=pmix" in site.run(LAUNCH).stdout
    intercept(site.box, "srun", '[ "$1" != --mpi=list ] || { echo "\tnone\n\tpmi2"; exit; }')
    assert site.run(LAUNCH).stdout.startswith("mpiexec -n 2")
    intercept(site.box, "scontrol", "echo 'MpiDefault = cray_shasta'; exit")
    launch = site.run(LAUNCH).stdout
    assert launch.startswith("srun")
    assert "--mpi" not in launch


def test_intel_mpi_is_given_slurms_pmi_library(site):
    """The mpiexec here only gives Intel's answer to `--version`."""
    intercept(site.box, "mpiexec", "echo 'Intel(R) MPI Library for Linux* OS, Version 2021'; exit")
    launch, library = site.run(LAUNCH).stdout.splitlines()
    assert launch.endswith("--mpi=pmi2")
    assert "/libpmi2.so" in library
    launch, library = site.run(
        f"[env]\nI_MPI_PMI_LIBRARY = /a/libpmix.so\n{LAUNCH}"
    ).stdout.splitlines()
    assert (launch.split()[-1], library) == ("--mpi=pmix", "/a/libpmix.so")


def test_check_reports_the_scheduler_that_backend_names(site):
    need("qsub")
    for site.backend in ("slurm", "pbs"):
        site.describe("[run]\ntrue")
        assert f'"scheduler": "{site.backend}"' in site.rvce("check", "--remote", "--json").stdout


def test_an_sbatch_that_says_yes_and_queues_nothing_is_not_asked_for_ever(site):
    calls = intercept(site.box, "sbatch", "echo 'would start soon'; exit 0")
    assert "no id: would start soon" in site.run("[run]\ntrue", code=125).stderr
    assert len(calls()) == 2
