"""What goes wrong on clusters: lost answers, failed polls, forgotten jobs, dead nodes, slow NFS."""

import os
import subprocess

import pytest

from tests.support import need, wait_until
from tests.support.cluster import CLUSTERS, intercept

everywhere = pytest.mark.parametrize("site", CLUSTERS, indirect=True)
ONCE = "[run]\necho ran >> runs"
TIMED_OUT = """case $real in
    *qsub) echo 'qsub: cannot connect to server head (errno=15010)' >&2;;
    *sbatch) echo 'sbatch: error: Batch job submission failed: Socket timed out' >&2;;
    *) echo 'error: Socket timed out on send/recv operation' >&2;;
esac; exit 1"""


def programs(site):
    return ("sbatch", "squeue") if site.backend == "slurm" else ("qsub", "qstat")


def first_time(site, script):
    return f"if mkdir {site.box.root}/once 2>/dev/null; then {script}; fi"


@everywhere
def test_a_submission_that_times_out_but_was_queued_runs_once(site):
    calls = intercept(site.box, programs(site)[0], f'$real "$@" >/dev/null; {TIMED_OUT}')
    id = site.submit(f"[job]\nhold = yes\n{ONCE}")
    assert site.job(id)["backend_id"]
    site.rvce("job", "release", id)
    site.rvce("wait", id)
    assert (len(calls()), site.appears("runs")) == (1, "ran\n")


@everywhere
def test_a_submission_that_times_out_and_was_not_queued_is_sent_again(site):
    calls = intercept(site.box, programs(site)[0], first_time(site, TIMED_OUT))
    site.run(ONCE)
    assert (len(calls()), site.appears("runs")) == (2, "ran\n")


def test_of_twins_only_one_runs(site):
    intercept(site.box, "sbatch", '$real "$@" >/dev/null')
    site.run(f"{ONCE}\necho $SLURM_JOB_ID > id")
    wait_until(lambda: not site.scheduler.run("squeue", "--noheader"))
    assert site.appears("runs") == "ran\n"
    assert site.appears("id").strip() == site.job("1")["backend_id"]


def test_an_id_with_a_warning_runs_once(site):
    warn = "echo 'sbatch: warning: 90 hours left'; $real \"$@\"; echo 'sbatch: low' >&2; exit 1"
    calls = intercept(site.box, "sbatch", warn)
    site.run(ONCE)
    assert (len(calls()), site.appears("runs")) == (1, "ran\n")
    assert "sbatch: low" in site.rvce("job", "history", "1").stdout


@everywhere
def test_when_polls_fail_the_last_state_stands_with_its_age(site):
    submit, ask = programs(site)
    submissions = intercept(site.box, submit)
    broken = site.box.root / "broken"
    asked = intercept(site.box, ask, f"if [ -e {broken} ]; then {TIMED_OUT}; fi")
    id = site.submit("[job]\nretries = 2\n[run]\nGATE")
    site.reaches(id, "running")
    broken.touch()
    enough = len(asked()) + 3
    wait_until(lambda: site.job(id)["state"] != "running" or len(asked()) >= enough)
    assert "Socket timed out" in site.reaches(id, "running", "s: error")["reason"]
    site.open_gate()
    site.rvce("wait", id)
    assert (len(submissions()), site.job(id)["attempt"]) == (1, 1)


def test_a_forgotten_job_is_decided_by_its_exit_record(site):
    intercept(site.box, "squeue", "exit 0")
    id = site.submit("[run]\nGATE\nexit 7")
    site.reaches(id, "unknown", "no longer listed")
    site.open_gate()
    site.rvce("wait", id, code=7)


def job_whose_id_is_reused(site):
    intercept(site.box, "squeue")
    id = site.submit("[job]\nstart = +1h\n[run]\ntrue")
    slurm_id = site.job(id)["backend_id"]
    intercept(site.box, "squeue", f"echo '{slurm_id}|N/A|RUNNING|0|n1|None|/other.sh'; exit 0")
    return id


