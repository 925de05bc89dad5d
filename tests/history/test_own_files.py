"""A job runs the files that it was submitted with, and nobody must wait for it."""

import json
import random
import shutil
import signal
import subprocess
import sys

from tests.support import wait_until
from tests.support.campaign import GATE
from tests.support.link import PROFILES

SAYS = "[send]\nv\n[run]\ncat v\n"


def test_a_shared_path_does_not_change_under_a_job(site):
    site.box.write("data/x", "v1")
    site.box.write("data/y", "same")
    text = "[send]\ndata\n[job]\nsnapshot = yes\nshare = data\n{}\n[run]\ncat data/*"
    site.until(site.submit(text.format("hold = yes")), state="held")
    (site.workspace / "data/z").write_text("far")
    site.box.write("data/x", "v2")
    assert "would change data/x under it" in site.rvce("sync", code=125).stderr
    assert site.run(text.format("")).stdout == "v2samefar"
    (site.workspace / "data/z").unlink()
    site.rvce("job", "release", "1")
    assert site.rvce("resume").stdout == "v1same"


def test_a_lease_outlasts_the_workspaces_own_state(local):
    local.box.write("v", "one")
    local.submit(f"{SAYS}[job]\nhold = yes")
    shutil.rmtree(local.workspace / ".rvce")
    local.box.write("v", "two")
    assert "job 1 is unfinished" in local.rvce("sync", code=125).stderr


def test_a_sync_in_flight_never_commits_under_another_folders_job(p):
    for folder, name in ((".", "A"), ("../b", "B")):
        p.write(f"{folder}/in/name", name)
        p.describe(f"[send]\nin\n[run]\n{GATE}cat in/name", folder)
    p.write("../b/in/big", random.Random(1).randbytes(1_500_000))
    p.link.profile = PROFILES["mobile"]
    other = p.start("cd ../b && exec rvce sync")
    wait_until(lambda: p.link.up > 500_000)
    other.send_signal(signal.SIGSTOP)
    p.submit("--force")
    other.send_signal(signal.SIGCONT)
    said = other.communicate(timeout=100)[1]
    assert other.returncode == 125, said
    p.go()
    assert p.rvce("resume").out == "A"


def test_a_snapshot_goes_ahead_beside_any_job_and_builds_there(site):
    text = "[send]\nv\n[build]\ncp v built\n[job]\n{}\n[run]\ncat v built | tee out\n[fetch]\nout"
    site.box.write("v", "1")
    site.until(site.submit(text.format("hold = yes")), state="held")
    site.box.write("v", "2")
    said = site.run(text.format(""), code=125).stderr
    assert "`rvce run --snapshot`" in said
    assert "`rvce job alter 1 snapshot=yes`" in said
    assert site.rvce("run", "--snapshot", "--name", "quick").stdout == "22"
    assert site.job("2")["name"] == "quick"
    assert (site.box.work / "results/2/out").read_text() == "22"
    site.rvce("job", "release", "1")
    assert site.rvce("resume").stdout == "11"
    assert site.rvce("run").stdout == "22"


def test_a_queued_job_is_given_a_snapshot_and_frees_the_workspace(site):
    text = "[send]\nv\n[job]\n{}\n[run]\ncat v | tee out\n[fetch]\nout"
    site.box.write("v", "1")
    site.submit(text.format("hold = yes"))
    site.rvce("job", "alter", "1", "snapshot=yes")
    site.box.write("v", "2")
    assert site.run(text.format("")).stdout == "2"
    site.rvce("job", "release", "1")
    assert site.rvce("resume").stdout == "1"
    assert [(site.box.work / path).read_text() for path in ("results/1/out", "out")] == ["1", "2"]


def test_a_job_that_has_started_cannot_be_given_a_snapshot(local):
    local.start("[run]\ntouch ~/up; GATE")
    assert "too late" in local.rvce("job", "alter", "1", "snapshot=yes", code=125).stderr
    local.rvce("job", "alter", "1", "snapshot=no", code=2)


def test_a_job_is_told_what_was_forced_or_added_under_it(local):
    local.box.write("src/a", "1")
    local.start("[send]\nsrc\n[run]\ntouch ~/up; GATE")
    local.box.write("src/new", "")
    local.rvce("sync")
    local.box.write("src/a", "2")
    local.rvce("sync", "--force")
    wait_until(lambda: "forced" in local.rvce("logs", "1").stderr)
    added, forced = local.job("1")["warnings"]
    assert "src/new" in added
    assert forced == "src/a changed under it, in a forced sync"


