"""Named jobs and chains, from the command line and from Python."""

import os
import subprocess
import sys

import pytest

from rvce.client.check.inspection import files_to_send
from rvce.desc import load
from tests.run.test_watch import watch
from tests.support import wait_until
from tests.support.cluster import intercept

CHAIN = """
[send]
.
[build]
echo built >> ~/builds
[run mesh]
cat input > mesh.txt; echo mesh | tee -a ~/ran
[job solve]
after = mesh
[run solve]
echo solve | tee -a ~/ran
test ! -e ~/broken
sed s/$/-solved/ mesh.txt > field.txt
[job plot]
after = solve
[run plot]
sed s/$/-plotted/ field.txt > plot.txt; echo plot | tee -a ~/ran
[fetch plot]
plot.txt
[run lint]
echo lint
"""
FAN = """
[run mesh]
echo m > mesh.txt
[sweep solve]
n = 1, 2, 3
[job solve]
after = mesh
[run solve]
echo "$(cat mesh.txt)$n" > out.txt
[job sum]
after = solve
[run sum]
cat results/*/out.txt > sum.txt
cat results/${RVCE_AFTER_SOLVE}_2/out.txt
[fetch sum]
sum.txt
"""
SNAPSHOT = "[job]\nsnapshot = yes\n"


def lines(site, name):
    return (site.box.home / name).read_text().split()


def result(site, name):
    return (site.box.work / name).read_text()


@pytest.fixture(autouse=True)
def _input(box):
    box.write("input", "A\n")


def test_a_chain_is_built_once_and_runs_with_nobody_looking(site):
    site.describe(CHAIN + "[job mesh]\ncpus = 2\n[run mesh]\nGATE")
    calls = intercept(site.box, "sbatch") if site.backend == "slurm" else None
    assert site.rvce("run", "plot", "--detach").stdout == "1\n2\n3\n"
    if calls:
        wait_until(lambda: site.job("3")["backend_id"])
        real = [call for call in calls() if "--test-only" not in call]
        assert ["afterok" in call for call in real] == [False, True, True]
    site.open_gate()
    wait_until((site.workspace / "plot.txt").exists)
    resumed = site.rvce("resume")
    assert resumed.stdout == "mesh\nsolve\nplot\n" and "warning" not in resumed.stderr
    assert (result(site, "plot.txt"), lines(site, "builds")) == ("A-solved-plotted\n", ["built"])
    shown = [(job["name"], job["after"], job["chain"]) for job in site.json("status")]
    ids = ["1", "2", "3"]
    assert shown == [("mesh", [], ids), ("solve", ["1"], ids), ("plot", ["2"], ids)]


def test_it_fans_out_through_a_sweep_and_in_again(site):
    done = site.run(FAN, "sum")
    assert (done.stdout, result(site, "results/3/sum.txt")) == ("m2\n", "m1\nm2\nm3\n")
    assert "warning" not in done.stderr


def test_the_way_to_carry_on_repeats_the_options_of_the_run(local):
    (local.box.home / "broken").touch()
    options = ["--local", "--set", "n=2", "--job", "solve.time=1h"]
    failed = local.run(f"{CHAIN}[params]\nn = 1", "plot", *options, code=1)
    assert f"`rvce run plot --from solve {' '.join(options)}` carries on" in failed.stderr


@pytest.mark.parametrize(
    ("extra", "plot"),
    [("", "plot.txt"), (SNAPSHOT, "results/5/plot.txt")],
    ids=["in place", "copy"],
)
def test_a_failure_stops_what_follows_and_from_carries_on(local, extra, plot):
    (local.box.home / "broken").touch()
    failed = local.run(CHAIN + extra, "plot", code=1)
    assert "it needed job 2 to succeed, and that ended as failed" in failed.stderr
    assert failed.stderr.endswith("`rvce run plot --from solve` carries on\n")
    assert "matches" not in failed.stderr
    refused = local.rvce("run", "plot", "--from", "plot", code=2)
    assert "job 2 (solve) ended as failed" in refused.stderr
    (local.box.home / "broken").unlink()
    local.box.write("input", "B\n")
    assert "going on from job 1 (mesh)" in local.rvce("run", "plot", "--from", "solve").stderr
    assert (result(local, plot), lines(local, "ran")) == (
        "A-solved-plotted\n",
        ["mesh", "solve", "solve", "plot"],
    )


