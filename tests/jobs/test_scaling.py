"""A sweep that gives each task its own resources, on each kind of back end."""

import csv
import io
import re
import shlex
from datetime import datetime

import pytest

from tests.support import wait_until
from tests.support.cluster import intercept
from tests.support.mpi import mpi_environment

RANKS = r"""
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int one = 1, rank, all;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&one, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (!rank) printf("met %d\n", all);
    return MPI_Finalize();
}
"""
on_slurm = pytest.mark.parametrize("scheduler", ["slurm"], indirect=True)


def column(site, title, *arguments):
    rows = csv.DictReader(io.StringIO(site.rvce("compare", *arguments, "--csv").stdout))
    return [row[title] for row in rows]


@pytest.mark.parametrize("scheduler", ["slurm", "openpbs"], indirect=True)
def test_each_task_has_its_own_cpus_under_a_throttle_with_a_retry_and_a_dependent(site):
    site.run(
        """
        poll = 1s
        [sweep]
        seed = 1, 2
        n = 2, 1
        [job]
        cpus = ${n}
        array = %1
        snapshot = no
        retries = 1
        retry-on = 7
        [run]
        mkdir busy; sleep 0.2; rmdir busy
        [ $RVCE_TASK_ID$RVCE_ATTEMPT != 31 ] || exit 7
        echo $RVCE_CPUS > cpus-$RVCE_TASK_ID
        """,
        "--detach",
    )
    assert site.run("[job]\nafter = 1\n[run]\ncat cpus-*").stdout.split() == ["2", "1", "2", "1"]
    assert column(site, "cpus", 1) == ["2", "1", "2", "1"]
    assert column(site, "id", 1, "--sort", "cpus") == ["1_2", "1_4", "1_1", "1_3"]


@on_slurm
def test_slurm_gets_one_array_for_each_shape_as_the_dry_run_says(site, scheduler):
    calls = intercept(site.box, "sbatch")
    text = "[sweep]\nseed = 1, 2\nm = 1G, 200M, 1024M\n[job]\nmemory = ${m}\nhold = yes\n"
    text += "snapshot = no\n[run]\ntrue"
    promised = re.findall(r"sbatch (.*)", site.run(text, "--dry-run").stdout)
    site.submit(text)
    really = [re.sub("[0-9a-f]{16}", "TOKEN", call) for call in calls() if "test-only" not in call]
    assert [" ".join(shlex.split(line)).replace("/ID/", "/1/") for line in promised] == really

    def queue():
        return sorted(scheduler.run("squeue", "-h", "--array", "--format=%K:%m:%l").split())

    assert len(really) == 2
    site.rvce("job", "alter", 1, "time=5m")
    site.rvce("cancel", "1_2", "1_3")
    assert queue() == ["1:1G:5:00", "4:1G:5:00", "5:200M:5:00", "6:1G:5:00"]
    site.rvce("job", "alter", 1, "memory=300M")
    assert queue() == [f"{task}:300M:5:00" for task in (1, 4, 5, 6)]
    assert {row["resources"]["memory"] for row in site.json("compare", 1)} == {300 << 20}
    site.rvce("cancel", 1)
    wait_until(lambda: not queue())
    refused = site.run("[sweep]\nn = 0, 1\n[job]\ngpus = ${n}\n[run]\ntrue", code=125)
    assert "Slurm refused task 2 of the job" in refused.stderr
    assert len(site.json("status")) == 1
    site.run("poll = 1s\n[sweep]\nm = 99G, 1G\n[job]\nmemory = ${m}\n[run]\ntrue", code=125)
    assert column(site, "state", 2) == ["failed", "success"]


@on_slurm
def test_each_task_has_its_own_mpi_ranks_and_nodes(site):
    site.box.env |= mpi_environment("mpich")
    site.box.write("ranks.c", RANKS)
    site.box.write("runs.csv", "ranks,hosts\n3,2\n1,\n2,1\n")
    site.run(
        """
        poll = 1s
        [send]
        ranks.c
        [sweep]
        from = runs.csv
        [job]
        parallel = mpi
        ranks = ${ranks}
        nodes = ${hosts}
        [build]
        $MPICC ranks.c -o ranks
        [run]
        $RVCE_LAUNCH ./ranks
        echo on $SLURM_JOB_NUM_NODES
        [metrics]
        met = met (\\d+)
        on = on (\\d+)
        """
    )
    lines = site.rvce("compare", 1, "--sort", "ranks").stdout.splitlines()
    assert lines[0].split() == ["ID", "hosts", "RANKS", "NODES", "STATE", "TIME", "met", "on"]
    assert [line.split()[2:3] + line.split()[-2:] for line in lines[1:]] == [
        ["1", "1", "1"],
        ["2", "2", "1"],
        ["3", "3", "2"],
    ]


