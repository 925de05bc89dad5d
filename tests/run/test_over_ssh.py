"""Whole runs through a real sshd, over a link that is counted, slowed, cut and silenced."""

import json
import random
import shutil
import time
from pathlib import Path

import pytest

from tests.support import need, wait_until
from tests.support.link import PROFILES, Profile
from tests.support.pair import tree

EXAMPLES = Path(__file__).parents[2] / "examples"
REMOTE = "[remote]\nhost = far\ndir = w\nbackend = builtin\n"
COPY = "[send]\ndata\n[run]\necho ran >> ~/runs; rev data > out || cp data out\n[fetch]\nout\n"
noise = random.Random(3).randbytes


def describe(rig, text, settings=""):
    (rig.work / "job.desc").write_text(REMOTE + settings + text)


def succeed(rig, command="rvce run"):
    cost = rig.measure(command, 250)
    assert cost.code == 0, cost.err
    return cost


def example(rig, name):
    shutil.copytree(EXAMPLES / name, rig.work, dirs_exist_ok=True)
    path = rig.work / "job.desc"
    path.write_text(path.read_text().replace("host = local", "host = far\nbackend = builtin"))


def test_the_c_example_rebuilds_only_what_changed(rig):
    need("cc", "make")
    example(rig, "heat")
    first = succeed(rig).out
    assert "src/main.c" in first
    assert (rig.work / "out/plate.pgm").read_bytes().startswith(b"P5 64 64")
    source = rig.work / "src/plate.c"
    source.write_text(source.read_text().replace("HOT 100.0", "HOT 200.0"))
    second = succeed(rig).out
    assert "src/plate.c" in second
    assert "src/main.c" not in second
    assert first.splitlines()[-1] != second.splitlines()[-1]


def test_the_python_example(rig):
    example(rig, "analysis")
    succeed(rig, "rvce run --set resamples=200")
    assert 145 < float((rig.work / "out/summary.txt").read_text().split()[1]) < 155


def test_one_of_twenty_files_replaced_moves_a_twentieth(rig):
    (rig.work / "data").mkdir()
    for number in range(20):
        (rig.work / "data" / str(number)).write_bytes(noise(200_000))
    describe(rig, "[send]\ndata\n[run]\ntrue")
    succeed(rig)
    (rig.work / "data/7").write_bytes(noise(200_000))
    assert succeed(rig).bytes < 0.052 * 20 * 200_000


def test_a_warm_edit_and_run_takes_about_a_kilobyte(rig):
    data = rig.work / "data"
    data.write_text("".join(f"line {n}\n" for n in range(5000)))
    describe(rig, "[send]\ndata\n[run]\ntail -n 1 data > out\n[fetch]\nout")
    succeed(rig)
    data.write_text(data.read_text() + "an edit\n")
    assert succeed(rig).bytes < 1300


def test_a_megabyte_each_way_with_a_cut_every_60_kb(rig):
    (rig.work / "data").write_bytes(noise(1_000_000))
    (rig.far_home / "result").write_bytes(noise(1_000_000))
    describe(rig, "[send]\ndata\n[run]\necho ran >> ~/runs; cp ~/result out\n[fetch]\nout")
    rig.link.profile, rig.link.cut_every = Profile(20_000, 2), 60_000
    cost = succeed(rig, "rvce run --json")
    assert json.loads(cost.out)["link"]["reconnects"] > 30
    assert cost.bytes < 3_000_000
    assert (rig.far_home / "w/data").read_bytes() == (rig.work / "data").read_bytes()
    assert (rig.far_home / "result").read_bytes() == (rig.work / "out").read_bytes()
    assert (rig.far_home / "runs").read_text() == "ran\n"


def test_a_link_that_stays_down_exits_75_and_resume_carries_on(rig):
    (rig.work / "data").write_text("abc\n")
    describe(rig, COPY)
    rig.link.refuse = True
    failed = rig.measure("rvce run --retry-for 3s")
    assert failed.code == 75
    assert "reconnecting in" in failed.err
    assert "`rvce resume` carries on" in failed.err
    assert failed.err.count("reconnecting") < 10
    rig.link.refuse = False
    succeed(rig, "rvce resume")
    assert (rig.work / "out").read_text() == "cba\n"


def test_running_again_instead_of_resuming_does_not_leave_a_second_job(rig):
    (rig.work / "data").write_text("abc\n")
    describe(rig, COPY)
    rig.link.refuse = True
    assert rig.measure("rvce run --retry-for 0").code == 75
    rig.link.refuse = False
    succeed(rig)
    succeed(rig, "rvce resume")
    assert (rig.far_home / "runs").read_text() == "ran\n"


def test_a_silent_link_is_replaced(rig):
    describe(rig, "[send]\ndata\n")
    (rig.work / "data").write_bytes(b"")
    succeed(rig)
    (rig.work / "data").write_bytes(noise(3_000_000))
    rig.link.profile, before = PROFILES["mobile"], rig.link.up
    run = rig.start("rvce run")
    wait_until(lambda: rig.link.up > before + 1_000_000)
    rig.link.blackhole()
    said = run.communicate()[1]
    assert run.returncode == 0, said
    assert "has been silent" in said
    assert rig.link.up - before < 3_200_000
    assert tree(rig.far_home / "w")["data"] == tree(rig.work)["data"]


def test_a_very_slow_link_is_not_taken_for_dead(rig):
    describe(rig, "[send]\ndata\n[run]\ncp ~/result out\n[fetch]\nout")
    for path in (rig.work / "data", rig.far_home / "result"):
        path.write_bytes(b"x")
    succeed(rig)
    for path in (rig.work / "data", rig.far_home / "result"):
        path.write_bytes(noise(20_000))
    rig.link.profile = Profile(9.6, 2000)
    cost = succeed(rig, "rvce run --json")
    assert (cost.connections, json.loads(cost.out)["link"]["reconnects"]) == (0, 0)


def test_output_is_whole_and_never_repeated_across_cuts(rig):
    program = "import random; r = random.Random(1)\nfor _ in range(20_000): print(r.random())"
    describe(rig, f"[run]\npython3 -c '{program}'")
    succeed(rig, "rvce run -- true")
    rig.measure("rvce disconnect")
    rig.link.cut_every, rng = 60_000, random.Random(1)
    cost = succeed(rig)
    assert cost.connections > 2
    assert cost.out == "".join(f"{rng.random()}\n" for _ in range(20_000))


@pytest.mark.parametrize("direction", ["up", "down"])
def test_bandwidth_caps_the_rate(rig, direction):
    describe(rig, "[run]\ntrue")
    succeed(rig)
    (rig.work if direction == "up" else rig.far_home / "w").joinpath("data").write_bytes(
        noise(150_000)
    )
    describe(rig, f"[{'send' if direction == 'up' else 'fetch'}]\ndata", "bandwidth = 400kbit\n")
    began = time.monotonic()
    succeed(rig)
    assert time.monotonic() - began > 2.5  # a floor, which no load on the machine can break


def test_a_different_command_does_not_drop_one_that_is_waiting_to_be_resumed(rig):
    describe(rig, "")
    rig.link.refuse = True
    assert rig.measure("rvce run --retry-for 0 -- echo first").code == 75
    rig.link.refuse = False
    assert succeed(rig, "rvce run -- echo second").out == "second\n"
    assert succeed(rig, "rvce resume").out == "first\n"
