"""`restarts`: a job goes on in segments until it finishes unsignalled."""

import json
import textwrap

import pytest

from rvce.core.model.verbs import JobVerb
from rvce_server.store.events import Controlled
from rvce_server.store.store import Store
from tests.support import wait_until

# It works for SEGMENTS segments. In all but the last it waits for the signal, saves and exits.
SOLVER = """
segments=$1 code=${2:-0}
echo "segment $RVCE_RESTART of attempt $RVCE_ATTEMPT"
echo "$RVCE_RESTART" >> segments
[ "$(wc -l < segments)" -lt "$segments" ] || { echo whole > result; exit 0; }
trap 'echo half > result; exit $code' USR1
touch "$HOME/up$RVCE_TASK_ID"
while :; do sleep 0.05; done
"""
SOON = "time = 1h\ncheckpoint = USR1 59m58s"  # the signal comes after two seconds
BY_HAND = "checkpoint = USR1\nrestarts = 2"


def describe(site, keys, rest):
    site.box.write("solve.sh", SOLVER)
    return f"[send]\nsolve.sh\n[job]\n{keys}\n{textwrap.dedent(rest)}"


def checkpoint(site, id, task=""):
    """Once the program listens. It goes through the job's folder, so no client looks at the job."""
    site.await_file(f"up{task}").unlink()
    request = Controlled(verb=JobVerb.CHECKPOINT, tasks=(task,) if task else ())
    Store(site.box.home / ".rvce").open(id).control(request)


def restarts_in(site, id):
    return [it for it in site.json("job", "history", id) if it["action"] == "restart"]


def test_a_chain_with_two_restarts_finishes_with_no_client(site):
    mesh = site.submit(describe(site, "", "[run]\nGATE; echo mesh >> order"))
    run = "[run]\necho solve >> order\n$RVCE_LAUNCH sh solve.sh 3"
    solve = site.submit(describe(site, f"after = {mesh}\ncheckpoint = USR1\nrestarts = 5", run))
    run = "[run]\necho plot $(cat result) >> order; touch ~/plotted"
    plot = site.submit(describe(site, f"after = {solve}", run))
    site.open_gate()
    checkpoint(site, solve)
    checkpoint(site, solve)
    site.await_file("plotted")
    assert (site.workspace / "order").read_text() == "mesh\nsolve\nsolve\nsolve\nplot whole\n"
    site.rvce("wait", mesh, solve, plot)
    job = site.job(solve)
    assert (job["attempt"], job["restart"], job["restarts"], job["warnings"]) == (3, 2, 5, [])
    assert [it["detail"][:7] for it in restarts_in(site, solve)] == ["1 of 5,", "2 of 5,"]


def test_a_job_whose_restarts_are_used_up_is_a_timeout_and_goes_on_in_a_rerun(local):
    text = describe(local, f"{SOON}\nrestarts = 1\nsnapshot = yes", "[run]\nexec sh solve.sh 3")
    said = local.run(text, code=124).stderr
    assert "rvce: restart 1 of 1" in said and "retrying" not in said
    assert "unfinished after 1 restart: it ended after its checkpoint signal" in said
    command = said.split("To go on from there: `rvce ")[1].partition("`")[0]
    again = local.rvce(*command.split())
    assert again.stdout == "segment 0 of attempt 3\n"
    assert local.json("report")["total"]["attempts"] == 3


def test_finished_steps_are_kept_and_later_ones_wait_for_the_last_segment(local):
    steps = """
        [metrics]
        cells = cells (\\d+)
        segment = segment (\\d+)
        [step mesh]
        echo cells 12
        [step solve]
        exec sh solve.sh 3
        [step plot]
        echo plot $(cat result)
        """
    id = local.submit(describe(local, BY_HAND, steps))
    checkpoint(local, id)
    local.await_file("up")
    local.until(id, restart=1, metrics={"cells": "12", "segment": "1"})
    local.rvce("job", "signal", id, "USR1")
    assert f"job {id} success (restart 2 of 2)" in local.rvce("wait", id).stderr
    segments = [f"segment {n} of attempt {n + 1}" for n in range(3)]
    assert local.rvce("logs", id).stdout.splitlines() == ["cells 12", *segments, "plot whole"]
    assert local.job(id)["metrics"] == {"cells": "12", "segment": "2"}
    drawn = local.rvce("metrics", id, "--json")
    curves = {it["metric"]: [at["value"] for at in it["points"]] for it in json.loads(drawn.stdout)}
    assert (curves, drawn.stderr) == ({"cells": ["12"], "segment": ["0", "1", "2"]}, "")
    assert "attempt 2" in local.rvce("trace", id, "--format", "text", "-o", "-").stdout