def test_a_batch_script_takes_from_the_description_what_it_leaves_unset(site):
    site.box.write("v", "one")
    site.box.write("a.sh", "#!/bin/sh\n#SBATCH -J own\n#PBS -N own\ncat v\n")
    job = "[job]\nsnapshot = yes\nname = described\nproject = p\nhold = yes"
    site.until(site.run(f"[send]\nv\n{job}", "a.sh", "--detach").stdout.strip(), state="held")
    site.box.write("v", "two")
    site.rvce("sync")
    site.rvce("job", "release", "1")
    assert site.rvce("resume").stdout == "one"
    assert [site.job("1")[key] for key in ("name", "project")] == ["own", "p"]


def test_rerun_same_runs_the_same_files_and_leaves_the_workspace(site):
    text = "[send]\nv\n[build]\ncp v built\n[run]\ncat v built | tee out\n[fetch]\nout"
    for version in "12":
        site.box.write("v", version)
        site.run(text)
    assert site.rvce("job", "rerun", "--same", "1").stdout == "11"
    assert (site.box.work / "results/1/out").read_text() == "11"
    assert (site.workspace / "v").read_text() == "2"
    shutil.rmtree(site.workspace / ".rvce/runs")
    assert site.rvce("job", "rerun", "--same", "1").stdout == "11"
    assert site.rvce("job", "rerun", "--same", "2").stdout == "22"
    assert not (site.box.work / "results/2").exists()


def test_rerun_same_builds_again_if_another_build_has_run(local):
    local.box.write("v", "1")
    local.run("[send]\nv\n[params]\no = a\n[build]\necho $o > built\n[run]\ncat built")
    local.rvce("run", "--set", "o=b")
    assert local.rvce("job", "rerun", "--same", "1").stdout == "a\n"


def test_rerun_same_refuses_and_names_the_files_that_are_gone(local):
    for version in ("one", "two"):
        local.box.write("v", version)
        local.run(SAYS)
    for tree in (local.box.work, local.workspace):
        shutil.rmtree(tree / ".rvce/cache")
    assert "job 1's v has changed" in local.rvce("job", "rerun", "--same", "1", code=125).stderr
    assert local.job("1")["attempt"] == 1


def test_a_rerun_keeps_all_that_was_typed(local):
    local.box.write("a.sh", '#!/bin/sh\necho old "$@" $n\n')
    local.run("[params]\nn = 0\n[run]\necho described", "--name", "x", "--", "echo", "a  b")
    local.rvce("run", "a.sh", "--set", "n=5", "--snapshot", "--", "arg")
    assert local.rvce("job", "rerun", "1").stdout == "a  b\n"
    assert local.job("1")["name"] == "x"
    local.box.write("a.sh", '#!/bin/sh\necho new "$@" $n; basename $PWD\n')
    assert local.rvce("job", "rerun", "--same", "2").stdout == "old arg 5\n"
    assert local.rvce("job", "rerun", "2").stdout == "new arg 5\n2\n"


def test_runs_made_offline_keep_their_files(p):
    large = random.Random(2).randbytes(300_000).hex()
    p.describe("[send]\nv\n[job]\nsnapshot = yes\n[run]\nhead -c 1 v >> ~/seen")
    with p.link_down():
        for version in "AB":
            p.write("v", version + large)
            p.rvce("run --detach --retry-for 0", code=75)
        p.write("v", "C")
        assert p.rvce("run --later").connections == 0
    p.write("v", "half an edit")
    said = p.rvce("resume").err
    assert sorted((p.far_home / "seen").read_text()) == ["A", "B", "C"]
    assert said.index("job 3 is submitted") < said.index("job 1 success")


def test_an_older_frozen_run_does_not_roll_the_workspace_back(local):
    local.box.write("v", "old")
    local.run(SAYS, "--later")
    local.box.write("v", "new")
    local.rvce("sync")
    assert local.rvce("resume").stdout == "old"
    assert (local.workspace / "v").read_text() == "new"


def test_resume_says_when_it_sends_newer_files(p):
    p.write("v", "old")
    p.describe(SAYS)
    with p.link_down():
        p.rvce("run --retry-for 0", code=75)
    p.write("v", "new")
    resumed = p.rvce("resume")
    assert "sending newer files than the run was made with: v" in resumed.err
    assert resumed.out == "new"
    assert "the same" in p.rvce("diff 1").err


