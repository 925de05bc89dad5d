"""What is in a snapshot, and the room that it takes."""

import os
import random
import subprocess

import pytest

from tests.support import need, wait_until
from tests.support.link import PROFILES, Profile

VENV = "python3 -m venv --without-pip .venv\nsite=$(echo .venv/lib/*/site-packages)\n"
# What `pip install -e .` writes for a src layout, and for a flat one.
PTH = 'echo "$PWD/src" > $site/model.pth\n'
FINDER = """cat > $site/__editable___model_finder.py <<END
import sys, importlib.util
MAPPING = {'model': '$PWD/src/model'}
class Finder:
    def find_spec(name, *_):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '.py')
sys.meta_path.append(Finder)
END
echo 'import __editable___model_finder' > $site/__editable__.model.pth
"""


@pytest.mark.parametrize("install", [PTH, FINDER], ids=["pth", "finder"])
@pytest.mark.parametrize(("venv", "flag"), [(".venv", "-I"), ("~/env", "")], ids=["shared", "away"])
def test_a_snapshot_imports_its_own_code(local, install, venv, flag):
    local.box.write("src/model.py", "print('A')\n")
    build = (VENV + install).replace(".venv", venv)
    run = f"{venv}/bin/python {flag} -c 'import model'"
    local.submit(f"[send]\nsrc\n[build]\n{build}[job]\nsnapshot = yes\nhold = yes\n[run]\n{run}")
    local.until("1", state="held")
    local.box.write("src/model.py", "print('B')\n")
    local.rvce("sync")
    local.rvce("job", "release", "1")
    resumed = local.rvce("resume")
    assert resumed.stdout == "A\n"
    assert "warning" not in resumed.stderr


@pytest.mark.parametrize("venv", [".venv", "~/env"])
def test_a_build_beside_a_job_does_not_repoint_its_install(local, venv):
    build = (VENV + PTH).replace(".venv", venv)
    text = f"[send]\nsrc\n[build]\n{build}[job]\n{{}}\n[run]\n{venv}/bin/python -c 'import model'"
    local.box.write("src/model.py", "print('A')\n")
    local.until(local.submit(text.format("hold = yes")), state="held")
    local.box.write("src/model.py", "print('B')\n")
    assert local.run(text.format(""), "--snapshot").stdout == "B\n"
    local.rvce("job", "release", "1")
    assert local.rvce("resume").stdout == "A\n"


def test_a_later_build_that_changes_a_shared_path_is_told(local):
    text = f"[params]\nv = 1\n[build]\n{VENV}echo $v > $site/lib.py\n[job]\nsnapshot = yes\n"
    local.until(local.submit(f"{text}hold = yes\n[run]\ntrue"), state="held")
    local.run(f"{text}[run]\ntrue")
    assert local.job("1")["warnings"] == []
    local.rvce("run", "--set", "v=2")
    told = ".venv changed under it, in the build of job 3"
    assert told in local.rvce("status", "1").stdout
    local.rvce("job", "release", "1")
    assert told in local.rvce("resume").stderr


def test_a_change_by_hand_before_the_start_is_told(local):
    local.run("[run]\nmkdir data; echo 1 > data/x")
    local.submit("[job]\nsnapshot = yes\nshare = data\nhold = yes\narray = 1-2\n[run]\ntrue")
    local.until("2", state="held")
    (local.workspace / "data/x").write_text("2")
    local.rvce("job", "release", "2")
    assert "data changed under it, between" in local.rvce("resume").stderr


def test_a_sent_file_stays_though_fetch_matches_it_and_is_no_result(local):
    local.box.write("input.csv", "x")
    local.run("[send]\ninput.csv\n[sweep]\nn = 1, 2\n[run]\ncp input.csv $n.csv\n[fetch]\n*.csv")
    found = sorted(
        str(path.relative_to(local.box.work)) for path in local.box.work.glob("*/*/*.csv")
    )
    assert found == ["results/1_1/1.csv", "results/1_2/2.csv"]


