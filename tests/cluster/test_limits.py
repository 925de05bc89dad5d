"""Sites' limits on jobs, and several clusters: on two real Slurm clusters that share a slurmdbd."""

import getpass

import pytest

from tests.support import wait_until
from tests.support.cluster import CLUSTERS, intercept
from tests.support.slurm import Sandbox
from tests.support.slurmdbd import Database

everywhere = pytest.mark.parametrize("site", CLUSTERS, indirect=True)
NOTE = "echo $RVCE_TASK_ID >> ran"


@pytest.fixture(scope="module")
def database():
    with Database() as database:
        yield database


def cluster_called(name, database):
    conf = "SchedulerParameters=batch_sched_delay=0,sched_interval=1,max_array_tasks=5"
    with Sandbox(3, conf, database=database, name=name) as sandbox:
        for words in (("account", "lab"), ("user", getpass.getuser(), "account=lab")):
            sandbox.run("sacctmgr", "--immediate", "add", *words, f"cluster={name}", check=False)
        yield sandbox


@pytest.fixture(scope="module")
def sandbox(database):
    """Its slurm.conf sets one key twice, of which every command complains with `error:`."""
    yield from cluster_called("west", database)


@pytest.fixture(scope="module")
def east(database):
    yield from cluster_called("east", database)


@pytest.fixture
def limit(site):
    def set_limit(jobs):
        if site.backend == "pbs":
            site.scheduler.max_queued = jobs
            return
        user = ("user", getpass.getuser(), "where", "cluster=west")
        site.scheduler.run("sacctmgr", "-i", "modify", *user, "set", f"MaxSubmitJobs={jobs}")
        shown = f"MaxSubmitJobs={jobs}(" if jobs >= 0 else "MaxSubmitJobs=("
        wait_until(lambda: jobs < 0 or shown in site.scheduler.run("scontrol", "show", "assoc_mgr"))

    yield set_limit
    if site.backend == "slurm":
        set_limit(-1)


def ran(site):
    return sorted(map(int, site.appears("ran").split()))


def test_a_sweep_is_split_at_max_array_tasks(site):
    calls = intercept(site.box, "sbatch")
    site.run(f"[job]\narray = 1-8\n[run]\n{NOTE}")
    assert (len(calls()), ran(site)) == (2, [*range(1, 9)])


def test_a_squeue_that_complains_and_answers_is_believed(site):
    id = site.submit("[job]\nstart = +1h\n[run]\ntrue")
    assert site.reaches(id, "queued", "BeginTime")["reason"] == "BeginTime"
    site.scheduler.run("scancel", site.job(id)["backend_id"])
    site.reaches(id, "cancelled", "cancelled in Slurm")


@everywhere
def test_past_a_submit_limit_the_rest_go_in_later_with_no_client(site, limit):
    limit(3)
    id = site.submit(f"[job]\narray = 1-10\n[run]\nGATE\n{NOTE}")
    last = site.submit(f"[job]\nafter = {id}\n[run]\ncp ran seen")
    site.reaches(f"{id}_3", "running")
    site.reaches(f"{id}_4", "queued", "waits for room in the queue: ")
    site.reaches(last, "queued", f"waits for job {id} to succeed")
    site.rvce("cancel", f"{id}_10")
    site.rvce("cancel", last)
    site.submit(f"[job]\nafter-any = {id}\n[run]\ncp ran seen")
    site.open_gate()
    assert sorted(map(int, site.appears("seen").split())) == [*range(1, 10)]


@everywhere
def test_a_job_waits_for_the_room_that_another_leaves(site, limit):
    limit(1)
    first = site.submit("[build]\ntrue\n[job]\nhold = yes\n[run]\ntrue")
    wait_until(lambda: site.job(first)["backend_id"])
    site.submit("[build]\ntrue\n[run]\necho 1 > ran")
    site.reaches("2", "queued", "waits for room")
    site.rvce("cancel", first)
    assert ran(site) == [1]


@everywhere
def test_a_limit_of_none_is_a_refusal(site, limit):
    limit(0)
    assert "refused the job" in site.run("[run]\ntrue", code=125).stderr


def test_a_later_refusal_spares_the_tasks_that_were_taken(site):
    refuse = f"mkdir {site.box.root}/once 2>/dev/null || {{ echo no more today >&2; exit 1; }}"
    intercept(site.box, "sbatch", refuse)
    assert "no more today" in site.run(f"[job]\narray = 1-8\n[run]\n{NOTE}", code=125).stderr
    assert ran(site) == [1, 2, 3, 4, 5]