def test_a_later_chain_gathers_only_its_own_sweep(local):
    local.run(FAN, "sum")
    local.rvce("run", "sum", "--from", "solve", "--set", "n=7,8")
    assert result(local, "results/5/sum.txt") == "m7\nm8\n"
    local.rvce("run", "sum", "--only")
    assert result(local, "results/6/sum.txt") == "m7\nm8\n"


def test_a_name_runs_that_job_alone_and_a_file_of_that_name_wins(local):
    assert local.run(CHAIN, "lint").stdout == "lint\n"
    assert "only named jobs" in local.rvce("run", code=2).stderr
    assert "did you mean `lint`" in local.rvce("run", "lnt", code=2).stderr
    assert local.rvce("run", "plot", "--", "echo $RVCE_JOB_ID").stdout == "2\n"
    (local.box.work / "mesh").mkdir()
    assert local.rvce("run", "mesh").stdout == "mesh\n"
    local.box.write("lint", "#!/bin/sh\necho file\n")
    assert local.rvce("run", "lint").stdout == "file\n"
    assert local.rvce("run", "-f", "job.desc", "lint").stdout == "lint\n"


def test_one_jobs_results_are_not_sent_back_by_another(local):
    local.run(CHAIN, "plot")
    assert local.json("run", "lint")["sent"]["files"] == 0
    sent = files_to_send(load.load(local.box.work / "job.desc"))
    assert sorted(name for name, _ in sent) == [b"input", b"job.desc"]


def test_with_a_snapshot_the_jobs_share_one_copy_which_outlasts_each(local):
    text = "[send]\ninput\n[job]\nsnapshot = yes\n[fetch]\nout\n[job b]\nafter = a\nhold = yes\n"
    text += "[run a]\nmkdir out; pwd > out/a; mv input moved\n[run b]\npwd > out/b; cat moved\n"
    local.run(text, "b", "--detach")
    local.until("1", state="success")
    local.box.write("input", "B\n")
    local.rvce("sync")
    local.rvce("job", "release", "2")
    done = local.rvce("resume")
    assert done.stdout == "A\n" and "warning" not in done.stderr
    assert result(local, "results/1/out/a") == result(local, "results/2/out/b")
    assert [os.listdir(local.box.work / f"results/{id}/out") for id in "12"] == [["a"], ["b"]]
    local.rvce("job", "rerun", "1")
    local.rvce("job", "remove", "1")
    assert local.rvce("cat", "2", "moved").stdout == "A\n"
    local.rvce("job", "remove", "2")
    assert os.listdir(local.workspace / ".rvce/runs") == []