def test_a_reused_id_is_not_taken_for_the_job_which_is_lost_after_a_grace(site):
    id = job_whose_id_is_reused(site)
    site.reaches(id, "unknown")
    site.let_time_pass(30)
    site.reaches(id, "failed", "lost")


def test_cancelling_spares_the_new_owner_of_an_id(site):
    cancels = intercept(site.box, "scancel")
    id = job_whose_id_is_reused(site)
    site.reaches(id, "unknown")
    site.rvce("cancel", id)
    assert (site.job(id)["state"], cancels()) == ("cancelled", [])


def test_a_fetch_waits_for_results_that_show_late(site):
    id = site.submit("[run]\nmkdir out; seq 999 > out/a; seq 999 > out/b\n[fetch]\nout")
    site.rvce("wait", id)
    a, b, aside = site.workspace / "out/a", site.workspace / "out/b", site.box.root / "aside"
    whole, written = a.read_text(), b.stat().st_mtime_ns
    a.rename(aside)
    b.write_text(whole[:10])
    os.utime(b, ns=(0, written - 10**9))
    fetch = site.box.start("fetch", id)
    with pytest.raises(Exception, match="timed out"):
        fetch.wait(3)
    aside.rename(a)
    aside.write_text(whole)
    os.utime(aside, ns=(0, written))
    aside.rename(b)
    assert fetch.wait(60) == 0
    assert [(site.box.work / "out" / name).read_text() for name in "ab"] == [whole, whole]


def test_one_squeue_serves_every_job_and_client(site):
    site.remote["poll"] = "120s"
    asked = intercept(site.box, "squeue")
    ids = [site.submit("[run]\nGATE") for _ in range(4)]
    waiters = [site.box.start("wait", id) for id in ids]
    for id in ids:
        site.reaches(id, "running")
    site.open_gate()
    assert [waiter.wait(60) for waiter in waiters] == [0] * 4
    assert len(asked()) == 1


# Notes the attempt, and on the first waits to be killed.
DOOMED = "echo $RVCE_ATTEMPT >> attempts\n[ $RVCE_ATTEMPT != 1 ] || sleep 300"


def kill_its_node(site, id):
    site.appears("attempts")
    node = site.job(id)["host"] if site.backend == "slurm" else "n1"
    site.scheduler.kill_node(node, tell=True)


@everywhere
def test_a_dead_node_is_retried_with_no_client_and_dependents_wait_for_it(site):
    id = site.submit(f"[job]\nretries = 1\n[run]\n{DOOMED}")
    site.appears("attempts")
    site.submit(f"[job]\nafter = {id}\n[run]\ncp attempts seen")
    kill_its_node(site, id)
    site.rvce("disconnect")
    assert site.appears("seen") == "1\n2\n"
    job = site.job(id)
    assert (job["state"], job["attempt"]) == ("success", 2)


def test_a_dead_node_goes_unknown_then_retrying_and_spares_other_jobs(site):
    id = site.submit(f"[job]\nretries = 1\nretry-delay = 3s\ncpus = 4\n[run]\n{DOOMED}")
    other = site.submit("[run]\nGATE")
    site.reaches(other, "running")
    site.appears("attempts")
    node = site.job(id)["host"]
    site.scheduler.kill_node(node, tell=True)
    slurm_id = site.job(id)["backend_id"]
    site.scheduler.run("scontrol", "update", f"JobId={slurm_id}", "StartTime=now+600")
    site.rvce("wait", id)
    history = site.rvce("job", "history", id).stdout
    assert 0 < history.index("unknown") < history.index("retrying")
    assert site.job(id)["host"] != node
    assert site.scheduler.run("squeue", "--noheader", "--states=PD") == ""
    site.open_gate()
    assert site.reaches(other, "success")["attempt"] == 1


@everywhere
def test_a_dead_node_fails_a_job_that_has_no_retries(site):
    id = site.submit(f"[run]\n{DOOMED}")
    kill_its_node(site, id)
    if site.backend == "pbs" and not site.scheduler.history:  # it forgets it at once
        site.reaches(id, "unknown")
        site.let_time_pass(30)
    assert "lost" in site.rvce("wait", id, code=125).stderr
    assert site.appears("attempts") == "1\n"


