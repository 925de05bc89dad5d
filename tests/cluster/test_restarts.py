"""`restarts`, where a scheduler has a hand in how a segment ends."""

import pytest

from tests.support import wait_until

FIRST = '[ "$RVCE_RESTART" = 0 ] || { echo again > again; exit; }'
WAIT = "echo up > up; while :; do sleep 0.05; done"


@pytest.mark.parametrize("site", ["torque", "openpbs"], indirect=True)
def test_the_queues_own_walltime_restarts_a_job_with_no_client(site):
    site.scheduler.default_walltime = "00:00:02"
    text = f"[job]\ncheckpoint = USR1 1m\nrestarts = 1\n[run]\n{FIRST}\n{WAIT}"
    assert "without its `checkpoint` signal" in site.run(text, "--detach").stderr
    site.appears("again")
    site.rvce("wait", "1")


@pytest.mark.parametrize("site", ["torque"], indirect=True)
def test_a_segment_ends_ahead_of_the_walltime(site):
    id = site.submit(f"[job]\ntime = 2s\nrestarts = 1\n[run]\n{FIRST}\n{WAIT}")
    site.appears("again")
    (restart,) = (it for it in site.json("job", "history", id) if it["action"] == "restart")
    assert restart["reason"] == "over the time limit of 2s"


def test_a_signal_that_nothing_under_srun_handles_restarts_nothing(site):
    id = site.start("[job]\ncheckpoint = USR1\nrestarts = 1\n[run]\ntouch ~/up; GATE")
    site.rvce("job", "checkpoint", id)
    wait_until(lambda: "USR1" in site.rvce("job", "history", id).stdout)
    site.open_gate()
    assert site.reaches(id, "success")["attempt"] == 1


def test_scancel_after_the_signal_is_final(site):
    run = f"trap 'echo saved > saved' USR1; trap 'exit 0' TERM; {WAIT}"
    id = site.submit(f"[job]\ncheckpoint = USR1\nrestarts = 1\n[run]\n{run}")
    site.appears("up")
    site.rvce("job", "checkpoint", id)
    site.appears("saved")
    site.scheduler.run("scancel", site.job(id)["backend_id"])
    assert site.reaches(id, "cancelled")["attempt"] == 1


@pytest.mark.parametrize(("signal", "launch"), [("B:USR1", "exec"), ("USR1", "srun")])
def test_a_batch_script_is_restarted_after_its_own_signal(site, signal, launch):
    site.box.write("work.sh", f"{FIRST}\ntrap 'exit 0' USR1; {WAIT}")
    site.box.write("job.sh", f"#!/bin/sh\n#SBATCH -t 10 --signal={signal}@90\n{launch} sh work.sh")
    id = site.run("[send]\nwork.sh\n[job]\nrestarts = 1", "job.sh", "--detach").stdout.strip()
    site.appears("up")
    site.rvce("job", "checkpoint", id)
    site.appears("again")
    assert site.reaches(id, "success")["restart"] == 1
