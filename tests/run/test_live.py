"""Results that come while the job runs."""

import json
import os
import random
import signal
import subprocess
import sys
import urllib.request

import pytest

from tests.support import skip, wait_until
from tests.support.link import Profile
from tests.support.stages import Stages, await_content, await_staged, finish

LIVE = "[mkdir]\nout\n[fetch]\nout live=yes\n"
FAR = "[remote]\nhost = far\ndir = w\nbackend = builtin\n"


@pytest.fixture
def stages(tmp_path):
    return Stages(tmp_path)


def noise(path, size, seed=1):
    path.write_bytes(data := random.Random(seed).randbytes(size))
    return data


def test_a_settled_file_comes_a_growing_one_is_extended_and_the_rest_waits(box, stages):
    script = stages.script(
        "echo one > out/log; echo v1 > out/plot; echo late > late",
        "echo two >> out/log; echo other > out/plot",
        "echo three >> out/log",
    )
    box.describe(f"{LIVE}late\n[run]\necho begun\n{script}\necho four >> out/log")
    run, log = box.start("run", "--json"), box.work / "out/log"
    await_content(log, "one\n")
    await_content(box.work / "out/plot", "v1\n")
    with log.open() as follower:
        for text in ("one\ntwo\n", "one\ntwo\nthree\n"):
            stages.go()
            await_content(log, text)
            await_content(box.work / "out/plot", "other\n")
        assert not (box.work / "late").exists()
        stages.go()
        out, err = run.communicate(timeout=60)
        assert follower.read() == "one\ntwo\nthree\nfour\n"
    assert (run.returncode, json.loads(out)["fetched"]["files"]) == (0, 3), err
    assert "begun" in err and "warning" not in err
    assert (box.work / "late").read_text() == "late\n"
    assert box.json("fetch")["fetched"]["files"] == 0
    assert not list(box.root.glob("**/*-live-*"))
    box.rvce("job", "remove", 1)


def test_a_file_that_is_made_again_the_same_comes_again(box, stages):
    box.describe(f"{LIVE}[run]\necho same > out/a; echo old > out/b")
    box.rvce("run")
    (box.work / "out/a").unlink()
    (box.work / "out/b").unlink()
    box.describe(f"{LIVE}[run]\n{stages.script('echo same > out/a')}")
    run = box.start("run")
    await_content(box.work / "out/a", "same\n")
    assert not (box.work / "out/b").exists()  # older than the job
    stages.go()
    assert "older than job 2" in finish(run)


def test_what_only_seemed_to_grow_ends_exact_and_a_local_edit_is_kept(box, stages, tmp_path):
    data = noise(tmp_path / "seed", 3_500_000)
    script = stages.script(
        f"cp {tmp_path}/seed out/big; echo one > out/log; echo x > out/scratch",
        "echo more >> out/big",
        "printf X | dd of=out/big bs=1 seek=1500000 conv=notrunc; echo most >> out/big\n"
        "echo two >> out/log; rm out/scratch",
    )
    box.describe(f"{LIVE}[run]\n{script}")
    run, big = box.start("run"), box.work / "out/big"
    await_content(big, data)
    await_content(box.work / "out/log", "one\n")
    await_content(box.work / "out/scratch", "x\n")
    inode = big.stat().st_ino
    stages.go()
    await_content(big, data + b"more\n")
    assert big.stat().st_ino == inode
    box.write("out/log", "my notes\n")
    stages.go()
    wait_until(lambda: big.stat().st_size == len(data) + 10)
    stages.go()
    err = finish(run)
    assert big.read_bytes() == (box.workspace / "out/big").read_bytes()
    assert (box.work / "out/log").read_text() == "one\ntwo\n"
    assert [p.read_text() for p in box.work.glob(".rvce/displaced/*/out/log")] == ["my notes\n"]
    assert "out/scratch came while job 1 ran, but not in the end" in err


def test_each_task_of_a_sweep_comes_as_it_ends_without_its_inputs(box, stages):
    box.write("out/input", "given")
    wait = stages.script("true")
    box.describe(
        "[send]\nout/input\n[sweep]\nn = 1, 2\n[fetch]\nout\n"
        f"[run]\necho $n > out/r\nif [ $n = 2 ]; then\n{wait}\nfi"
    )
    run = box.start("run")
    await_content(box.work / "results/1_1/out/r", "1\n")
    assert not (box.work / "results/1_2").exists()
    stages.go()
    assert "fetched 2 files" in finish(run)
    assert sorted(p.name for p in box.work.glob("results/*/out/*")) == ["r", "r"]


