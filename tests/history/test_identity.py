"""A job is never mistaken for another, and its results are its own."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.support import wait_until
from tests.support.campaign import GATE

OWN_RESULT = "[params]\nn = precious\n[job]\nsnapshot = yes\n[run]\necho $n > out\n[fetch]\nout\n"
IN_PLACE = OWN_RESULT.replace("snapshot = yes", "")


def test_a_rehearsal_and_a_second_host_get_folders_of_their_own(p):
    p.second_host()
    p.describe(OWN_RESULT + "[send]\n.")
    assert p.json("run")["job"]["results"] == "results/1"
    said = p.rvce("run --local --set n=toy").err
    assert "job local:1 success" in said
    assert "into results/local-1/" in said
    assert "into results/other-1/" in p.rvce("run --host other --set n=second").err
    folders = {"1": "precious\n", "local-1": "toy\n", "other-1": "second\n"}
    assert {name: p.read(f"results/{name}/out") for name in folders} == folders

    shutil.rmtree(p.work / "results")
    for job in ("other:1", "local:1", "far:1"):
        p.rvce(f"fetch {job}")
    assert {name: p.read(f"results/{name}/out") for name in folders} == folders
    assert p.job("other:1")["results"] == "results/other-1"
    table = p.rvce("status far:1 other:1").out.splitlines()
    assert [line.split()[0] for line in table[1:]] == ["1", "other:1"]
    p.describe("[send]\n.")
    p.rvce("sync")
    assert not list(p.far.glob("results/*"))


def test_a_folder_that_rvce_did_not_make_is_left_alone(box):
    box.write("results/1/out", "mine")
    box.describe(OWN_RESULT)
    box.rvce("run")
    assert (box.work / "results/1/out").read_text() == "mine"
    assert (box.work / "results/local-1/out").read_text() == "precious\n"


def test_a_job_in_place_cannot_write_among_a_snapshots_results(box):
    box.describe(OWN_RESULT)
    box.rvce("run")
    box.describe("[run]\nmkdir -p results/1; echo new > results/1/out\n[fetch]\nresults")
    assert "another job's results" in box.rvce("run", code=125).stderr
    assert (box.work / "results/1/out").read_text() == "precious\n"
    (box.work / "results/1").rename(box.work / "kept")
    box.rvce("resume")
    assert (box.work / "results/1/out").read_text() == "new\n"


def test_a_rehearsal_displaces_a_real_result_but_not_the_other_way(p):
    p.describe(IN_PLACE)
    p.rvce("run")
    assert "displaced" in p.rvce("run --local --set n=toy").err
    assert [path.read_text() for path in p.work.glob(".rvce/displaced/*/out")] == ["precious\n"]
    assert "displaced" not in p.rvce("run").err


def test_a_bare_id_never_changes_the_wrong_hosts_job(p):
    p.second_host()
    p.describe(f"[run]\n{GATE}")
    p.submit(until="running")
    assert "`rvce cancel other:1`" in p.rvce("run --detach --host other").err
    for command in ("cancel 1", "job pause 1", "job rerun 1", "exec 1 -- true"):
        said = p.rvce(command, code=2).err
        assert "far:1" in said
        assert "other:1" in said
    assert "other:1: noted" in p.rvce("job note other:1 10:30").err
    assert p.job("1")["notes"] == ["10:30"]
    p.rvce("cancel far:1")
    assert [p.job("far:1")["state"], p.job("other:1")["state"]] == ["cancelled", "running"]
    p.rvce("cancel 1")


def test_a_number_that_has_gone_to_another_job_is_not_found(p):
    p.describe("[params]\nbefore =\n[job]\nafter = ${before}\n[run]\necho A > out\n[fetch]\nout")
    p.rvce(f"wait {p.submit()}")
    p.purge()
    p.describe(f"[run]\n{GATE}echo B > out\n[fetch]\nout", "../b", "w2")
    p.submit(folder="../b")
    for command in (
        *("status 1", "logs 1", "wait 1", "cancel 1", "job history 1", "exec 1 -- true"),
        *("trace 1 --format text", "fetch 1", "job rerun 1", "run --set before=1", "resume"),
    ):
        said = p.rvce(command, code=125).err
        assert "the numbers have started again" in said, command
    assert not (p.work / "out").exists()
    newcomer = said.rpartition("write ")[2].strip(".\n")
    assert p.job(newcomer)["state"] != "cancelled"
    assert "nothing to resume" in p.rvce("resume").err


def test_after_a_purge_the_old_job_keeps_its_results_and_its_record(p):
    p.write("v", "old")
    p.describe(OWN_RESULT + "[send]\nv")
    p.rvce("run")
    p.purge()
    p.write("v", "new")
    p.rvce("run --set n=again")
    assert [p.read("results/1/out"), p.read("results/far-1/out")] == ["precious\n", "again\n"]
    assert "-old" in p.rvce("diff results/1 1").out
    old, new = p.json("compare --state success")
    assert (old["id"][:2], new["id"]) == ("1@", "1")
    p.rvce(f"checkout {old['id']} then")
    assert p.read("then/v") == "old"


def test_after_means_the_job_that_had_the_number_when_the_run_was_made(p):
    p.describe("[params]\nbefore =\n[job]\nafter = ${before}\n[run]\ntrue")
    p.rvce("run")
    p.rvce("run --later")
    p.rvce("run --later --set before=1")
    p.purge()
    assert "the numbers have started again" in p.rvce("resume", code=125).err
    assert len(p.json("status")) == 1


def test_a_job_that_another_folder_ran_again_has_that_folders_files(p):
    for folder, version in ((".", "mine"), ("../b", "theirs")):
        p.write(f"{folder}/v", version)
        p.describe("[send]\nv\n[run]\ncat v", folder)
    p.rvce("run --snapshot")
    p.rvce("job rerun 1 --force", folder="../b")
    assert p.rvce("job rerun 1 --same").out == "theirs"
    assert "another folder" in p.rvce("checkout 1 then", code=125).err
    p.rvce("run --force")
    p.write("v", "newer")
    p.rvce("sync")
    refused = p.rvce("job rerun 2 --same", folder="../b", code=125).err
    assert "job 2 was last run from another folder" in refused


def test_a_python_handle_stays_its_own_job(p):
    p.describe("[job]\nhold = yes\n[run]\ntrue")
    script = """