def test_clean_counts_the_shared_copy_once_and_each_file_for_the_job_that_made_it(local):
    make = "head -c 2000000 /dev/zero >"
    text = f"[run a]\n:\n[job b]\nafter = a\n[run b]\n{make} came\n[fetch b]\ncame\n"
    local.run(f"{SNAPSHOT}{text}[job c]\nafter = b\n[run c]\n{make} stayed\n", "c")

    def clean(*options):
        said = local.json("server", "clean", "--older-than", "0s", *options)
        jobs = (it for it in said["removed"] if it["kind"] == "job")
        return {it["name"]: it["size"] // 10**6 for it in jobs}, said["spared"]

    assert clean("--dry-run", "--force") == ({"1": 0, "2": 0, "3": 4}, [])
    assert clean() == ({"1": 0, "2": 0}, [{"id": "3", "unfetched": 2_000_000}])
    assert clean("--force") == ({"3": 4}, [])


def test_a_chain_goes_beside_one_that_holds_the_workspace(local):
    local.run(CHAIN + "[job plot]\nhold = yes", "plot", "--detach")
    local.until("2", state="success")
    local.box.write("input", "B\n")
    assert "job 3 is unfinished" in local.run(CHAIN, "plot", code=125).stderr
    local.rvce("run", "plot", "--snapshot")
    assert result(local, "results/6/plot.txt") == "B-solved-plotted\n"
    local.rvce("run", "plot", "--replace")
    assert (result(local, "plot.txt"), local.job("3")["state"]) == (
        "B-solved-plotted\n",
        "cancelled",
    )


def test_a_build_beside_a_job_has_a_platform_header_of_its_own(local):
    local.box.write("input", "old")
    local.until(local.submit("[send]\ninput\n[job]\nhold = yes\n[run]\ntrue"), state="held")
    local.box.write("input", "new")
    build = 'test -f "$RVCE_WORKSPACE/.rvce/include/rvce_platform.h"'
    look = 'test -f "${CPATH%%:*}/rvce_platform.h"'
    jobs = f"[run a]\n{look}\n[job b]\nafter = a\narray = 1-2\n[run b]\n{look}\n"
    local.run(f"[send]\ninput\n[build]\n{build}\n{jobs}", "b", "--snapshot")
    assert not (local.workspace / ".rvce" / "include").exists()


def test_the_plain_fetch_asks_for_what_any_job_makes(local):
    text = "[fetch]\nx\ny\n[run a]\necho a > x\n[run b]\necho b > z\n[job c]\nafter = a, b\n"
    for turn in "12":
        assert "warning" not in local.run(f"{text}[run c]\necho {turn} > y", "c").stderr
        assert (result(local, "x"), result(local, "y")) == ("a\n", f"{turn}\n")
    assert "matches y" in local.run(f"{text}[run c]\nrm y", "c", code=125).stderr


def test_a_failed_build_runs_none_of_them(local):
    text = (
        "[build]\nexit 7\n[run a]\n:\n[run b]\ntouch ~/ran\n[job c]\nafter-any = a, b\n[run c]\n:"
    )
    assert "its chain's build, in job 1, failed" in local.run(text, "c", code=7).stderr
    assert [job["state"] for job in local.json("status")] == ["failed", "cancelled", "cancelled"]


def test_if_one_job_is_refused_none_is_submitted(local):
    assert "plot: " in local.run(CHAIN + "[job plot]\ncpus = 9999", "plot", code=2).stderr
    assert local.json("status") == []


def test_status_cancel_and_dry_run_know_the_chain(local):
    text = CHAIN + "[job mesh]\nhold = yes"
    plan = local.run(text, "plot", "--dry-run").stdout
    assert "chain:\n  mesh\n  solve: after mesh\n  plot: after solve\n" in plan
    assert "run solve:" in plan and "lint" not in plan
    local.rvce("run", "plot", "--detach")
    local.until("1", state="held")
    table = [
        line.replace("-", "").split() for line in local.rvce("status", "2").stdout.splitlines()[-3:]
    ]
    assert table == [
        ["1", "mesh", "held"],
        ["2", "solve", "queued", "1"],
        ["3", "plot", "queued", "2"],
    ]
    said = local.rvce("cancel", "2").stderr
    assert "also ends job 3" in said and "job 1 goes on" in said
    local.rvce("cancel", "--chain", "3")
    assert {job["state"] for job in local.json("status")} == {"cancelled"}
    assert len(local.json("resume", "3", code=125)["jobs"]) == 3


def test_a_rerun_is_of_that_job_with_what_was_typed_and_after_the_same_jobs(local):
    (local.box.home / "broken").touch()
    local.run(CHAIN + "[run solve]\necho $RVCE_CPUS", "plot", "--job", "solve.cpus=2", code=1)
    local.rvce("job", "rerun", "3", code=2)
    (local.box.home / "broken").unlink()
    assert local.rvce("job", "rerun", "2", "3").stdout == "solve\n2\nplot\n"
    assert (local.job("3")["after"], result(local, "plot.txt")) == (["2"], "A-solved-plotted\n")
    assert local.json("diff", "3")["files"] == []


def test_a_chain_that_was_put_off_keeps_its_files(local):
    local.run(CHAIN, "plot", "--later")
    local.box.write("input", "B\n")
    assert "yet to submit `mesh`" in local.rvce("run", "plot", "--from", "solve", code=2).stderr
    assert local.rvce("resume").stdout == "mesh\nsolve\nplot\n"
    assert result(local, "plot.txt") == "A-solved-plotted\n"


def test_watch_runs_a_chain_or_a_command_on_each_change(local):
    local.describe(CHAIN + "[run solve]\ngrep -q B input || GATE")
    watching = watch(local.box, "--run", "plot")
    watching.until("job 1 (mesh) success")
    local.box.write("input", "B\n")
    watching.until("job 6 (plot) success")
    assert result(local, "plot.txt") == "B-solved-plotted\n"
    assert [local.job(id)["state"] for id in "23"] == ["cancelled"] * 2
    watching.process.kill()
    watch(local.box, "--run", "--", "cp", "input", "copy").until("job 7 success")
    assert (local.workspace / "copy").read_text() == "B\n"


def test_from_python(local):
    local.describe(CHAIN)
    script = """
import pathlib, rvce
done = rvce.run("plot")
print([job.name for job in done.jobs], done.job.id, done.exit_code)
(pathlib.Path.home() / "broken").touch()
done = rvce.run(rvce.load(job="plot", settings={"tags": "x"}), start="solve")
print(done.job.name, done.job.tags, done.exit_code)
last = rvce.submit(rvce.load(job="plot", settings={"hold": "yes"}))
last.cancel(chain=True)
print(last.id, [each.job.state.value for each in rvce.resume()])
"""
    box = local.box
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=box.work, env=box.env, capture_output=True, text=True
    )
    said = [line for line in done.stdout.splitlines() if " " in line]
    assert said == [
        "['mesh', 'solve', 'plot'] 3 0",
        "solve ('x',) 1",
        "8 ['cancelled', 'cancelled', 'cancelled']",
    ], done.stderr


