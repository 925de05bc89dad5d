"""What a new user types, rightly or wrongly."""

import random
import re
import subprocess

import pytest

from rvce.cli.terminal import progress_text
from tests.support import wait_until
from tests.support.link import Profile

SHOW_PROGRESS = """
import rvce
class Printer(rvce.Observer):
    def on_transfer(self, direction, done, total):
        if done < total:
            print(done, total)
rvce.sync(rvce.load(), observer=Printer())
"""


@pytest.mark.parametrize("command", ["", "run", "fetch", "exec", "audit", "queue stop", "job note"])
def test_help_shows_no_python_types_or_doubled_brackets(box, command):
    shown = box.rvce(*command.split(), "-h").stdout
    assert f"Usage: rvce {command}" in shown
    assert not re.search(r"<(bool|str|path|int|list)|\[\[|\.\.\.\W+\.\.\.", shown), shown


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["run", "make", "test"], "go after --"),
        (["run", "plain.sh"], "must start with `#!`"),
        (["run", "--", ""], "no command follows"),
        (["logs", "-f", "1"], "use --follow"),
        (["logs", "1", "-f"], "use --follow"),
        (["fetch", ""], "is empty"),
        (["status", "-f", "typo.desc", "--host", "local"], "there is no typo.desc"),
        (["resume", "-f", "typo.desc"], "there is no description typo.desc"),
    ],
)
def test_a_slip_is_refused_with_advice(box, arguments, advice):
    box.describe("[run]\ntrue")
    box.write("plain.sh", "echo hello\n")
    assert advice in box.rvce(*arguments, code=2).stderr


def test_a_script_needs_no_description_if_the_host_is_given(box):
    box.write("job.sh", "#!/bin/sh\necho $1\n")
    assert box.rvce("run", "job.sh", "--host", "local").stdout == "\n"


def test_closed_streams_and_a_removed_folder(box):
    def shell(line):
        options = {"cwd": box.work, "env": box.env, "capture_output": True, "text": True}
        return subprocess.run(["bash", "-o", "pipefail", "-c", line], **options, timeout=200)

    box.describe("[run]\necho hello")
    assert shell("rvce run >&- <&-").returncode == 0
    assert shell("rvce run 2>&-").stdout == "hello\n"
    piped = shell("rvce run -- seq 500000 | head -1")
    assert (piped.returncode, piped.stdout) == (141, "1\n")
    assert "has been removed" in shell("mkdir gone; cd gone; rmdir ../gone; rvce status").stderr


def test_only_a_job_that_succeeded_is_told_to_make_a_result_optional(box):
    box.describe("[build]\nfalse\n[run]\ntrue\n[fetch]\nout")
    assert "optional" not in box.rvce("run", code=1).stderr
    box.describe("[run]\ntrue\n[fetch]\nout")
    assert "optional=yes" in box.rvce("run", code=125).stderr


def test_any_number_of_last_lines_may_be_asked_for(box):
    box.describe("[run]\necho hello")
    box.rvce("run")
    assert box.rvce("logs", "1", "--tail", 10**30).stdout == "hello\n"


def test_nothing_starts_before_it_is_submitted_when_some_tasks_run_again(box):
    box.describe("[job]\narray = 1-2\n[run]\n[ $RVCE_TASK_ID$RVCE_ATTEMPT != 21 ]")
    box.rvce("run", code=1)
    box.rvce("job", "rerun", "1", "--failed")
    [job] = box.json("status", "1")
    assert all(each["submitted"] <= each["started"] for each in (job, *job["tasks"]))


def test_progress_goes_on_from_where_a_cut_left_it(rig):
    (rig.work / "job.desc").write_text("[remote]\nhost = far\n[send]\ndata optional=yes")
    assert rig.measure("rvce sync; rvce disconnect").code == 0
    (rig.work / "data").write_bytes(random.Random(1).randbytes(400_000))
    (rig.work / "show.py").write_text(SHOW_PROGRESS)
    rig.link.profile, rig.link.cut_every = Profile(20_000, 2), 150_000
    cost = rig.measure("python show.py")
    assert (cost.code, cost.connections > 2) == (0, True), cost.err
    done, total = map(int, cost.out.splitlines()[-1].split())
    assert done > total / 2
    assert total == 400_000


def test_replace_cancels_though_the_request_is_made_twice(box):
    """The first try ends when the agent finds that it lacks the part that cancels."""
    box.describe("[params]\nnap = 600\n[run]\nsleep $nap; echo $nap > out\n[fetch]\nout")
    box.rvce("run", "--detach")
    assert "job 1 was replaced" in box.rvce("run", "--replace", "--set", "nap=0").stderr
    assert box.json("status", "1")[0]["state"] == "cancelled"


def test_a_retrying_job_gives_its_cause_once(box):
    box.describe("[job]\nretries = 1\nretry-on = failed\nretry-delay = 1h\n[run]\nexit 3")
    box.rvce("run", "--detach")
    wait_until(lambda: box.json("status", "1")[0]["state"] == "retrying")
    assert box.json("status", "1")[0]["reason"].count("exit code 3") == 1


def test_a_stalled_transfer_foretells_no_time():
    assert progress_text("send", 0, 713, 0) == "sending 0 B of 713 B"
    assert progress_text("fetch", 100, 700, 10) == "fetching 100 B of 700 B, 10 B/s, 1m left"


def test_a_failed_sweep_says_whose_output_to_read(box):
    box.describe("[sweep]\nn = 1, 2, 3\n[run]\ntest $n != 2")
    assert "`rvce logs 1_2` shows the output" in box.rvce("run", code=1).stderr
