"""What a job is promised: later commands stop rather than disturb it."""

import pytest

from tests.support import wait_until

GATE = "until [ -e ~/go ]; do sleep 0.05; done"


def described(box, build="true", fetch="out", more="", gate=GATE):
    box.describe(
        f"[send]\n.\n[build]\n{build}\n[run]\n{gate}\ncp a {fetch}\n[fetch]\n{fetch}\n{more}"
    )


@pytest.fixture
def busy(box):
    """Job 1 waits at its gate."""
    box.write("a", "first")
    box.write("b", "")
    described(box)
    box.rvce("run", "--detach")
    return box


def release(box):
    (box.home / "go").touch()


def state(box, job):
    return box.json("status", job)[0]["state"]


def test_a_sent_file_may_not_change_or_go_but_new_ones_may_come(busy):
    busy.write("new", "x")
    described(busy, more="# the description itself may change")
    busy.rvce("sync")
    (busy.work / "b").unlink()
    busy.write("a", "second")
    said = busy.rvce("sync", code=125).stderr
    assert "job 1 is unfinished, and this would change a, b" in said
    assert all(way in said for way in ("rvce resume", "--wait", "--replace", "--force", "snapshot"))
    release(busy)
    busy.rvce("resume")
    assert (busy.work / "out").read_text() == "first"


def test_a_different_build_waits_and_the_same_one_runs_beside(busy):
    described(busy, build="true differently", fetch="other", gate="")
    assert "a different build" in busy.rvce("run", code=125).stderr
    described(busy, fetch="other", gate="")
    assert busy.rvce("run", "--detach").stdout == "2\n"


def test_the_same_results_are_refused_until_they_have_been_fetched(busy):
    assert "same [fetch] paths" in busy.rvce("run", code=125).stderr
    release(busy)
    busy.rvce("wait", "1")
    assert "job 1" in busy.rvce("run", code=125).stderr
    busy.rvce("fetch", "1")
    busy.rvce("run")
    assert "nothing to resume" in busy.rvce("resume").stderr


def test_wait_sees_the_other_job_through_first(busy):
    busy.write("a", "second")
    waiting = busy.start("run", "--wait")
    assert "waiting for job 1" in waiting.stderr.readline()
    release(busy)
    said = waiting.communicate()[1]
    assert waiting.returncode == 0, said
    assert said.index("job 1 success; sent nothing, fetched 1 file") < said.index("job 2 success")
    assert (busy.work / "out").read_text() == "second"


def test_replace_cancels_the_other_job_and_forgets_its_results(busy):
    busy.write("a", "second")
    described(busy, gate="")
    assert "job 1 was replaced" in busy.rvce("run", "--replace").stderr
    assert state(busy, "1") == "cancelled"
    assert "nothing to resume" in busy.rvce("resume").stderr
    assert busy.json("fetch", "1")["fetched"]["files"] == 0


def test_force_goes_ahead(busy):
    busy.write("a", "second")
    busy.rvce("sync", "--force")
    assert (busy.workspace / "a").read_text() == "second"
    assert state(busy, "1") != "cancelled"


def test_a_later_jobs_files_are_never_passed_off_as_an_earlier_ones(busy):
    described(busy, more="[job]\nafter = 1\nhold = yes", gate="")
    busy.rvce("run", "--detach")
    release(busy)
    busy.rvce("resume", "1")
    (busy.work / "out").unlink()
    busy.rvce("job", "release", "2")
    busy.rvce("wait", "2")
    assert "job 2 has run since job 1" in busy.rvce("fetch", "1").stderr
    assert not (busy.work / "out").exists()


def test_a_job_with_its_snapshot_holds_nothing_back(box):
    box.write("a", "first")
    described(box, more="[job]\nsnapshot = yes")
    box.rvce("run", "--detach")
    wait_until(lambda: state(box, "1") == "running")
    box.write("a", "second")
    box.rvce("run", "--detach")
    release(box)
    box.rvce("resume")
    assert [(box.work / f"results/{n}/out").read_text() for n in (1, 2)] == ["first", "second"]
    box.rvce("sync")
    assert not (box.workspace / "results/1").exists()


def test_a_task_that_is_run_again_and_fetched_leaves_nothing_owed(box):
    box.describe("[job]\narray = 1-2\n[run]\nmkdir -p out; touch out/$RVCE_TASK_ID\n[fetch]\nout")
    box.rvce("run")
    box.rvce("job", "rerun", "1_2")
    box.rvce("run")


def test_a_removed_job_is_not_in_the_way(box):
    box.describe("[run]\ntouch out\n[fetch]\nout")
    box.rvce("run")
    box.rvce("job", "remove", "1")
    box.rvce("run")