def test_a_name_works_from_a_subfolder(local):
    local.describe(CHAIN)
    below = local.box.write("src/a", "").parent
    local.rvce("run", "plot", cwd=below)
    assert result(local, "plot.txt") == "A-solved-plotted\n"
    assert local.rvce("run", "lint", "--", "ls", cwd=below).stdout == "a\n"
    assert os.listdir(below) == ["a"]


def test_a_job_gets_no_snapshot_that_would_hide_its_work_from_its_chain(local):
    local.run(CHAIN + "[job mesh]\nhold = yes", "plot", "--detach")
    local.until("1", state="held")
    refused = local.rvce("job", "alter", "1", "snapshot=yes", code=None)
    assert refused.returncode and "job 2 comes after job 1" in refused.stderr
    local.rvce("job", "alter", "3", "2", "1", "snapshot=yes")
    local.rvce("job", "release", "1")
    local.rvce("wait", "3")
    local.rvce("job", "remove", "1")  # whose run is then not for `resume` to look for
    local.rvce("resume")
    assert result(local, "results/3/plot.txt") == "A-solved-plotted\n"


def test_replace_ends_the_old_chain_though_only_its_last_job_has_results(local):
    text = "[run a]\nGATE\n[job b]\nafter-any = a\n[run b]\necho $RVCE_JOB_ID >> ~/ran\n"
    local.run(text + "[job c]\nafter = b\n[run c]\ntouch x\n[fetch c]\nx", "c", "--detach")
    local.until("1", state="running")
    local.rvce("run", "c", "--only", "--replace", "--detach")
    assert local.job("1")["state"] == "running"
    local.rvce("run", "c", "--replace", "--detach")
    assert [local.job(id)["state"] for id in "1234"] == ["cancelled"] * 4
    local.open_gate()
    local.rvce("resume")
    assert lines(local, "ran") == ["6"]


def test_a_plain_run_replaces_the_last_job_first_so_that_it_is_not_set_off(local):
    text = "[send]\ninput\n[run a]\nGATE\n[job b]\nafter-any = a\n[run b]\n:\n[run c]\n:"
    local.run(text, "b", "--detach")
    local.until("1", state="running")
    local.box.write("input", "B\n")
    said = local.rvce("run", "c", "--replace").stderr
    assert said.index("job 2 was replaced") < said.index("job 1 was replaced")
    assert local.job("2")["started"] is None


def test_a_sweep_sees_what_an_earlier_job_made_of_a_sent_file(local):
    text = "[send]\ninput\n[run a]\necho Z >> input\n[sweep b]\nn = 1\n[job b]\nafter = a\n"
    text += "[run b]\ncat input > o\n[job c]\nafter = b\n[run c]\ncat results/*/o"
    assert local.run(text, "c").stdout == "A\nZ\n"
    assert local.rvce("run", "c", "--from", "b").stdout == "A\nZ\n"
    local.box.write("input", "B\n")
    assert local.rvce("run", "c", "--from", "b").stdout == "B\n"


def test_the_same_rerun_does_not_go_on_from_what_later_jobs_wrote(local):
    text = "[fetch]\nm\n[job b]\nafter = a\n[run a]\necho a >> m\n[run b]\necho b >> m\n"
    local.run(f"[send]\ninput\n{SNAPSHOT}{text}", "b")
    local.rvce("job", "rerun", "1", "--same")
    assert (result(local, "results/1/m"), local.rvce("cat", "2", "m").stdout) == ("a\n", "a\nb\n")


def test_cancelling_the_job_that_builds_says_that_it_ends_them_all(local):
    local.run("[build]\nGATE\n[run a]\n:\n[job b]\nafter-any = a\n[run b]\n:", "b", "--detach")
    local.until("1", state="building")
    assert "also ends job 2" in local.rvce("cancel", "1").stderr
    local.until("2", state="cancelled")