def test_what_was_put_off_does_not_wait_for_another_host_that_is_down(local):
    local.box.write("v", "then")
    gone = local.box.write(
        "gone.desc", "[remote]\nhost = gone\ncommand = false\nretry-for = no\n[run]\n:"
    )
    local.rvce("run", gone, "--later")
    local.run("[send]\nv\n[run]\ncp v ~/ran", "--later", "--snapshot")
    local.box.write("v", "now")
    watch = local.box.start("watch")
    assert local.await_file("ran")
    wait_until(lambda: (local.workspace / "v").exists())
    wait_until(lambda: (local.workspace / "v").read_text() == "now")
    watch.terminate()
    watch.communicate()
    said = local.rvce("resume", code=75).stderr
    assert said.index("Nothing is lost") < said.index("job 1 success")
    assert (local.box.home / "ran").read_text() == "then"
    local.rvce("run", "--later")
    resume = [sys.executable, "-c", "import rvce; rvce.resume()"]
    done = subprocess.run(resume, cwd=local.box.work, env=local.box.env, capture_output=True)
    assert b"LinkError" in done.stderr and (local.box.home / "ran").read_text() == "now"


def test_a_run_that_has_no_job_is_named_and_can_be_dropped_with_no_link(local):
    local.run("[run]\necho first", "--detach")
    typo = local.box.write("typo.desc", "[remote]\nhost = typo\ncommand = false\n[send]\njob.desc")
    local.rvce("sync", typo, "--retry-for", "0", code=75)
    for name in ("wanted", "mistaken"):
        local.run(f"[run]\necho {name}", "--later", "--name", name)
    listed = "a run of mistaken on local, a run of wanted on local, a sync to typo."
    assert listed in local.rvce("status", "--host", "local").stderr
    assert "dropped a sync to typo" in local.rvce("resume", "--drop", "--host", "typo").stderr
    assert "for that host" in local.rvce("resume", "--drop", "--host", "typo", code=2).stderr
    assert "dropped a run of mistaken" in local.rvce("resume", "--drop").stderr
    assert "`rvce cancel 1`" in local.rvce("resume", "--drop", "1", code=2).stderr
    assert local.rvce("resume").stdout == "first\nwanted\n"
    assert not local.rvce("status").stderr
    assert "no run is waiting" in local.rvce("resume", "--drop", code=2).stderr


def test_a_refused_run_that_was_put_off_is_said_to_be_dropped_and_hides_no_dead_host(local):
    gone = "[remote]\nhost = gone\ncommand = false\nretry-for = no\n[run]\n:"
    local.rvce("run", local.box.write("gone.desc", gone), "--later")
    local.run(
        "[job]\nqueue = none-such\n[run a]\n:\n[job b]\nafter = a\n[run b]\n:", "b", "--later"
    )
    done = local.rvce("resume", "--json", code=75)
    assert "a run of b on local, which was put off, cannot go on and is dropped" in done.stderr
    assert done.stderr.endswith("gone was not reached, so its runs are still to be done\n")
    assert json.loads(done.stdout)["error"]["kind"] == "link"


def test_a_job_whose_run_is_forgotten_is_named_in_advice_that_works(local):
    local.run("[run]\ndate > out\n[fetch]\nout", "--detach")
    (journal,) = local.box.work.glob(".rvce/journal/*.run")
    journal.unlink()
    assert "`rvce resume 1`" in local.rvce("run", code=125).stderr
    local.rvce("resume", "1")
    local.rvce("run")


def test_an_overtaken_replace_cancels_nothing_whatever_the_clock(p):
    p.describe(f"[params]\nn = 1\n[run]\n{GATE}echo $n > out\n[fetch]\nout")
    with p.link_down():
        p.rvce("run --replace --retry-for 0", code=75)
    (journal,) = p.work.glob(".rvce/journal/*.run")
    journal.rename(journal.with_name("09" + journal.name[2:]))  # as if the clock had been far ahead
    p.submit("--set n=2")
    resume = p.start("exec rvce resume")
    assert "job 1 is unfinished" in resume.stderr.readline()
    p.go()
    resume.communicate()
    assert [p.job("1")["state"], p.read("out")] == ["success", "2\n"]


def test_a_run_that_reconnects_scans_again(p):
    p.write("src/a", "x")
    p.describe("[send]\nsrc\n[run]\nls src")
    with p.link_down():
        run = p.start("exec rvce run")
        assert "reconnecting" in run.stderr.readline()
        p.write("src/new", "n")
    assert run.communicate()[0] == "a\nnew\n"