def test_a_job_for_another_cluster_is_followed_and_controlled_there(site, east):
    where = "[run]\necho $SLURM_CLUSTER_NAME >> where"
    here = site.submit(f"[job]\nhold = yes\n{where}")
    # Ids are only unique on one cluster, so make the next one there the same.
    for _ in range(int(site.job(here)["backend_id"]) - 1):
        east.run("scancel", east.run("sbatch", "--parsable", "--hold", "--wrap=true").strip())
    there = site.submit(f"[job]\nextra = -M east\nstart = +1h\narray = 1-2\n{where}")
    assert site.reaches(there, "queued", "BeginTime")["backend_id"] == site.job(here)["backend_id"]
    site.rvce("job", "alter", there, "time=7m")
    site.rvce("cancel", f"{there}_2")
    assert east.run("squeue", "-h", "-r", "-o", "%K %l").split() == ["1", "7:00"]
    assert site.scheduler.run("squeue", "-h", "-o", "%T %l").split() == ["PENDING", "UNLIMITED"]

    site.submit(f"[job]\nafter = {there}_1\n{where}")
    site.rvce("job", "start", there)
    wait_until(lambda: site.appears("where") == "east\nwest\n")

    site.box.write("job.sh", "#!/bin/sh\n#SBATCH --clusters=east,west\nsrun echo ran\n")
    assert site.run("", "job.sh").stdout == "ran\n"


@everywhere
def test_a_throttled_sweep_in_pieces_outlives_a_cancel_and_a_hold(site, limit):
    limit(3)
    script = f"mkdir alone\nGATE\n{NOTE}\nrmdir alone"
    id = site.submit(f"[job]\narray = 1-7%1\n[run]\n{script}")
    site.reaches(f"{id}_1", "running")
    site.rvce("cancel", f"{id}_2", f"{id}_4")
    site.rvce("job", "hold", f"{id}_5")
    site.open_gate()
    wait_until(lambda: ran(site) == [1, 3, 6, 7])
    site.reaches(f"{id}_7", "success")
    site.rvce("job", "release", id)
    site.reaches(f"{id}_5", "success")


@pytest.mark.parametrize("site", ["torque"], indirect=True)
def test_a_node_that_may_not_submit_fails_nobodys_backlog(site, limit):
    limit(3)
    refuse = """[ -z "$(ps -ww -o args= -p $PPID | grep cluster.node)" ] ||
        { echo 'qsub: submit error (Bad UID for job execution)' >&2; exit 177; }"""
    intercept(site.box, "qsub", refuse)
    first = site.submit("[run]\nGATE")
    site.submit(f"[job]\nafter = {first}\n[run]\ntrue")
    sweep = site.submit(f"[job]\narray = 1-4\n[run]\nGATE\n{NOTE}")
    site.open_gate()
    wait_until(lambda: all(job.over for job in site.scheduler.jobs))
    site.rvce("wait", sweep)
    assert ran(site) == [1, 2, 3, 4]


@pytest.mark.parametrize("site", ["openpbs"], indirect=True)
def test_a_limit_of_none_is_found_out_once_the_queue_is_empty(site, limit):
    first = site.submit("[job]\nhold = yes\n[run]\ntrue")
    limit(0)
    barred = site.submit("[run]\ntrue")
    site.reaches(barred, "queued", "waits for room")
    site.rvce("cancel", first)
    site.reaches(barred, "failed", "refused the job")


@everywhere
def test_retries_keep_to_the_throttle(site):
    script = "mkdir alone || touch crowded; sleep 0.5; rmdir alone\n[ $RVCE_ATTEMPT = 2 ]"
    site.run(f"[job]\narray = 1-3%1\nretries = 1\nretry-on = failed\n[run]\n{script}")
    assert not (site.workspace / "crowded").exists()


def test_a_piece_waits_for_all_before_it_and_a_script_keeps_its_indices(site):
    site.box.write("job.sh", "#!/bin/sh\n#SBATCH -H -a 1-7,1000-1002%2\n")
    site.run("", "job.sh", "--detach")
    pieces = site.scheduler.run("squeue", "-h", "-S", "i", "-o", "%K %E").splitlines()
    assert [line.split()[0] for line in pieces] == ["1-5%2", "6-7,1000%2", "0-1%2"]
    assert [line.count("afterany") for line in pieces] == [0, 1, 2]