def test_a_step_that_cannot_hear_the_signal_finishes_and_no_other_begins(local):
    steps = "[step deaf]\nGATE; echo deaf\n[step next]\necho next $RVCE_RESTART"
    id = local.submit(f"[job]\ntime = 1h\ncheckpoint = USR1 59m59.5s\nrestarts = 1\n{steps}")
    wait_until(lambda: local.steps(id)["next"] == "cancelled")
    local.open_gate()
    local.rvce("wait", id)
    assert local.rvce("logs", id).stdout == "deaf\nnext 1\n"


def test_restarts_at_the_time_limit_and_retries_are_counted_apart(local):
    keys = "time = 1s\nrestarts = 1\nretries = 1\nretry-on = 7"
    run = "echo $RVCE_ATTEMPT:$RVCE_RESTART; case $RVCE_ATTEMPT in 1) sleep 300;; 2) exit 7; esac"
    assert local.run(f"[job]\n{keys}\n[run]\n{run}").stdout == "1:0\n2:1\n3:1\n"


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ("[step a] time=1s\nsleep 300", 124),
        ("[step z]\n:\n[step a]\nexit 3\n[step b] after=z\nexec sh solve.sh 2", 3),
    ],
)
def test_a_step_that_fails_by_itself_is_not_restarted(local, steps, code):
    said = local.run(describe(local, f"{SOON}\nrestarts = 2", steps), code=code).stderr
    assert "not restarted, since step a did not succeed" in said
    assert local.job("1")["attempt"] == 1


def test_a_cancel_after_the_signal_is_final(local):
    run = "trap 'touch ~/saved' USR1; trap 'exit 0' TERM; touch ~/up; while :; do sleep 0.05; done"
    id = local.submit(f"[job]\ncheckpoint = USR1\nrestarts = 2\n[run]\n{run}")
    checkpoint(local, id)
    local.await_file("saved")
    local.rvce("cancel", id)
    assert local.until(id, state="cancelled")["attempt"] == 1


def test_each_task_goes_on_in_its_own_folder(local):
    rest = "[sweep]\nn = 1, 2\n[run]\nexec sh solve.sh $n 99\n[fetch]\nsegments"
    id = local.submit(describe(local, BY_HAND, rest))
    checkpoint(local, id, task=2)
    local.rvce("resume")
    found = sorted(local.box.work.glob("results/*/segments"))
    assert [path.read_text() for path in found] == ["0\n", "0\n1\n"]


def test_without_restarts_an_exit_after_the_signal_is_warned_of(local):
    checkpoint(local, local.submit(describe(local, "checkpoint = USR1", "[run]\nsh solve.sh 2")))
    said = local.rvce("resume").stderr
    assert said.count("ended after its checkpoint signal, and may be unfinished") == 1
    assert len(local.job("1")["warnings"]) == 1


def test_restarts_that_can_do_nothing_are_pointed_out(local):
    assert "has no time limit" in local.run("[job]\nrestarts = 2\n[run]\ntrue").stderr
    assert "`restarts` does not apply" in local.rvce("run", "--stdin").stderr
    assert local.job("2")["restarts"] is None


def test_each_task_is_signalled_before_its_own_time_limit_and_its_time_is_of_all_segments(local):
    keys = "time = ${t}\ncheckpoint = USR1 59m58s\nrestarts = 3\n[sweep]\nt = 1h"
    local.run(describe(local, keys, "[run]\nexec sh solve.sh 2"))
    task = local.job("1_1")
    assert (task["state"], task["restart"]) == ("success", 1)
    (row,) = local.json("compare", "1")
    assert row["seconds"] >= 2  # the signal is due no sooner