def test_two_snapshots_are_followed_at_once(box, stages):
    script = stages.script("echo $n > out/n", "echo more >> out/n")
    box.describe(f"[params]\nn = 0\n{LIVE}[job]\nsnapshot = yes\n[run]\n{script}")
    runs = []
    for n in (1, 2):
        runs.append(box.start("run", "--set", f"n={n}"))
        await_content(box.work / f"results/{n}/out/n", f"{n}\n")
    stages.go()
    for n in (1, 2):
        await_content(box.work / f"results/{n}/out/n", f"{n}\nmore\n")
    stages.go()
    assert not any("warning" in finish(run) for run in runs)


def test_fetch_follows_a_detached_job_and_a_resume_goes_on(box, stages):
    script = stages.script("echo 1 > log; echo a > other", "echo 2 >> log")
    box.describe(f"[fetch]\nlog\n[run]\necho noisy\n{script}\nexit 3")
    assert "--follow needs a job" in box.rvce("fetch", "--follow", code=2).stderr
    box.rvce("run", "--detach")
    other, follow = box.start("fetch", "--follow", "other"), box.start("fetch", "--follow")
    await_content(box.work / "log", "1\n")
    await_content(box.work / "other", "a\n")
    follow.send_signal(signal.SIGINT)
    finish(follow, 130)
    inode = (box.work / "log").stat().st_ino
    stages.go()
    follow = box.start("fetch", "--follow", 1)
    await_content(box.work / "log", "1\n2\n")
    stages.go()
    assert follow.stdout.read() == ""
    assert "job 1 failed" in finish(follow) and "job 1 failed" in finish(other)
    assert (box.work / "log").stat().st_ino == inode
    assert "nothing to resume" in box.rvce("resume").stderr


def test_output_a_plot_and_a_log_pass_a_large_file_that_is_on_its_way(box, stages, tmp_path):
    data = noise(tmp_path / "seed", 12_000_000)
    script = stages.script(
        f"cp {tmp_path}/seed out/big; echo 1 > out/log",
        "echo 2 >> out/log; echo p > out/plot; seq 20000",
    )
    box.describe(f"[remote]\nhost = local\nbandwidth = 1MB/s\n{LIVE}[run]\n{script}")
    run = box.start("run", "--json")
    await_staged(box.work, 1e5)
    stages.go()
    assert "20000\n" in run.stderr
    await_content(box.work / "out/log", "1\n2\n")
    await_content(box.work / "out/plot", "p\n")
    assert not (box.work / "out/big").exists()
    stages.go()
    out, err = run.communicate(timeout=100)
    assert (box.work / "out/big").read_bytes() == data, err
    assert json.loads(out)["link"]["bytes_down"] < 1.02 * len(data)


def test_a_file_rewritten_faster_than_the_link_is_sent_at_its_latest(box, tmp_path):
    rewrite = "{ echo $n; head -c 1500000 /dev/urandom; } > new; mv new out/state"
    box.describe(
        f"[remote]\nhost = local\nbandwidth = 1MB/s\n{LIVE}[run]\nn=1000\n"
        f"until [ -e {tmp_path}/stop ]; do n=$((n+1)); {rewrite}; sleep 0.1; done"
    )
    run, state, versions = box.start("run", "--json"), box.work / "out/state", set()

    def has_seen_two():
        if state.exists():
            versions.add((data := state.read_bytes())[:4])
            assert len(data) == 1_500_005
        return len(versions) == 2

    wait_until(has_seen_two)
    (tmp_path / "stop").touch()
    out, err = run.communicate(timeout=60)
    assert state.read_bytes() == (box.workspace / "out/state").read_bytes(), err
    assert int(max(versions)) - int(min(versions)) > 5
    assert json.loads(out)["link"]["bytes_down"] < 5.5 * 1_500_000


def test_cuts_lose_nothing_and_repeat_little(rig, tmp_path):
    data = noise(tmp_path / "seed", 1_200_000)
    (rig.work / "job.desc").write_text(
        f"{FAR}{LIVE}[run]\nfor n in $(seq 0 23); do\necho line $n | tee -a out/log\n"
        f"dd if={tmp_path}/seed of=out/$n bs=50000 skip=$n count=1 status=none; sleep 0.25\ndone\n"
        f"until [ -e {tmp_path}/stop ]; do sleep 0.05; done"
    )
    assert rig.measure("rvce sync").code == 0
    rig.link.profile, rig.link.cut_every, before = Profile(8000, 40), 200_000, rig.link.total
    run, lines = rig.start("rvce run"), "".join(f"line {n}\n" for n in range(24))
    await_content(rig.work / "out/log", lines)
    for n in range(24):
        await_content(rig.work / f"out/{n}", data[n * 50000 :][:50000])
    (tmp_path / "stop").touch()
    out, err = run.communicate(timeout=60)
    assert (run.returncode, out) == (0, lines) and "warning" not in err, err
    assert "fetched 25 files" in err and rig.link.connections > 5
    assert rig.link.total - before < 1.35 * len(data)


