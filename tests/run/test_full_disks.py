"""Real disks that fill up, at either end, and a real limit on processes."""

import contextlib
import itertools
import os
import random
import subprocess

import pytest

from tests.support import kill_marked, need, skip, wait_until
from tests.support.site import Site


@pytest.fixture
def mount(box):
    mounted = []

    def mount(folder, options="size=12m,nr_inodes=1500"):
        folder.mkdir(parents=True, exist_ok=True)
        if subprocess.run(
            [need("mount"), "-t", "tmpfs", "-o", options, "small", folder]
        ).returncode:
            skip("needs root, to mount a small filesystem")
        mounted.append(folder)

    yield mount
    kill_marked(box.mark)
    for folder in mounted:
        subprocess.run(["umount", "-l", folder], check=True)


@contextlib.contextmanager
def full(disk, of="bytes"):
    with pytest.raises(OSError, match="No space"):
        for number in itertools.count():
            (disk / f"fill-{number}").write_bytes(bytes(1 << 20) * (of == "bytes"))
    yield
    for path in disk.glob("fill-*"):
        path.unlink()


@pytest.mark.parametrize("lacking", ["bytes", "inodes"])
def test_a_task_that_succeeds_on_a_full_disk_is_known_to_have_and_runs_once(box, mount, lacking):
    mount(box.home)
    site, runs, go = Site(box), box.root / "runs", box.root / "go"
    site.submit(f"""
        [job]
        array = 1-2%1
        retries = 1
        [metrics]
        n = n=(.)
        [run]
        echo $RVCE_TASK_ID >> {runs}; until [ -e {go} ]; do sleep 0.05; done; echo n=7
        """)
    wait_until(runs.exists)
    with full(box.home, lacking):
        go.touch()
        assert site.until("1_1", state="success")["metrics"] == {"n": "7"}
        assert "waits for room in" in site.job("1")["reason"]
    site.rvce("resume")
    assert runs.read_text().split() == ["1", "2"]


@pytest.mark.parametrize("lacking", ["bytes", "inodes"])
def test_status_cancel_and_remove_work_on_a_full_disk(box, mount, lacking):
    mount(box.home)
    site = Site(box)
    site.submit("[job]\nhold = yes\n[run]\ntrue")
    site.start("[run]\ntouch ~/up; while :; do yes | head -c 99999 || sleep 0.1; done")
    with full(box.home, lacking):
        assert [job["state"] for job in site.json("status")] == ["held", "running"]
        assert site.rvce("cancel", "1", "2").stderr.count(": cancelled") == 2
        refused = site.run("[run]\ntrue", code=125).stderr
        assert f"no room for {box.home}" in refused or f"under {box.home}" in refused
        site.rvce("job", "remove", "1", "2")
        assert site.json("status") == []


def test_a_job_keeps_its_exit_code_and_ends_whatever_its_steps_had_to_say(box, mount):
    mount(box.home)
    steps = "".join(f"[step s{number}]\ntrue\n" for number in range(200))
    fill = f"[run]\ncat /dev/zero > ~/fill || true\n(exit 7)\n{steps}"
    assert "was not kept in" in Site(box).run(fill, code=7).stderr


def test_resume_makes_room_too(box, mount):
    mount(box.work)
    site = Site(box)
    box.write("in", random.Random(1).randbytes(2_000_000))
    site.run("[send]\nin\n[run]\ntrue")
    box.write("in", "small")
    site.rvce("run", "--later")
    with full(box.work):
        assert "job 2 success" in site.rvce("resume").stderr


def test_the_far_store_is_emptied_before_a_sync_gives_up(box, mount):
    mount(box.workspace)
    box.write("a", "1")
    site = Site(box)
    site.run("[send]\na\n[run]\nhead -c 3000000 /dev/urandom > out\n[fetch]\nout")
    with full(box.workspace):
        box.write("a", "2")
        site.rvce("sync")
    assert (box.workspace / "a").read_text() == "2"


def test_the_near_store_is_emptied_too_unless_that_cannot_help(box, mount):
    mount(box.work)
    box.write("in", random.Random(1).randbytes(3_000_000))
    site = Site(box)
    site.run(
        "[send]\nin\n[run]\nhead -c 2000000 /dev/urandom > out; head -c 30000000 < <(yes) > huge"
    )
    assert "no room for" in site.rvce("fetch", "huge", code=125).stderr
    assert "were removed" not in site.rvce("fetch", "in").stderr, "the partial file goes first"
    assert list(box.work.glob(".rvce/cache/file-*"))
    with full(box.work):
        assert site.job("1")["state"] == "success"
        assert "earlier jobs' files were removed" in site.rvce("fetch", "out").stderr
    assert (box.work / "out").stat().st_size == 2_000_000


def test_output_that_finds_no_room_is_named(box):
    with open("/dev/full", "w") as nowhere:
        said = Site(box).run("[run]\necho hello", stdout=nowhere, code=None)
    assert "no room for the file that rvce's output goes to" in said.stderr
    assert said.returncode == 125


def test_running_out_of_processes_gives_a_message(box):
    if os.getuid():
        skip("needs root, to act as an account that has a limit")
    uid, home, seen = 61_900 + os.getpid() % 90, box.root / "limited", set()
    home.mkdir()
    os.chown(home, uid, uid)
    box.root.chmod(0o755)
    for most in (99, 1, 2, 3, 5):
        become = f"{need('setpriv')} --reuid {uid} --regid {uid} --clear-groups"
        box.describe(
            f"[remote]\nhost = limited\npython = {need('/usr/bin/python3')}\nbackend = builtin\n"
            f"command = {become} prlimit --nproc={most} env -C / HOME={home} TMPDIR={home} "
            "PATH=/usr/bin:/bin\nkeep-link = no\nretry-for = 0s\n[run]\ntrue\n"
        )
        done = box.rvce("run", code=None)
        assert "a fault in" not in done.stderr
        assert done.returncode == 0 or "ulimit -u" in done.stderr, (most, done.stderr)
        seen.add(done.returncode)
        kill_marked(f"HOME={home}")
    assert seen == {0, 125}