def test_a_snapshot_sees_what_the_jobs_before_it_made(site):
    site.run("[run]\necho old > mesh")
    site.submit("[run]\nGATE; echo new > mesh")
    site.submit("[job]\nafter = 2\n[sweep]\nn = 1, 2\n[run]\necho $n > part; cp mesh only$n")
    gather = "cat mesh only2 results/3_*/part; test ! -e part; echo > out"
    site.submit(f"[job]\nsnapshot = yes\nafter = 3\n[run]\n{gather}\n[fetch]\no*")
    site.open_gate()
    assert site.rvce("resume", "4").stdout == "new\nnew\n1\n2\n"
    assert os.listdir(site.box.work / "results/4") == ["out"]


def test_what_was_written_after_the_job_before_is_not_passed_off_as_its(local):
    local.run("[params]\nv = 1\n[run]\necho $v > mesh")
    local.submit("[job]\nsnapshot = yes\nafter = 1\nhold = yes\n[run]\ncat mesh")
    local.until("2", state="held")
    local.run("[run]\necho 3 > mesh")
    local.rvce("job", "release", "2")
    resumed = local.rvce("resume")
    assert resumed.stdout == "1\n"
    assert "mesh changed after job 1 ended" in resumed.stderr


def test_rerun_same_does_not_use_what_a_later_build_installed(local):
    for version in "12":
        local.box.write("in", version)
        local.run(
            f"[send]\nin\n[build]\n{VENV}cat in > $site/x.pth\n[run]\ncat .venv/*/*/*/x.pth",
            "--snapshot",
        )
    assert local.rvce("job", "rerun", "--same", "1").stdout[0] == "1"
    assert [path.read_text() for path in local.workspace.glob(".venv/lib/*/*/x.pth")] == ["2"]


def test_an_absolute_link_leads_into_the_snapshot(local):
    local.box.write("in", "1")
    build = '[build]\nmkdir -p d; ln -sfn "$RVCE_WORKSPACE/in" d/now'
    local.submit(f"[send]\nin\n{build}\n[job]\nhold = yes\n[sweep]\nn = 1\n[run]\ncat d/now")
    local.until("1", state="held")
    local.box.write("in", "2")
    local.rvce("sync")
    local.rvce("job", "release", "1")
    local.rvce("resume")
    assert local.rvce("logs", "1_1").stdout == "1"


def test_a_chain_in_the_workspace_is_not_broken_in_silence(local):
    local.submit("[job]\nhold = yes\n[run]\necho made > mid")
    local.submit("[job]\nafter = 1\n[run]\ncat mid")
    assert (
        "alter 2 snapshot=yes" in local.rvce("job", "alter", "1", "snapshot=yes", code=125).stderr
    )
    local.rvce("job", "alter", "2", "1", "snapshot=yes")
    local.rvce("job", "hold", "2")
    local.rvce("job", "release", "1")
    local.rvce("resume", "1")
    local.rvce("server", "clean", "--older-than", "0s")
    local.rvce("job", "release", "2")
    assert local.rvce("resume").stdout == "made\n"
    assert "lacks what job 2 makes" in local.run("[job]\nafter = 2\n[run]\ntrue").stderr


def test_a_rerun_keeps_the_snapshot_and_names_what_is_left_over(local):
    local.box.write("in", "a")
    local.submit("[send]\nin\n[job]\nhold = yes\n[run]\ntouch $(cat in).out\n[fetch]\n*.out")
    local.rvce("job", "alter", "1", "snapshot=yes")
    local.rvce("job", "release", "1")
    local.rvce("resume")
    local.box.write("in", "b")
    local.describe("[send]\nin\n[run]\ntouch $(cat in).out\n[fetch]\n*.out")
    assert "last run of job 1: results/1/a.out" in local.rvce("job", "rerun", "1").stderr
    assert (local.box.work / "results/1/b.out").exists()


