"""What `make` and `watch` find at the far end, and files that keep changing in a whole run."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from tests.support import need, wait_until
from tests.support.site import Site

MAKEFILE = "result: made other\n\t@echo built; cat made > result\nmade: source\n\t@echo generated\n"


@pytest.fixture
def site(box):
    need("make")
    site = Site(box)
    site.describe("[send]\ns\n[build]\nmake -s -C s\n[run]\ntrue\n")
    for name, text in {"Makefile": MAKEFILE, "other": "", "source": "1", "made": "m"}.items():
        write(site, name, text)
    assert site.rvce("run").stdout == "built\n"
    return site


def write(site, name, text, seconds_ago=0):
    path = site.box.write(f"s/{name}", text)
    os.utime(path, ns=(at := time.time_ns() - seconds_ago * 10**9, at))


@pytest.mark.parametrize("synced_between", [False, True])
def test_a_file_generated_after_an_edit_stays_newer_than_it(site, synced_between):
    write(site, "source", "2")
    if synced_between:
        site.rvce("sync")
    write(site, "made", "m")
    assert site.rvce("run").stdout == "built\n"
    source, made = ((site.workspace / "s" / it).stat().st_mtime_ns for it in ("source", "made"))
    assert source < made


def test_one_that_was_generated_before_the_edit_does_not(site):
    write(site, "other", "changed first")
    write(site, "made", "m")
    write(site, "source", "2")
    assert "generated" in site.rvce("run").stdout


def test_nor_does_it_in_a_burst_of_many_files(site):
    for _ in "ab":
        for number in range(60):
            write(site, f"g{number}", "")
        write(site, "made", "m")
        write(site, "source", _)
        assert "generated" in site.rvce("run").stdout


def test_nor_does_one_whose_bytes_changed_too(site):
    write(site, "made", "n", seconds_ago=5)
    write(site, "source", "2")
    assert "generated" in site.rvce("run").stdout


def test_touching_a_shared_file_changes_nothing_under_a_waiting_job(box):
    box.write("data/big", bytes(200_000))
    site = Site(box)
    site.submit("[send]\n.\n[job]\nsnapshot = yes\nshare = data\nhold = yes\n[run]\ntrue")
    before = (box.workspace / "data/big").stat().st_mtime_ns
    (box.work / "data/big").touch()
    site.rvce("sync")
    assert (box.workspace / "data/big").stat().st_mtime_ns == before


def test_touching_everything_builds_nothing(site):
    write(site, "other", "2")
    assert site.rvce("run").stdout == "built\n"
    for path in (site.box.work / "s").iterdir():
        write(site, path.name, path.read_text())
    assert site.rvce("run").stdout == ""


def test_the_order_holds_in_a_folder_of_the_jobs_own(site):
    site.give_cpus(2)
    site.start("[send]\ns\n[run]\ntouch ~/up; GATE")
    write(site, "source", "2")
    write(site, "made", "m")
    assert site.run("[send]\ns\n[build]\nmake -s -C s\n", "--snapshot").stdout == "built\n"


@pytest.mark.parametrize("others", [0, 2100])
def test_watch_mends_what_has_gone_at_the_far_end(box, others):
    for name in ("s/d/edited", "s/d/other", "s/far away", *(f"s/e/{n}" for n in range(others))):
        box.write(name, "")
    box.describe("[send]\ns\n")
    watching = box.start("watch")
    assert "up to date" in watching.stderr.readline() + watching.stderr.readline()
    shutil.rmtree(box.workspace / "s/d")
    (box.workspace / "s/far away").unlink()
    box.write("s/d/edited", "2")
    wait_until((box.workspace / "s/d/other").exists)
    wait_until((box.workspace / "s/far away").exists)


def test_a_fetch_brings_the_rest_and_names_a_large_file_that_keeps_changing(box):
    site = Site(box)
    churn = "f = open('out/big', 'r+b', 0)\nwhile True: f.seek(0); f.write(os.urandom(9))"
    box.write("churn.py", f"import os\n{churn}\n")
    site.start("""
        [send]
        churn.py
        [run]
        mkdir out; echo 1 > out/done; head -c 30000000 /dev/urandom > out/big
        python3 churn.py & touch ~/up
        GATE
        [fetch]
        out
        """)
    wait_until(lambda: len({(box.workspace / "out/big").read_bytes()[:9] for _ in "ab"}) == 2)
    assert "out/big keeps changing" in site.rvce("fetch", code=125).stderr
    assert os.listdir(box.work / "out") == ["done"]


def test_a_preview_does_not_take_a_changing_file_for_gone(box):
    path = box.write("big", bytes(30_000_000))
    site = Site(box)
    site.describe("[send]\nbig\n")
    churn = "f = open('big', 'r+b', 0)\nwhile True: f.seek(0); f.write(b'1')"
    with subprocess.Popen([sys.executable, "-c", churn], cwd=box.work) as writer:
        wait_until(lambda: path.read_bytes()[0])
        said = site.rvce("run", "--dry-run", code=None)
        writer.kill()
    assert (said.returncode, "big keeps changing" in said.stderr) == (125, True)


def test_a_checkout_keeps_the_files_that_git_tracked_in_spite_of_a_pattern(box):
    for name, text in {".gitignore": "*.dat\n", "in/t.dat": "5\n", "in/u.txt": "1\n"}.items():
        box.write(name, text)
    subprocess.run(f"{need('git')} init -q; git add -f .", shell=True, cwd=box.work, env=box.env)
    site, copy = Site(box), box.root / "copy"
    assert site.run("[send]\n. gitignore=yes\n[run]\ncat in/*").stdout == "5\n1\n"
    site.rvce("checkout", "1", copy)
    (copy / "in/new.dat").write_text("ignored\n")
    assert site.rvce("run", cwd=copy).stdout == "5\n1\n"


def test_the_first_delta_of_a_large_result_needs_no_second_agent(box):
    site = Site(box)
    site.run("[run]\nhead -c 3000000 /dev/urandom > out\n[fetch]\nout")
    site.describe("[run]\necho more >> out\n[fetch]\nout")
    assert not list(box.home.glob(".rvce/agent/*/parts/deltas"))
    assert site.rvce("--verbose", "run").stderr.count(" has started") == 1
    assert list(box.home.glob(".rvce/agent/*/parts/deltas"))
    assert (box.work / "out").read_bytes() == (box.workspace / "out").read_bytes()
