"""What a job printed, what is picked out of it, and what rvce says of a failed line."""

import json
import os
import signal
import subprocess

import pytest

from rvce.core.model.spec import JobSpec, Resources, Retry, StepSpec
from rvce.core.storage import journal
from rvce.desc import load
from rvce_server.runner.plan import Plan
from rvce_server.store import job as job_folder
from rvce_server.store.events import Outcome, Started
from tests.support import need, wait_until

LONG_LINE = "printf '%60000s\\n' '' | tr ' ' ."


def test_what_python_and_fortran_printed_shows_before_they_end(local):
    need("gfortran")
    local.box.write("p.f90", "print *, 'from fortran'\ncall sleep(300)\nend\n")
    id = local.submit("""
        [send]
        p.f90
        [build]
        $FC -o p p.f90
        [run]
        ./p > log & python3 -c 'import time; print("from python"); time.sleep(300)' &
        until grep -s fortran log; do sleep 0.05; done; wait
        """)
    wait_until(lambda: local.rvce("logs", id).stdout.count("from ") == 2)
    local.rvce("cancel", id)
    said = local.run('[env]\nPYTHONUNBUFFERED =\n[run]\necho "[$PYTHONUNBUFFERED]"')
    assert said.stdout == "[]\n"


def test_tail_grep_and_metrics_see_last_frames_and_past_colours(local):
    local.run(r"""
        [metrics]
        pass_rate = pass rate (\S+)
        [run]
        printf 'pass \033[1;32mrate \033[1m0.9\033[0m\r\n'
        seq -f 'step %g of 40000' 40000 | tr '\n' '\r'; echo
        printf 'loading\rloaded\r      \r\nlast\rword'
        """)

    def logs(*options):
        return json.loads(local.rvce("logs", "1", *options, "--json").stdout)["stdout"]

    assert logs("--tail", "3") == "step 40000 of 40000\r\nloaded\r\nword"
    assert logs("--grep", "^step") == "step 40000 of 40000\r\n"
    assert logs("--grep", "pass rate 0.9$").startswith("pass \x1b[1;32mrate")
    assert logs("--grep", r"\x1b\[1;32m", "--tail", "5").startswith("pass")
    assert logs().count("\rstep") == 39999
    assert local.job("1")["metrics"] == {"pass_rate": "0.9"}


def test_a_notice_starts_on_a_line_of_its_own(local):
    local.describe("[run]\nprintf half")
    assert "\nrvce: job 1 success" in local.rvce("run", stderr=subprocess.STDOUT, code=0).stdout
    apart = local.rvce("run")
    assert (apart.stdout, apart.stderr[:6]) == ("half", "rvce: ")


@pytest.mark.parametrize(
    ("text", "code", "line", "pipefail"),
    [
        ("[run]\n\necho start\nseq 1000000 | head -1 # HERE\necho end", 141, "HERE", True),
        ("[run]\nf() {\n  false | cat # HERE\n}\nset +e; false; set -e\nf\ntrue", 1, "HERE", True),
        ("[build]\ntrue\n[env]\nA = b\n[build]\n(exit 4) # HERE\ntrue", 4, "HERE", False),
        ("[setup]\ntrue\nfalse # HERE\n[run]\ntrue", 1, "HERE", False),
        ("[step a]\ntrue\n[step b]\ncat <<E\nx\nE\nfalse || exit 5 # HERE\ntrue", 5, "HERE", False),
        ("[job]\narray = 1-2\n[run]\ntrue\n[ $RVCE_TASK_ID = 1 ] && true # HERE", 1, "HERE", False),
        ("[run]\ntrap 'echo mine' ERR\nf() { false; }\nf\nexit 1", 1, None, False),
        ("[run]\necho trap \\'echo mine\\' E''RR >t; . ./t\nf() { false; }; f", 1, None, False),
        ("[run]\ntrue\nn=$(false | wc -l) # HERE\ntrue", 1, "HERE", True),
        ("[run]\nn=$(false | wc -l; :)\nn=$(false) # HERE\ntrue", 1, "HERE", False),
        ("[run]\ntrue\nif then # HERE\ntrue", 2, "HERE", False),
        ("[run]\nset -u\necho $never # HERE\nexit 1", 1, "HERE", False),
        ("[run]\n. /dev/null\nfalse # HERE\ntrue", 1, "HERE", False),
    ],
)
def test_a_failed_line_is_named(local, text, code, line, pipefail):
    said = local.run(text, code=code)
    lines = (local.box.work / "job.desc").read_text().splitlines()
    place = line and next(f"job.desc:{n}" for n, it in enumerate(lines, 1) if line in it)
    assert local.job("1")["failed_at"] == place
    assert (f"rvce: {place}: " in said.stderr) == bool(place)
    assert ("pipefail" in said.stderr) == pipefail
    assert "mine" not in said.stdout