def test_rerun_same_inherits_again_if_its_snapshot_is_made_anew(local):
    local.box.write("code", "")
    local.run("[send]\ncode\n[run]\necho trained > model", "--snapshot")
    text = "[send]\ncode\n[job]\nafter = 1\n[run]\ncat model code; echo x >> code"
    assert local.run(text, "--snapshot").stdout == "trained\n"
    assert local.rvce("job", "rerun", "2", "--same").stdout == "trained\n"


def test_a_snapshot_has_what_another_description_sent(local):
    local.box.write("data/x", "x")
    local.box.write("v", "")
    local.rvce("sync", local.box.write("data.desc", "[send]\ndata"))
    assert local.run("[send]\nv\n[run]\ncat data/x", "--snapshot").stdout == "x"


def test_files_of_one_size_and_time_are_told_apart(local):
    for name in "ab":
        local.box.write(f"{name}.cfg", name)
    send = "[send]\n*.cfg\n[params]\nv = a\n"
    local.run(f"{send}[build]\ncp -p $v.cfg cfg\n[job]\nsnapshot = linked\n[run]\ncat cfg")
    assert local.rvce("run", "--set", "v=b").stdout == "b"
    send = "[send]\na.cfg\nb.cfg\n[job]\nsnapshot = yes\n"
    local.run(f"{send}array = 1-2\n[run]\ncp -p b.cfg a.cfg\n[fetch]\na*")
    assert (local.box.work / "results/3_2/a.cfg").read_text() == "b"
    assert local.run(f"{send}after = 3_2\n[run]\ncat a.cfg; cp -p b.cfg a.cfg").stdout == "b"
    local.run(f"{send}[run]\ncat a.cfg; cp -p b.cfg a.cfg")
    assert local.rvce("job", "rerun", "5", "--same").stdout == "a"


def test_an_old_homes_snapshot_is_not_the_new_jobs(p):
    text = "[build]\n{}\n[job]\nsnapshot = yes\n[run]\necho old > out\n[fetch]\nout"
    p.describe(text.format("true"))
    p.rvce("run")
    p.purge()
    p.describe(text.format("exit 3"))
    assert p.json("run", code=3)["fetched"]["files"] == 0
    p.rvce("job remove 1 --force")
    assert (p.far / ".rvce/runs/1/out").exists()


def inodes(site, name):
    return {path.stat().st_ino for path in site.workspace.glob(f".rvce/runs/*/{name}")}


def test_linked_snapshots_share_one_copy_that_is_not_the_workspaces(local):
    local.box.write("in", "input")
    local.box.write("state", "0")
    text = "[send]\nin\nstate\n[job]\nsnapshot = linked\narray = 1-2\n[run]\n{}\n[fetch]\nstate"
    local.run(text.format("echo -n $RVCE_TASK_ID >> state; stat -c %A in | grep -qv w"))
    local.rvce("run")
    assert len(inodes(local, "in")) == 1
    assert (local.workspace / "in").stat().st_ino not in inodes(local, "in")
    assert (local.box.work / "results/2_2/state").read_text() == "02"


@pytest.mark.parametrize("array", ["", "array = 1-2"])
def test_a_write_through_a_link_fails_the_job_and_spoils_no_later_one(local, array):
    local.box.write("in", "input")
    text = f"[send]\nin\n[job]\nsnapshot = linked\n{array}\n[run]\n{{}}"
    assert "in was written" in local.run(text.format("chmod u+w in; echo >> in"), code=125).stderr
    local.run(text.format('test "$(wc -c < in)" = 5'))


def test_finished_tasks_keep_one_copy_and_a_retry_gets_its_own(local):
    local.box.write("a", "a")
    local.box.write("b", "b")
    run = "[ $RVCE_ATTEMPT != 1 ]; echo -n $RVCE_TASK_ID >> b; cp b out"
    job = "[job]\nsnapshot = yes\narray = 1-3\nretries = 1\nretry-on = failed"
    local.run(f"[send]\na\nb\n{job}\n[run]\n{run}\n[fetch]\nout")
    assert [len(inodes(local, name)) for name in "ab"] == [1, 4]
    local.rvce("job", "rerun", "--same", "1_2")
    outs = [(local.box.work / f"results/1_{task}/out").read_text() for task in (1, 2, 3)]
    assert outs == ["b1", "b2", "b3"]