def test_the_builtin_queue_counts_each_tasks_own_cpus_and_gpus(local):
    local.rvce("queue", "apply", local.box.write("q.yaml", "resources: {cpus: 4, gpus: 3}"))
    local.box.write("runs.csv", "c,g\n1,2\n2,1\n3,\n1,1\n")
    sweep = "[sweep]\nfrom = runs.csv\n[job]\ncpus = ${c}\ngpus = ${g}\n"
    local.submit(sweep + '[run]\necho "$CUDA_VISIBLE_DEVICES"\nGATE')
    job = local.until("1", counts={"queued": 2, "running": 2})
    (host,) = local.json("hosts")
    assert (host["cpus_used"], host["gpus_used"]) == (3, 3)
    assert "3 CPUs" in job["tasks"][2]["reason"] and "GPU" in job["tasks"][3]["reason"]
    assert "job has 1" in local.rvce("exec", "1_1", "--cpus", 2, "--", "true", code=2).stderr
    local.open_gate()
    (job,) = local.json("wait", 1)
    assert [local.rvce("logs", f"1_{n}").stdout for n in (1, 2)] == ["0,1\n", "2\n"]
    spans = [[datetime.fromisoformat(it[k]) for k in ("started", "ended")] for it in job["tasks"]]
    held = sum(n * (b - a).total_seconds() for n, (a, b) in zip((1, 2, 3, 1), spans, strict=True))
    assert local.json("report")["total"]["cpu_hours"] == pytest.approx(held / 3600, abs=1e-4)
    refused = local.run("[sweep]\nc = 1, 5\n[job]\ncpus = ${c}\n[run]\ntrue", code=2)
    assert "task 2 of this job can never run" in refused.stderr


def test_limits_are_each_tasks_own_and_a_rerun_leaves_the_others_as_they_ran(local):
    local.give_cpus(4)
    text = """
        [sweep]
        from = runs.csv
        [job]
        memory = ${memory}
        time = ${limit}
        [run]
        python3 -c "import time; held = b'x' * (60 << 20); time.sleep($hold)"
        """
    local.box.write("runs.csv", "memory,limit,hold\n20M,1m,50\n500M,1s,50\n400M,,1.5\n")
    local.run(text, code=125)
    reasons = [task["reason"] for task in local.job(1)["tasks"]]
    assert "memory limit of 20" in reasons[0] and "limit of 1" in reasons[1] and not reasons[2]
    local.box.write("runs.csv", "memory,limit,hold\n200M,1m,1.5\n500M,1m,1.5\n300M,1m,1.5\n")
    local.rvce("job", "rerun", 1, "--failed")
    assert column(local, "memory", 1) == [str(size << 20) for size in (200, 500, 400)]
    assert column(local, "param_memory", "--name", "work") == ["200M", "500M", "400M"]
    assert column(local, "time_limit", "--name", "work") == ["60.0", "60.0", ""]


def test_a_rehearsal_scales_each_task_down_and_compare_says_what_they_had(local):
    local.give_cpus(4)
    text = "[sweep]\nn = 1, 2, 16\n[job]\nranks = ${n}\ncpus = 3\nnodes = ${n}\n"
    done = local.run(text + "[run]\necho had $RVCE_CPUS\n[metrics]\nhad = had (.)", "--local")
    assert "ranks 16 -> 4" in done.stderr and "ignoring nodes" in done.stderr
    rows = local.json("compare", 1)
    assert [(row["resources"], row["metrics"]["had"]) for row in rows] == [
        ({"cpus": cpus, "ranks": ranks}, str(cpus)) for cpus, ranks in ((3, 1), (2, 2), (1, 4))
    ]