def test_after_reaches_through_a_chain(local):
    text = "[params]\nb =\n[job]\nafter = ${b}\n[run]\nGATE; echo $RVCE_JOB_ID >> out\n[fetch]\nout"
    local.submit(text)
    for before in "12":
        local.rvce("run", "--detach", "--set", f"b={before}")
    local.open_gate()
    local.rvce("wait", "3")
    local.rvce("resume")
    assert (local.box.work / "out").read_text() == "1\n2\n3\n"


def test_a_look_at_a_growing_file_is_not_sent_back(local):
    local.start("[send]\n.\n[run]\necho 1 > frames; touch ~/up; GATE; echo 2 >> frames")
    local.rvce("fetch", "frames")
    local.open_gate()
    local.rvce("resume")
    assert "frames has changed there since it was fetched" in local.rvce("sync").stderr
    assert (local.workspace / "frames").read_text() == "1\n2\n"
    (local.workspace / "frames").unlink()
    assert local.json("sync")["sent"]["files"] == 1
    assert local.json("sync")["sent"]["files"] == 0
    local.box.write("frames", "an edit")
    local.rvce("sync")
    assert (local.workspace / "frames").read_text() == "an edit"


def test_a_fetch_leaves_an_edit_to_a_file_that_the_job_left_alone(local):
    local.box.write("notes", "v1")
    local.run("[send]\nnotes\n[run]\nmkdir -p d; echo > d/$RVCE_JOB_ID\n[fetch]\nnotes\nd")
    local.rvce("run", "--detach")
    for name in ("notes", "d/1"):
        local.box.write(name, "my edit")
    assert local.json("resume")["fetched"]["files"] == 1
    assert [(local.box.work / name).read_text() for name in ("notes", "d/1")] == ["my edit"] * 2


def test_watch_does_not_take_its_own_fetch_for_an_edit(local):
    local.box.write("state", "0\n")
    local.box.write("v", "a")
    local.describe("[send]\nstate\nv\n[run]\ncat v >> ~/runs; echo 1 >> state\n[fetch]\nstate")
    watch = local.box.start("watch", "--run")
    for job, version in ((1, "b"), (2, "c"), (3, None)):
        while f"job {job} success" not in (line := watch.stderr.readline()):
            assert line
        local.rvce("status")  # time enough for a wrong run to begin
        if version:
            local.box.write("v", version)
    watch.terminate()
    watch.communicate()
    assert (local.box.home / "runs").read_text() == "abc"
    assert (local.box.work / "state").read_text() == "0\n1\n1\n1\n"


def test_from_step_does_not_go_on_from_another_jobs_work(local):
    local.run("[params]\np = 1\n[step a]\necho $p > mid\n[step b]\ncat mid")
    assert local.rvce("job", "rerun", "1", "--from-step", "b").stdout == "1\n"
    local.rvce("run", "--set", "p=2")
    for same in ([], ["--same"]):
        said = local.rvce("job", "rerun", "1", "--from-step", "b", *same, code=125).stderr
        assert "job 2 has run the same steps" in said


def test_runs_that_are_put_off_each_keep_their_result(local):
    for version in "123":
        local.box.write("v", version)
        local.run("[send]\nv\n[run]\ncp v out\n[fetch]\nout", "--later")
    local.rvce("resume")
    places = ("out", "results/2/out", "results/3/out")
    assert [(local.box.work / place).read_text() for place in places] == ["1", "2", "3"]


def test_a_result_that_equals_a_sent_file_is_still_a_result(local):
    local.box.write("out", "A")
    local.rvce("sync", local.box.write("seed.desc", "[send]\nout"))
    local.run("[params]\nv = B\n[run]\nprintf $v > out\n[fetch]\nout")
    local.rvce("run", "--set", "v=A")
    assert (local.box.work / "out").read_text() == "A"


def test_watch_holds_back_a_shared_file_until_the_job_ends(local):
    local.box.write("data/x", "1")
    local.start(
        "[send]\ndata\n[job]\nsnapshot = yes\nshare = data\n[run]\ntouch ~/up; GATE; cat data/x"
    )
    local.box.write("data/x", "2")
    watch = local.box.start("watch")
    assert "holding back: job 1" in watch.stderr.readline() + watch.stderr.readline()
    local.open_gate()
    assert "up to date" in watch.stderr.readline()
    watch.terminate()
    watch.communicate()
    assert local.rvce("resume").stdout == "1"