def test_a_large_copy_is_announced(local):
    local.run("[run]\ntruncate -s 101MB data")
    said = local.run("[job]\nsnapshot = yes\n[run]\ntrue").stderr
    assert all(word in said for word in ("96.3 MiB", "`share`", "`snapshot = linked`"))
    assert "copies" not in local.run("[job]\nsnapshot = yes\nshare = data\n[run]\ntrue").stderr


@pytest.mark.skipif(os.geteuid() and "CI" not in os.environ, reason="mounting needs root")
def test_a_snapshot_that_does_not_fit_leaves_no_half(local):
    local.workspace.mkdir(parents=True)
    subprocess.run(
        [need("mount"), "-t", "tmpfs", "-o", "size=5m", "small", local.workspace], check=True
    )
    try:
        local.box.write("a", random.Random(1).randbytes(1_500_000))
        text = "[send]\na\n[sweep]\nn = 1,2,3\n[job]\narray = %1\n[run]\necho $n >> a"
        assert "no room" in local.run(text, code=125).stderr
        assert not list(local.workspace.glob(".rvce/runs/.*"))
        local.rvce("job", "remove", "1", "--force")
        assert not list(local.workspace.glob(".rvce/runs/*"))
    finally:
        subprocess.run(["umount", "-l", local.workspace], check=True)


def test_clean_spares_large_unfetched_output_and_trims_both_ends(local):
    box = local.box
    box.write("in", random.Random(1).randbytes(2_000_000))
    local.run("[send]\nin\n[job]\nsnapshot = yes\n[run]\ntrue")
    local.run("[send]\nin\n[job]\nsnapshot = yes\n[run]\ncp in checkpoint")
    for version in ("never run", "current"):
        box.write("in", version * 100)
        local.rvce("sync")
    for tree in (box.work, local.workspace):
        box.write(tree / ".rvce/displaced/old/x", "x")
    box.write(local.workspace / ".rvce/runs/.9/half", "x")

    cleaned = local.json("server", "clean", "--older-than", "0s")
    removed = {(item["end"], item["kind"]) for item in cleaned["removed"]}
    assert removed == {
        *(("far", kind) for kind in ("job", "cache", "displaced", "half-made")),
        *(("near", kind) for kind in ("cache", "displaced")),
    }
    assert cleaned["spared"] == [{"id": "2", "unfetched": 2_000_000}]
    assert {(it["end"], it["budget"]) for it in cleaned["stores"]} == {
        ("near", 2 << 30),
        ("far", 256 << 20),
    }
    assert os.listdir(local.workspace / ".rvce/runs") == ["2"]
    assert "job" in local.rvce("server", "clean", "--older-than", "0s", "--force").stdout
    local.rvce("checkout", "1", "then")
    assert (box.work / "then/in").stat().st_size == 2_000_000


def test_clean_leaves_a_job_whose_rerun_is_on_its_way(p):
    p.write("v", "")
    p.describe("[send]\nv\n[run]\nwc -c < v")
    p.rvce("run")
    p.rvce("status")  # so that the cut falls in the files, and not in a part of the agent
    p.write("v", random.Random(1).randbytes(400_000))
    p.link.profile, before = Profile(kbit=1000), p.link.up
    rerun = p.start("exec rvce job rerun 1")
    wait_until(lambda: p.link.up > before + 100_000)
    rerun.kill()
    rerun.communicate()
    p.link.profile = PROFILES["open"]
    p.describe("", "../b")
    p.rvce("server clean --older-than 0s", folder="../b")
    assert p.rvce("resume").out == "400000\n"

    with p.link_down():
        rerun = p.start("exec rvce job rerun 1")
        rerun.stderr.readline()
        rerun.kill()
        rerun.communicate()
    p.rvce("server clean --older-than 0s")
    assert p.rvce("resume").out == "400000\n"