def test_growth_gets_through_regular_cuts(rig, stages, tmp_path):
    data = b"begun\n" + noise(tmp_path / "seed", 600_000)
    script = stages.script("echo begun > out/log", f"cat {tmp_path}/seed >> out/log")
    (rig.work / "job.desc").write_text(f"{FAR}{LIVE}[run]\n{script}")
    run = rig.start("rvce run")
    await_content(rig.work / "out/log", "begun\n")
    rig.link.profile, rig.link.cut_every, before = Profile(8000, 40), 200_000, rig.link.total
    stages.go()
    await_content(rig.work / "out/log", data)
    stages.go()
    finish(run)
    assert rig.link.connections > 2 and rig.link.total - before < 2 * len(data)


MAPPER = """
import mmap, sys
with open("out/mapped", "w+b") as file:
    file.truncate(5)
    with mmap.mmap(file.fileno(), 5) as view:
        for line in sys.stdin:
            view[:] = line[:5].encode()
"""


def test_what_changes_with_no_sign_of_it_ends_exact(box, stages):
    box.write("map.py", MAPPER)
    box.write("out/settings", "given\n")
    script = stages.script("echo first; cp -p out/settings kept; echo trial > out/settings")
    box.describe(
        f"[send]\nmap.py\nout/settings\n{LIVE}[run]\n{{\n{script}\necho final\n}} | "
        f"{sys.executable} map.py\nmv kept out/settings"
    )
    run = box.start("run")
    await_content(box.work / "out/mapped", "first")
    await_content(box.work / "out/settings", "trial\n")
    box.rvce("fetch", "out/mapped")
    stages.go()
    finish(run)
    assert (box.work / "out/mapped").read_text() == "final"
    assert (box.work / "out/settings").read_text() == "given\n"


def test_a_folder_that_becomes_a_file_and_a_file_that_is_stuck(box, stages):
    stuck = box.write("out/stuck", "mine")
    if subprocess.run(["chattr", "+i", stuck], check=False).returncode:
        skip("needs root, and a filesystem with immutable files")
    script = stages.script(
        "mkdir out/d; seq 9000 > out/d/x; seq 9001 > out/f; echo new > out/stuck",
        "rm -r out/d out/f; seq 9002 > out/d; mkdir out/f; echo x > out/f/x",
    )
    box.describe(f"{LIVE}[run]\n{script}")
    try:
        run = box.start("run")
        wait_until((box.work / "out/d/x").exists)
        stages.go()
        await_content(box.work / "out/f/x", "x\n")
        wait_until((box.work / "out/d").is_file)
    finally:
        subprocess.run(["chattr", "-i", stuck], check=True)
    stages.go()
    assert "it is tried again at the end" in finish(run) and stuck.read_text() == "new\n"


def test_a_later_jobs_lines_are_not_added_to_an_earlier_ones_log(box, stages):
    box.describe(f"{LIVE}[run]\n{stages.script('echo one > out/log; touch out/part')}\nrm out/part")
    run = box.start("run")
    wait_until((box.work / "out/part").exists)
    await_content(box.work / "out/log", "one\n")
    run.send_signal(signal.SIGINT)
    finish(run, 130)
    stages.go()
    box.rvce("wait", 1)
    box.rvce("run", "--", "echo two >> out/log")
    err = box.rvce("resume", code=125).stderr
    assert (box.work / "out/log").read_text() == "one\n" and "out/part came while" in err


WRITER = """
import sys
from tensorboard.summary import Writer
writer = Writer("out/run")
for step, _ in enumerate(sys.stdin):
    writer.add_scalar("loss", 1 / (step + 1), step)
    writer.flush()
"""


def test_a_real_tensorboard_follows_the_run(box, stages):
    box.write("train.py", WRITER)
    script = stages.script("echo", "echo")
    box.describe(f"[send]\ntrain.py\n{LIVE}[run]\n{{\n{script}\n}} | {sys.executable} train.py")
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", "out", "--host", "127.0.0.1"]
    command += ["--port", "0", "--reload_interval", "1", "--load_fast", "false"]
    run, options = box.start("run"), {"cwd": box.work, "env": box.env, "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as board:
        try:
            line = next(line for line in board.stderr if " at http" in line)
            url = line.partition(" at ")[2].split()[0] + "data/plugin/scalars/"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def steps():
                if not json.load(direct.open(f"{url}tags")).get("run"):
                    return []
                points = json.load(direct.open(f"{url}scalars?run=run&tag=loss"))
                return [step for _, step, _ in points]

            wait_until(lambda: steps() == [0])
            stages.go()
            wait_until(lambda: steps() == [0, 1])
        finally:
            os.kill(board.pid, signal.SIGKILL)
    stages.go()
    finish(run)
