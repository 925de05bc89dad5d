"""`rvce run SCRIPT`: an existing batch script, on its own scheduler and elsewhere."""

import pytest

from rvce.client.run import script_output
from rvce.client.run.programs import batch_script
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r\r\n", "\r"])
def test_a_script_is_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    for text in (SBATCH + "echo café\n", "# no #! line\n" + PBS):
        (tmp_path / "job").write_bytes(text.replace("\n", line_end).encode(encoding))
        assert adopted(batch_script(tmp_path / "job"), "builtin") == adopted(text, "builtin")


def test_a_script_keeps_a_cr_within_a_line_and_bytes_that_are_not_text(tmp_path):
    data = b"#!/bin/sh\ntr -d '\r' < caf\xe9\n\0"
    (tmp_path / "job").write_bytes(data)
    script = adopted(batch_script(tmp_path / "job"), "builtin").script
    assert script.encode(errors="surrogateescape") == data


@pytest.mark.parametrize("directive", ["--array=9-1", '-J "open', "hetjob", "--signal=B:NOPE"])
def test_a_bad_directive_is_named_with_its_line(directive):
    with pytest.raises(DescriptionError, match=f"line 2 of the script, at .*{directive}"):
        adopted(f"#!/bin/sh\n#SBATCH {directive}\n", "slurm")


@pytest.mark.parametrize("indent", ["", "  "])
def test_a_pbs_directive_goes_on_over_several_lines(indent):
    script = f"{indent}#PBS -N long \\\n -q batch \\\n -A lab\n"
    spec = adopted(script, "pbs")
    assert (spec.name, spec.queue, spec.account) == ("long", "batch", "lab")
    with pytest.raises(DescriptionError, match="line 4 of the script"):
        adopted(f"{script}#PBS stray\n", "pbs")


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


def test_a_script_that_requeues_itself_goes_on_under_its_own_id(site):
    script = (
        "#!/bin/sh\necho $SLURM_JOB_ID:$SLURM_RESTART_COUNT\n"
        '[ "$SLURM_RESTART_COUNT" ] || { trap "" TERM; scontrol requeue $SLURM_JOB_ID; }\n'
    )
    said = run_script(site, script).stdout.split()
    job = site.job("1")
    assert (said, job["attempt"]) == ([f"{job['backend_id']}:{n}" for n in ("", 1)], 2)


@pytest.mark.parametrize("site", CLUSTERS, indirect=True)
def test_a_script_outlives_its_node_unless_it_says_not_to(site):
    site.box.write(
        "job.sh", "#!/bin/sh\necho $RVCE_ATTEMPT >> attempts\n[ -e once ] || sleep 300\n"
    )
    id = site.run("", "job.sh", "--detach").stdout.strip()
    site.appears("attempts")
    first = site.job(id)
    (site.workspace / "once").touch()
    site.scheduler.kill_node(first["host"] if site.backend == "slurm" else "n1", tell=True)
    site.rvce("wait", id)
    assert (site.appears("attempts"), site.job(id)["backend_id"]) == ("1\n2\n", first["backend_id"])

    site.box.write("job.sh", "#!/bin/sh\n#SBATCH --no-requeue\ntrue\n")
    dry = site.run("", "job.sh", "--dry-run")
    assert (" --no-requeue " if site.backend == "slurm" else " -r n ") in dry.stdout + dry.stderr


def test_a_script_needs_no_description_and_its_output_files_come_back(site):
    config = site.box.home / ".config/rvce/config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text("hosts:\n  login: {command: env, poll: 1s}\n")
    (site.box.work / "job.desc").unlink()
    script = "#!/bin/sh\n#SBATCH -J a[1] -o logs/%x-%j.out -e err\necho $SLURM_JOB_ID; echo e >&2\n"
    dry = site.rvce("run", site.box.write("job.sh", script), "--host", "login", "--dry-run")
    assert "sbatch --parsable" in dry.stdout
    done = site.rvce("run", "job.sh", "--host", "login")
    id = done.stdout.strip()
    assert "warning" not in done.stderr
    assert (site.box.work / f"logs/a[1]-{id}.out").read_text() == f"{id}\n"
    assert (site.box.work / "err").read_text() == "e\n"

    site.rvce("run", site.box.write("plain.sh", "#!/bin/sh\n"), "--host", "local")
    site.rvce("job", "rerun", "2")
    assert site.job("2")["name"] == "plain.sh"


@pytest.mark.parametrize(
    ("site", "names"),
    [
        ("torque", ["old.e101", "old.o101"]),
        ("openpbs", [f"101.head.example.{n}" for n in ("ER", "OU")]),
    ],
    indirect=["site"],
)
def test_each_pbs_names_the_files_in_an_output_folder_in_its_own_way(site, names):
    run_script(site, "#PBS -N old -o logs/ -e head:$PBS_O_WORKDIR/logs/\necho hi\n")
    assert sorted(path.name for path in (site.box.work / "logs").iterdir()) == names


@pytest.mark.parametrize(
    ("directives", "globs"),
    [
        ("#SBATCH -D sub -o %A_%4a.%N -e /dev/null", ["sub/[0-9]*_[0-9]*.?*"]),
        ("#SBATCH -D /scratch -o out", []),
        ("#SBATCH -o ../out -e ~/err", []),
        ("#PBS -o $HOME/out", []),
    ],
)
def test_only_output_files_in_the_workspace_are_fetched(directives, globs):
    assert [rule.source for rule in script_output.rules(JobSpec(script=directives))] == globs


def overruled(text, backend, resources, **fields):
    keys = [key for key, value in vars(resources).items() if value] + list(fields)
    given = dict.fromkeys(keys, "as typed")
    return adopt(JobSpec(backend=backend, script=text, resources=resources, given=given, **fields))


def test_the_job_option_wins_over_directives():
    spec = overruled(SBATCH, "slurm", Resources(ranks=8, memory=1 << 30, time=60), queue="debug")
    assert " ".join(spec.extra) == "--cpus-per-task 2 --mail-type END --ntasks=8"
    assert (spec.queue, spec.resources) == ("debug", Resources(memory=1 << 30, time=60))
    spec = overruled(SBATCH, "builtin", Resources(cpus=1))
    assert spec.resources == Resources(cpus=1, ranks=2, time=1800, memory=200 << 20)
    spec = overruled(PBS, "pbs", Resources(time=60))
    assert (spec.resources.time, "walltime" in " ".join(spec.extra)) == (60, False)
    spec = overruled(PBS, "pbs", Resources(nodes=3))
    assert spec.resources == Resources(cpus=2, ranks=6, nodes=3, memory=1 << 30, time=90)
    assert " ".join(spec.extra) == "-p -5 -l walltime=90"
