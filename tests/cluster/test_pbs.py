"""What is particular to PBS, on stand-ins and on the qsub that comes with Slurm."""

import itertools
import subprocess

import pytest

from tests.support import need, wait_until
from tests.support.cluster import CLUSTERS, intercept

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


def native(site, *command):
    subprocess.run(command, env=site.box.env, check=True)


@both
@pytest.mark.parametrize("history", [True, False])
def test_a_deleted_job_is_not_run_again(site, history):
    site.scheduler.history = history
    running = site.submit("[job]\nretries = 2\n[run]\necho ran >> runs\nsleep 301")
    waiting = site.submit("[job]\nretries = 2\nstart = +1h\n[run]\necho ran >> runs")
    site.appears("runs")
    native(site, "qdel", *(site.job(id)["backend_id"] for id in (running, waiting)))
    wait_until(lambda: not site.alive("sleep 301"))
    wait_until(lambda: site.job(running)["state"] not in ("running", "unknown"))
    site.reaches(running, "cancelled", "PBS")
    if not history:
        site.reaches(waiting, "unknown")
        site.let_time_pass(30)
    site.reaches(waiting, *(("cancelled", "PBS") if history else ("failed", "it was deleted")))
    assert (len(site.scheduler.jobs), site.appears("runs")) == (2, "ran\n")


@both
def test_after_any_outlives_a_native_qdel(site):
    site.scheduler.history = True
    first = site.submit("[job]\nhold = yes\n[run]\ntrue")
    second = site.submit(f"[job]\nafter-any = {first}\n[run]\ntrue")
    native(site, "qdel", site.job(first)["backend_id"])
    site.rvce("wait", second)
    wait_until(lambda: all(job.over for job in site.scheduler.jobs))


@both
@pytest.mark.parametrize("history", [True, False])
def test_a_parent_may_end_just_as_its_dependent_is_submitted(site, history):
    site.scheduler.history = history
    first = site.submit("[run]\nGATE")
    gone = "while qstat -f 101.head.example 2>&1 | grep -q 'job_state = [QRE]'; do sleep 0.05; done"
    intercept(site.box, "qsub", f'touch "$HOME/gate"; {gone}')
    site.submit(f"[job]\nafter = {first}\n[run]\necho ran >> runs")
    assert site.appears("runs") == "ran\n"
    site.rvce("wait", "2")


@pytest.mark.parametrize("site", ["torque"], indirect=True)
def test_ranks_share_the_nodes_that_torque_has(site):
    site.scheduler.nodes = {"n1": 16, "n2": 4}
    job = '[job]\nranks = {}\ncpus = 2\n[run]\necho $(uniq -c "$RVCE_NODEFILE")'
    assert site.run(job.format(4)).stdout == "4 n1\n"
    assert site.run(job.format(10)).stdout == "8 n1 2 n2\n"


@both
def test_running_out_of_memory_is_retried_as_such(site):
    hog = "python3 -c 'import time; kept = b\"x\" * (400 << 20); time.sleep(300)' 2>&1 | tail -n1"
    job = "[job]\nmemory = 200M\nretries = 1\nretry-on = memory\n[run]\n"
    site.run(f"{job}[ $RVCE_ATTEMPT = 2 ] || {hog}")
    assert "memory" in site.rvce("job", "history", "1").stdout
    site.run(f"{job}exit 3", code=3)
    assert site.job("2")["attempt"] == 1


@pytest.mark.parametrize("site", ["torque"], indirect=True)
def test_a_restarted_moms_exit_status_0_is_no_success(site):
    first = site.submit("[run]\necho ran > up\nsleep 300")
    ids = [site.submit(f"[job]\n{k} = {first}\n[run]\ntrue") for k in ("after", "after-fail")]
    site.appears("up")
    site.scheduler.restart_mom()
    assert "lost" in site.rvce("wait", first, code=125).stderr
    site.reaches(ids[0], "cancelled", f"it needed job {first} to succeed")
    site.rvce("wait", ids[1])


@pytest.mark.parametrize("site", ["openpbs"], indirect=True)
def test_an_openpbs_that_cannot_throttle_is_given_small_arrays_in_turn(site):
    site.scheduler.version = "20.0.1"
    site.run("[job]\narray = 1-5%2\n[run]\necho + >> log; sleep 0.3; echo - >> log")
    signs = site.appears("log").split()
    assert len(signs) == 10
    assert max(itertools.accumulate(int(f"{sign}1") for sign in signs)) <= 2


@both
def test_an_array_that_has_begun_is_held_and_throttled_tasks_are_not(site):
    id = site.submit("[job]\narray = 1-3%1\n[run]\nGATE")
    site.reaches(f"{id}_1", "running")
    reason = "limit on running tasks" if site.scheduler.torque else "Insufficient"
    site.reaches(f"{id}_2", "queued", reason)
    site.rvce("job", "hold", id)
    site.open_gate()
    site.reaches(id, "held")
    assert [job.held for job in site.scheduler.jobs[1:]] == [True, True]
    site.rvce("job", "release", id)
    site.rvce("wait", id)
    assert len(site.scheduler.jobs) == 3


@pytest.mark.parametrize("site", CLUSTERS, indirect=True)
@pytest.mark.parametrize("array", ["", "array = 1-2"])
def test_release_lifts_the_schedulers_own_hold(site, array):
    id = site.submit(f"[job]\nstart = +1h\n{array}\n[run]\ntrue")
    hold = ["qhold"] if site.backend == "pbs" else ["scontrol", "uhold"]
    native(site, *hold, site.job(id)["backend_id"])
    site.reaches(id, "held")
    assert "released" in site.rvce("job", "release", id).stderr
    wait_until(lambda: site.job(id)["reason"].partition(" ")[0] in ("waiting", "BeginTime"))
    assert site.job(id)["state"] == "queued"


@both
def test_alter_keeps_within_the_limits_of_both_queues(site):
    id = site.submit("[job]\nhold = yes\ntime = 1h\n[run]\nGATE")
    (job,) = site.scheduler.jobs
    for queue, time, walltime in (("short", "5m", "00:05:00"), ("batch", "2h", "02:00:00")):
        site.rvce("job", "alter", id, f"queue={queue}", f"time={time}")
        assert (job.options["-q"], job.resources["walltime"]) == (queue, walltime)
    site.rvce("job", "alter", id, "queue=short", "time=30m", code=125)
    assert (job.options["-q"], job.resources["walltime"]) == ("batch", "02:00:00")

    site.rvce("job", "release", id)
    site.reaches(id, "running")
    site.rvce("job", "alter", id, "time=1h")
    assert "Unauthorized" in site.rvce("job", "alter", id, "time=3h", code=125).stderr
    assert job.resources["walltime"] == "01:00:00"


@both
def test_a_walltime_that_the_queue_set_is_a_timeout(site):
    site.scheduler.history, site.scheduler.default_walltime = False, "00:00:04"
    assert "PBS's time limit" in site.run("[run]\nsleep 300", code=124).stderr
