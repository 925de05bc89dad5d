"""One small whole run, with a fault at every point where one can fall."""

import itertools
import random
import subprocess
import sys

import pytest

from tests.support import faults
from tests.support.pair import tree

DESCRIPTION = """
[send]
src
[run]
echo ran >> ~/runs
cat src/text; echo warning >&2
mkdir -p out; cp src/data src/text out/
[fetch]
out
"""


def edit(box, turn):
    """Each turn has a delta, a new file and a removal."""
    rng = random.Random(turn)
    box.write("src/text", f"first line\nturn {turn}\n")
    box.write("src/data", rng.randbytes(6000))
    for old in box.work.glob("src/only-*"):
        old.unlink()
    box.write(f"src/only-{turn}", rng.randbytes(10))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fault", ["cut:up", "cut:down", "crash:near", "crash:far"])
def test_the_job_runs_once_and_nothing_is_lost(box, fault):
    box.describe(DESCRIPTION)
    edit(box, -1)
    box.rvce("run")
    for turn in itertools.count():
        edit(box, turn)
        report, runs = box.root / f"fired-{turn}", box.home / "runs"
        runs.unlink()
        command = [sys.executable, faults.__file__, f"{fault}:{turn}", report, "run"]
        done = subprocess.run(command, cwd=box.work, env=box.env, capture_output=True, text=True)
        output, expected = done.stdout, f"first line\nturn {turn}\n"
        if fault == "crash:near" and report.exists():
            assert done.returncode == -9
            resumed = box.rvce("resume")
            if "nothing to resume" in resumed.stderr and not runs.exists():
                resumed = box.rvce("run")  # it died before it had begun
            # What was shown just before the crash may be shown again.
            output = resumed.stdout or output
        else:
            assert done.returncode == 0, done.stderr
            assert done.stderr.count("warning") == 1, done.stderr
            if fault.startswith("cut"):
                assert "sent 3 files (5.9 KiB), removed 1 file, fetched 2 files" in done.stderr
        assert output == expected
        assert runs.read_text() == "ran\n"
        assert tree(box.workspace / "src") == tree(box.work / "src")
        assert tree(box.work / "out") == tree(box.workspace / "out")
        assert not list(box.root.glob("**/displaced"))
        if not report.exists():
            break
    assert turn >= 12, "the fault fired too seldom to have covered a run"
    assert "nothing to resume" in box.rvce("resume").stderr


def test_a_warm_edit_and_run_takes_one_round_trip(box):
    box.describe(DESCRIPTION + "[job]\ntime = 1h\nretry-delay = 1s\nretries = 1")
    trips = []
    for turn in range(2):
        edit(box, turn)
        report = box.root / f"trips-{turn}"
        command = [sys.executable, faults.__file__, "count:trips:0", report, "run"]
        subprocess.run(command, cwd=box.work, env=box.env, check=True)
        trips.append(report.read_text().count("trip"))
    assert trips == [3, 1]  # a first contact asks before it sends, in each direction
    assert tree(box.work / "out") == tree(box.workspace / "out")