import os, rvce, subprocess, sys
old = rvce.submit()
print(flush=True); input()
new = rvce.submit()
assert new.id == old.id
try:
    old.cancel()
except rvce.NotFoundError:
    print(new.status().state)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["python", "-c", script], cwd=p.work, env=p.env, **pipes) as program:
        program.stdout.readline()
        p.purge()
        assert program.communicate("\n")[0] == "held\n"


@pytest.mark.parametrize(("gone", "named"), [("1_2", "snapshot of job 1_2"), ("1_3/d/b", "d/b")])
def test_a_result_that_has_vanished_is_an_error(local, gone, named):
    """On a cluster, a fetch this soon would first wait over a minute for NFS to show them."""
    id = local.submit("[sweep]\nn = 1,2,3\n[run]\nmkdir -p d; touch d/a d/b\n[fetch]\nd")
    local.rvce("wait", id)
    subprocess.run(["rm", "-r", local.workspace / ".rvce/runs" / gone], check=True)
    assert "not been fetched" in local.rvce("job", "remove", id, code=125).stderr
    assert named in local.rvce("resume", code=125).stderr
    assert (local.box.work / "results/1_1/d/b").exists()
    assert named in local.rvce("fetch", id, code=125).stderr
    local.rvce("job", "remove", id)  # all that was left has come, so no fetch could do better


def test_an_overwritten_result_is_an_error_and_stays_there(site):
    site.run("[params]\nn = 1\n[run]\necho $n > out\n[fetch]\nout")
    site.rvce("run", "--set", "n=2")
    (site.box.work / "out").unlink()
    assert "out is no longer as job 1 left it" in site.rvce("fetch", "1", code=125).stderr
    assert not (site.box.work / "out").exists()
    site.rvce("fetch", "out")
    assert (site.box.work / "out").read_text() == "2\n"


def test_a_lost_result_does_not_block_the_workspace_for_ever(local):
    local.rvce("wait", local.submit("[run]\nmkdir -p d; touch d/a d/b\n[fetch]\nd"))
    (local.workspace / "d/a").unlink()
    assert "d/a, which job 1 made, has gone" in local.rvce("resume", code=125).stderr
    local.rvce("run")


def test_another_projects_fetch_does_not_count(p):
    p.describe(OWN_RESULT)
    p.rvce(f"wait {p.submit()}")
    p.describe("[run]\ntrue\n[fetch]\nother", "../b", "w2")
    p.rvce("fetch 1", folder="../b")
    assert p.read("../b/results/1/out") == "precious\n"
    p.write("part.desc", p.read("job.desc").replace("[fetch]\nout", "[fetch]\nx optional=yes"))
    p.rvce("fetch 1 -f part.desc")
    p.rvce("server clean --older-than 0s")
    p.rvce("resume")
    assert p.read("results/1/out") == "precious\n"


def test_a_second_laptop_takes_a_job_over(p):
    text = f"[run]\n{GATE}echo said; echo made > out; exit 3\n[fetch]\nout"
    p.describe(text)
    p.submit()
    p.describe(text, "../same")
    p.describe("[fetch]\nelse", "../unlike")
    p.go()
    assert p.rvce("resume 1", code=3, folder="../unlike").out == "said\n"
    assert p.read("../unlike/results/1/out") == "made\n"
    assert not (p.root / "unlike/out").exists()
    p.rvce("resume far:1", code=3, folder="../same")
    assert p.read("../same/out") == "made\n"
    assert "nothing to resume" in p.rvce("resume 1", folder="../same").err
    assert "nothing to resume" in p.rvce("resume 7", folder="../same").err


def on_a_terminal(rig, command):
    ours, theirs = pty.openpty()
    options = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen(["rvce", *command.split()], cwd=rig.work, env=rig.env, **options)
    os.close(theirs)
    seen = bytearray()

    def shows(text):
        while text.encode() not in seen:
            seen.extend(os.read(ours, 4096))
        return seen.decode()

    return process, shows


def test_what_is_last_known_shows_while_the_link_is_down(p):
    p.describe(f"[job]\nname = long\n[run]\necho so far\n{GATE}echo the end")
    p.submit(until="running")
    wait_until(lambda: p.rvce("logs 1").out)
    with p.link_down():
        status, status_shows = on_a_terminal(p, "status")
        logs, logs_shows = on_a_terminal(p, "logs 1")
        assert "Last known" in status_shows("long  running")
        assert " ago:" in logs_shows("so far")
    assert [status.wait(100), logs.wait(100)] == [0, 0]
