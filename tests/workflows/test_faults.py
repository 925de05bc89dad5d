"""A chain's submission, with faults at the points where one can fall."""

import itertools
import subprocess
import sys

import pytest

from tests.support import faults, wait_until

CHAIN = """
[send]
input
[run a]
echo a$(cat input) >> ~/runs
[job b]
after = a
[run b]
echo b$(cat input) >> ~/runs
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("fault", ["crash:near", "crash:far"])
def test_each_job_runs_once_on_the_files_that_were_sent(box, fault):
    box.describe(CHAIN)
    runs = box.home / "runs"
    for turn in itertools.count(step=4):
        box.write("input", str(turn))
        runs.write_text("")
        report = box.root / f"fired-{turn}"
        command = [sys.executable, faults.__file__, f"{fault}:{turn}", report, "run", "b"]
        subprocess.run([*command, "--detach"], cwd=box.work, env=box.env, capture_output=True)
        resumed = box.rvce("resume").stderr
        if "nothing to resume" in resumed and not runs.read_text():
            resumed = box.rvce("run", "b").stderr  # it died before it had begun
        assert resumed.count(") success") == 2
        assert runs.read_text().split() == [f"a{turn}", f"b{turn}"]
        if not report.exists():
            break
    assert turn >= 12, "the fault fired too seldom to have covered a submission"


def test_the_far_end_finishes_a_submission_that_its_agent_left_half_done(box):
    """The agent is killed as it makes the second job, and the near end never comes back."""
    box.describe(CHAIN)
    box.write("input", "1")
    script = f"""
import os, sys
from rvce_server.store.store import Store
create = Store.create
def create_or_die(store, submission, *rest):
    if submission.token.endswith("-1"):
        open({str(box.root / "fired")!r}, "w").close()
        os.kill(os.getppid(), 9)
        os._exit(1)
    return create(store, submission, *rest)
Store.create = create_or_die
from tests.support import faults
faults.__file__ = __file__
faults.main()
"""
    (box.root / "dying.py").write_text(script)
    env = box.env | {"PYTHONPATH": faults.__file__.rpartition("/tests/")[0]}
    command = [sys.executable, box.root / "dying.py", "count:none:0", "-", "run", "b"]
    assert subprocess.run(command, cwd=box.work, env=env).returncode == -9
    assert (box.root / "fired").exists()
    box.write("input", "2")
    wait_until(lambda: box.rvce("sync", code=None).returncode == 0)
    assert (box.home / "runs").read_text().split() == ["a1", "b1"]


def test_a_warm_chain_is_sent_and_submitted_in_one_round_trip(box):
    box.describe(CHAIN)
    for turn in range(2):
        box.write("input", str(turn))
        report = box.root / f"trips-{turn}"
        command = [sys.executable, faults.__file__, "count:trips:0", report, "run", "b", "--detach"]
        subprocess.run(command, cwd=box.work, env=box.env, check=True)
        box.rvce("resume")
    assert report.read_text().count("trip") == 1
