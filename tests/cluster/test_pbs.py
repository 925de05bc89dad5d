"""What is particular to PBS, on stand-ins and on the qsub that comes with Slurm."""

import subprocess

import pytest

from tests.support import need, wait_until

both = pytest.mark.parametrize("site", ["torque", "openpbs"], indirect=True)


@both
def test_status_hosts_and_queues(site):
    first = site.submit("[job]\nnodes = 3\nranks = 3\ncpus = 4\n[run]\nGATE")
    assert site.reaches(first, "running")["backend_id"] == "101.head.example"
    second = site.submit("[job]\nqueue = short\n[run]\ntrue")
    site.reaches(second, "queued", "Insufficient amount of resource")
    queues = [(q["name"], q["running"], q["waiting"]) for q in site.json("queue", "list")]
    assert queues == [("batch", 1, 0), ("short", 0, 1)]
    assert [host["state"] for host in site.json("hosts")] == ["full"] * 3

    site.rvce("job", "alter", second, "queue=batch", "time=5m", "priority=P1")
    waiting = site.scheduler.jobs[1]
    assert (waiting.options["-q"], waiting.options["-p"]) == ("batch", "50")
    assert waiting.resources == {"walltime": "00:05:00"}
    assert "operator" in site.rvce("job", "start", second, code=125).stderr
    site.rvce("cancel", second)
    assert waiting.over


@both
def test_the_node_file_has_a_line_for_each_rank(site):
    done = site.run('[job]\nnodes = 2\nranks = 4\ncpus = 2\n[run]\ncat "$RVCE_NODEFILE"')
    assert done.stdout.split() == ["n1", "n1", "n2", "n2"]


@both
@pytest.mark.parametrize("array", ["4", "0,3,7-8", "2-6:2%1"])
def test_any_array_is_taken(site, array):
    id = site.submit(f"[job]\narray = {array}\n[run]\necho $RVCE_TASK_ID >> tasks")
    site.submit(f"[job]\nafter = {id}\n[run]\nsort tasks | tr -d '\\n' > seen")
    assert site.appears("seen") == {"4": "4", "0,3,7-8": "0378", "2-6:2%1": "246"}[array]


@both
def test_with_history_a_qdel_is_a_cancel(site):
    site.scheduler.history = True
    waiting = site.submit("[job]\nstart = +1h\n[run]\ntrue")
    running = site.submit("[run]\nsleep 300")
    site.reaches(running, "running")
    for id in (waiting, running):
        subprocess.run(["qdel", site.job(id)["backend_id"]], env=site.box.env, check=True)
        site.reaches(id, "cancelled", "PBS")


@both
def test_after_any_outlives_a_job_that_is_deleted_before_it_runs(site):
    first = site.submit("[job]\nhold = yes\n[run]\ntrue")
    second = site.submit(f"[job]\nafter-any = {first}\n[run]\ntrue")
    site.rvce("cancel", first)
    wait_until(lambda: site.scheduler.jobs[1].over)
    site.reaches(second, "success")


def test_slurms_own_qsub(site):
    need("qsub")
    site.backend = "pbs"
    id = site.submit(
        "[job]\nhold = yes\ncpus = 2\ntime = 5m\n[run]\necho hi > out\nexit 3\n[fetch]\nout"
    )
    slurm_id = site.job(id)["backend_id"]
    assert site.scheduler.run("squeue", "-h", "-o", "%i %C %l").split() == [slurm_id, "2", "5:00"]
    site.rvce("job", "release", id)
    site.rvce("resume", code=3)
    assert (site.box.work / "out").read_text() == "hi\n"

    id = site.submit("[job]\nstart = +1h\n[run]\ntrue")
    site.rvce("job", "hold", id)
    site.rvce("cancel", id)
    assert site.scheduler.run("squeue", "--noheader") == ""
    assert [host["name"] for host in site.json("hosts")] == ["n1", "n2", "n3"]