def test_a_node_that_may_not_submit_leaves_the_retry_to_the_login_node(site):
    refuse = '[ -z "$(ps -ww -o args= -p $PPID | grep cluster.node)" ] || { echo no >&2; exit 1; }'
    calls = intercept(site.box, "sbatch", refuse)
    id = site.submit("[job]\nretries = 1\nretry-on = failed\n[run]\n[ $RVCE_ATTEMPT = 2 ]")
    wait_until(lambda: len(calls()) == 2)
    site.rvce("wait", id)
    assert len(calls()) == 3


@everywhere
def test_a_hold_that_the_scheduler_missed_is_kept(site):
    submissions = intercept(site.box, programs(site)[0])
    first = site.submit("[run]\nGATE")
    id = site.submit(f"[job]\nafter = {first}\n{ONCE}")
    intercept(
        site.box,
        "scontrol" if programs(site)[0] == "sbatch" else "qhold",
        first_time(site, "exit 0"),
    )
    site.rvce("job", "hold", id)
    site.open_gate()
    wait_until(lambda: len(submissions()) == 3)
    assert site.job(id)["state"] == "held"
    assert not (site.workspace / "runs").exists()
    site.rvce("job", "release", id)
    site.rvce("wait", id)


@everywhere
def test_paths_with_spaces_quotes_and_patterns(site):
    odd = "a b'c\"%j$x"
    site.box.env["RVCE_HOME"] = str(site.box.root / odd)
    site.remote["dir"] = "w d'%j"
    site.box.write("in %j's", "text")
    site.run(
        """
        [send]
        in %j's
        [job]
        name = my "%j" job
        array = 1-2
        [run]
        cat in*; pwd > at
        [fetch]
        at
        """
    )
    assert (site.box.work / "at").read_text() == f"{site.box.home}/w d'%j\n"
    assert (site.box.root / odd / "jobs" / "1" / "cluster").is_dir()


def test_any_login_node_will_do(site):
    need("unshare")
    id = site.submit("[job]\nhold = yes\n[run]\necho ran")
    rename = """unshare --map-root-user --uts sh -c 'hostname login2; exec "$@"' sh"""
    site.remote |= {"host": "login2", "transport": "command", "command": rename}
    site.describe("")
    site.rvce("job", "release", id, "-f", "job.desc")
    assert site.rvce("logs", id, "--follow", "-f", "job.desc").stdout == "ran\n"
    assert (site.box.home / ".rvce" / "jobs" / id / "events" / "login2").exists()


def test_status_says_that_it_waits_for_squeue(site):
    block = site.box.home / "block"
    intercept(site.box, "squeue", f"while [ -e {block} ]; do sleep 0.05; done")
    site.submit("[job]\nhold = yes\n[run]\ntrue")
    block.touch()
    (site.box.home / ".rvce/cluster/slurm").unlink(missing_ok=True)
    with site.box.start("status") as status:
        said = status.stderr.readline()
        block.unlink()
        assert "held" in status.stdout.read()
    assert said == "rvce: waiting for `squeue` to answer\n"


@everywhere
def test_a_dependent_that_was_deleted_stays_deleted(site):
    if site.backend == "pbs":
        site.scheduler.history = True
    first = site.submit("[job]\nretries = 1\nretry-on = failed\n[run]\nGATE\n[ $RVCE_ATTEMPT = 2 ]")
    site.reaches(first, "running")
    second = site.submit(f"[job]\nafter = {first}\n{ONCE}")
    delete = "scancel" if site.backend == "slurm" else "qdel"
    subprocess.run([delete, site.job(second)["backend_id"]], env=site.box.env, check=True)
    site.open_gate()
    wait_until((site.box.home / ".rvce/jobs/1/attempt-2/exit").exists)
    site.reaches(second, "cancelled")
    assert not (site.workspace / "runs").exists()