def test_pipefail_is_explained_for_a_command_too(local):
    said = local.rvce("run", "--", "seq 1000000 | head -1", code=141).stderr
    assert "rvce: the last command of a pipeline succeeded, but" in said


def test_a_sweeps_value_is_no_glob_and_tasks_that_share_a_report_are_warned(local):
    text = "[sweep]\nm = a[1], b*\n[metrics]\nx = x=(.*) in lo*/%s.txt\n[run]\nmkdir -p log\n"
    text += 'echo "x=$m" > "log/$m.txt"; sleep 0.05; echo x=other > log/bb.txt\n'
    assert "warning" not in local.run(text % "${m}").stderr
    assert [task["metrics"]["x"] for task in local.job("1")["tasks"]] == ["a[1]", "b*"]
    local.describe(text % "*" + "[job]\nsnapshot = no\n")
    assert "may read another's" in local.rvce("check").stderr


def test_a_slow_pattern_stops_neither_the_clock_nor_the_other_metrics(local):
    said = local.run(
        f"""
        [job]
        time = 2s
        [metrics]
        t = (\\S+) seconds
        hopeless = ^(a+)+$
        n = n=(\\d)
        [run]
        echo a; echo {"a" * 60}b; {LONG_LINE}; echo 12 seconds n=3; sleep 300
        """,
        code=124,
    )
    assert "metric `t` takes too long" in said.stderr
    assert "metric `hopeless` takes too long to match, so it is given up" in said.stderr
    job = local.job("1")
    assert job["metrics"] == {"t": "12", "n": "3"}
    assert job["steps"][1]["state"] == "timeout"
    assert "--grep took over" in local.rvce("logs", "1", "--grep", "^(a+)+$", code=125).stderr


def test_a_metric_reads_the_newest_file_of_a_glob_that_this_attempt_wrote(local):
    text = "[metrics]\nt = T: (\\S+) in logs/run*.yaml\n[run]\nmkdir -p logs\n"
    local.run(f"{text}echo 'T: 1' > logs/run9.yaml; sleep 0.05; echo 'T: 2' > logs/run10.yaml")
    local.run(f"{text}echo nothing > logs/run11.yaml")
    assert [local.job(id)["metrics"] for id in "12"] == [{"t": "2"}, {}]


@pytest.mark.parametrize(
    ("text", "file"),
    [
        (r"(\d+) in run-?.out", "run-?.out"),
        (r"(\d+) in out/**/${RVCE_TASK_ID}*", "out/**/${RVCE_TASK_ID}*"),
        (r'(\d+) in "run.*"', "run.*"),
        (r"(\d+) errors in test_.*.py", None),
        (r"(\d+) cells in total?", None),
        (r"(\d+) in items?/s", None),
    ],
)
def test_a_glob_is_told_from_the_end_of_a_pattern(tmp_path, text, file):
    assert load.load_text(f"[metrics]\nm = {text}\n", tmp_path).job.metrics[0].file == file


def test_cancel_says_cancelled_only_when_it_is_so(local):
    id = local.start("[run]\ntouch ~/up; GATE")
    runner = journal.first(local.box.home / ".rvce/jobs/1/attempt-1/start", Started).runner.pid
    os.kill(runner, signal.SIGSTOP)
    said = local.rvce("cancel", id).stderr
    assert "still running" in said
    assert "cancelled" not in said
    os.kill(runner, signal.SIGCONT)
    local.until(id, state="cancelled")


@pytest.mark.parametrize("chained", [True, False])
def test_planning_ten_times_the_steps_is_ten_times_the_work(monkeypatch, chained):
    def calls(count):
        made = []
        after = Plan._after
        monkeypatch.setattr(Plan, "_after", lambda *given: made.append(1) or after(*given))
        monkeypatch.setattr(Plan, "_fits", lambda plan, _: made.append(1) or not plan._running)
        steps = [StepSpec(str(n), "", after=(str(n - 1),) * chained) for n in range(count)]
        plan = Plan(JobSpec(steps=tuple(steps), resources=Resources(cpus=1)))
        order = []
        while step := plan.next_to_start():
            plan.start(step)
            assert not plan.next_to_start()
            plan.end(step, Outcome("success"))
            order.append(step.spec)
        assert order == steps
        assert len(plan.kept(str(count - 1), {*map(str, range(count))})) == count - 1
        monkeypatch.undo()
        return len(made)

    assert calls(1000) < 10.2 * calls(100)


@pytest.mark.parametrize("delay", [0, 1])
def test_attempt_1025_does_not_overflow(delay):
    waited = job_folder._retry_delay(Retry(5000, delay, ("failed",)), Outcome("failed"), 1024)
    assert waited == delay * 2**40
