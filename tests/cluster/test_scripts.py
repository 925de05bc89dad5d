"""`rvce run SCRIPT`: an existing batch script, on its own scheduler and elsewhere."""

import pytest

from rvce.core.errors import DescriptionError
from rvce.core.model.spec import JobSpec, Resources, Tasks
from rvce_server.backends.cluster.scripts.adopt import adopt
from tests.support.cluster import CLUSTERS

SBATCH = """#!/bin/bash
#SBATCH --job-name="two words" -p main   # a comment

## SBATCH --mem=1T
#SBATCH -n2 --cpus-per-task 2 --mem-per-cpu=100 --time=30
#SBATCH -o %x-%j.log --array=1-9:4%2 --signal=B:USR1@90 --mail-type END
echo start
#SBATCH --nodes=9
"""
PBS = """#PBS -N old -q batch -p -5
#PBS -l select=2:ncpus=4:mpiprocs=2:mem=1gb -l walltime=90
#PBS -j oe -J 1-3
cd $PBS_O_WORKDIR
"""


def adopted(text, backend):
    return adopt(JobSpec(name="job.sh", backend=backend, script=text))


def test_its_own_scheduler_gets_the_directives_as_written():
    spec = adopted(SBATCH, "slurm")
    assert " ".join(spec.extra) == "-n2 --cpus-per-task 2 --mem-per-cpu=100 --mail-type END"
    assert (spec.name, spec.queue, spec.resources) == ("two words", "main", Resources(time=1800))
    assert spec.tasks == Tasks(((1, 9, 4),), throttle=2)
    assert (spec.checkpoint_signal, spec.checkpoint_before) == ("USR1", 90)
    assert adopt(spec) == spec
    expected = "-p -5 -l select=2:ncpus=4:mpiprocs=2:mem=1gb -l walltime=90"
    assert " ".join(adopted(PBS, "pbs").extra) == expected


def test_another_back_end_gets_the_resources_in_the_scripts_units():
    spec = adopted("\ufeff" + SBATCH.replace("\n", "\r\n"), "builtin")
    assert spec.resources == Resources(cpus=2, ranks=2, memory=400 << 20, time=1800)
    assert (spec.queue, spec.extra) == (None, ())
    expected = Resources(cpus=2, ranks=4, nodes=2, memory=1 << 30, time=90)
    assert adopted(PBS, "slurm").resources == expected


@pytest.mark.parametrize("directive", ["--array=9-1", '-J "open', "hetjob", "--signal=B:NOPE"])
def test_a_bad_directive_is_named_with_its_line(directive):
    with pytest.raises(DescriptionError, match=f"line 2 of the script, at .*{directive}"):
        adopted(f"#!/bin/sh\n#SBATCH {directive}\n", "slurm")


def run_script(site, text, *arguments, fetch="", **options):
    site.box.write("job.sh", text)
    return site.run(f"[fetch]\n{fetch}", "job.sh", *arguments, **options)


RANKS = """#!/bin/bash
#SBATCH -J ranks -n 2 -t 5
#SBATCH --output=logs/%x-%j.out
false
srun -l sh -c 'echo rank $SLURM_PROCID of $SLURM_NTASKS' | sed 's/.*rank/rank/' | sort
echo "$1" in "$SLURM_SUBMIT_DIR"
exit 3
"""


@pytest.mark.parametrize(
    ("site", "where"), [("slurm", ()), ("slurm", ("--local",)), ("torque", ())], indirect=["site"]
)
def test_an_sbatch_script_runs_unchanged(site, where):
    done = run_script(site, RANKS, *where, "--", "a $b", fetch="logs", code=3)
    *ranks, last = done.stdout.splitlines()
    assert ranks == ["rank 0 of 2", "rank 1 of 2"]
    assert last.startswith("a $b in /")
    (log,) = (site.box.work / "logs").glob("ranks-*.out")
    assert log.read_text() == done.stdout


@pytest.mark.parametrize("site", CLUSTERS, indirect=True)
def test_a_pbs_array_script_runs_unchanged(site):
    script = (
        "#PBS -S /bin/bash -N old -l walltime=300 -t 3,5 -v SIZE=9\n#PBS -j oe -o said\n"
        'cd $PBS_O_WORKDIR\necho ${PBS_ARRAYID}${BASH:+b} $SIZE $(wc -l < "$PBS_NODEFILE") >&2\n'
    )
    run_script(site, script, fetch="said-*")
    said = [(site.box.work / f"said-{index}").read_text() for index in (3, 5)]
    assert said == ["3b 9 1\n", "5b 9 1\n"]


def test_a_script_keeps_its_interpreter_and_its_array_indices(site):
    script = (
        "#!/usr/bin/env python3\n#SBATCH -a 2000,2007 -o %a.txt\nimport os\n"
        "print(*(os.environ[f'SLURM_ARRAY_TASK_{n}'] for n in ('ID', 'COUNT', 'MAX')))\n"
    )
    run_script(site, script, fetch="*.txt")
    assert (site.box.work / "2000.txt").read_text() == "2000 2 2007\n"


def test_a_script_that_checkpoints_and_requeues_itself(site):
    script = (
        "#!/bin/bash\n#SBATCH -t 1 --signal=B:USR1@58 --requeue\n"
        "[ ! -e saved ] || { echo resumed; exit; }\n"
        "trap 'touch saved; scontrol requeue $SLURM_JOB_ID' USR1\nsleep 300 & wait; wait\n"
    )
    assert "resumed" in run_script(site, script).stdout
    assert site.job("1")["attempt"] == 2
