"""What a job does on every back end."""

import json
import os
import subprocess
import sys

from rvce_server.system.processes import over_limit
from tests.support import wait_until


def test_a_job_builds_runs_and_gives_its_output_and_exit_code(site):
    result = site.run(
        """
        [params]
        word = a b; $(false)
        [env]
        PLACE = $HOME/x
        [setup]
        greet() { echo "hello $1"; }
        [build]
        greet build
        [run]
        greet "$word"
        echo "$PLACE $RVCE_JOB_ID $RVCE_STEP_ID $RVCE_ATTEMPT $RVCE_CPUS $RVCE_WORKSPACE $PWD"
        echo trouble > /dev/stderr
        (exit 3) | cat
        echo not reached
        """,
        code=3,
    )
    facts = f"{site.box.home}/x 1 1.1 1 1 {site.workspace} {site.workspace}"
    assert result.stdout.splitlines() == ["hello build", "hello a b; $(false)", facts]
    assert "trouble\n" in result.stderr
    job = site.job("1")
    assert (job["state"], job["exit_code"], job["reason"]) == ("failed", 3, "exit code 3")
    assert job["submitted"] <= job["started"] <= job["ended"]
    assert job["build"]["state"] == "success"
    assert job["steps"][1]["peak_memory"] > 0


def test_ending_a_job_ends_every_process_even_those_that_left_its_session(site):
    id = site.start(
        """
        [run]
        (setsid sh -c 'trap "touch $HOME/termed; exit" TERM; sleep 9101 & touch ~/up; wait' &)
        sleep 9101
        """
    )
    site.rvce("cancel", id, "--reason", "wrong mesh")
    site.rvce("wait", id, code=125)
    assert "wrong mesh" in site.job(id)["reason"]
    assert (site.box.home / "termed").exists()
    assert not site.alive("9101")
    assert "already cancelled" in site.rvce("cancel", id).stderr


def test_time_and_memory_limits_are_told_apart(site):
    hog = f"{sys.executable} -c 'import time; x = b\"x\" * (400 << 20); time.sleep(99)'"
    slow = site.submit("[job]\ntime = 1s\n[run]\nsleep 99")
    greedy = site.submit(f"[job]\nmemory = 100M\n[run]\n{hog}")
    site.rvce("wait", slow, code=124)
    site.rvce("wait", greedy, code=125)
    slow, greedy = site.json("status", slow, greedy)
    assert (slow["state"], greedy["state"]) == ("timeout", "failed")
    assert "time" in slow["reason"] and "memory" not in slow["reason"]
    assert "memory" in greedy["reason"]


def test_a_worker_that_ends_while_it_is_weighed_counts_for_nothing():
    with subprocess.Popen(["true"]) as worker:
        pass
    assert over_limit({worker.pid: 1 << 40, os.getpid(): 1 << 40}, 1 << 36) == 0
    assert over_limit({os.getpid(): 1 << 40}, 1 << 20) > 1 << 20


def test_pages_that_workers_share_count_once_in_a_steps_peak(site):
    hold = "import os, time; x = b'x' * (100 << 20); os.fork(); os.fork(); time.sleep(1.5)"
    site.run(f'[job]\nmemory = 250M\n[run]\n{sys.executable} -c "{hold}"')
    assert 100 << 20 < site.job(1)["steps"][1]["peak_memory"] < 150 << 20


def test_steps_run_in_order_or_side_by_side_and_a_failure_cancels_those_after_it(site):
    site.give_cpus(2)
    site.run(
        """
        [job]
        cpus = 2
        [step left]
        touch left; until [ -e right ]; do sleep 0.05; done
        [step right] after=none
        touch right; until [ -e left ]; do sleep 0.05; done; echo from right
        [step join] after=left,right
        exit 7
        [step last]
        touch last
        """,
        code=7,
    )
    states = {"left": "success", "right": "success", "join": "failed", "last": "cancelled"}
    assert site.steps("1") == states
    assert not (site.workspace / "last").exists()
    assert site.rvce("logs", "1.3").stdout == "from right\n"
    assert site.rvce("logs", "1.2").stdout == ""
    site.rvce("wait", "1.2")


def test_an_allocation_runs_steps_from_outside_and_ends_them_with_it(site):
    id = site.rvce("alloc", "--time", "5m").stdout.strip()
    result = site.rvce("exec", id, "--", "sh", "-c", "echo $RVCE_STEP_ID; exit 4", code=4)
    assert result.stdout == f"{id}.2\n"
    assert site.rvce("logs", f"{id}.2").stdout == f"{id}.2\n"
    sleeper = site.box.start("exec", id, "--", "sh", "-c", "touch ~/up; sleep 9102")
    site.await_file("up")
    assert site.job(id)["state"] == "running"
    site.rvce("cancel", id)
    sleeper.communicate(timeout=60)
    assert sleeper.returncode == 125
    assert not site.alive("9102")
    assert "has ended" in site.rvce("exec", id, "--", "true", code=125).stderr


def test_tasks_fail_alone_and_only_the_failed_are_run_again(site):
    site.run(
        """
        [job]
        array = 0,2-3
        [run]
        echo "task $RVCE_TASK_ID" | tee -a ran
        [ -e ~/gate ] || exit $((RVCE_TASK_ID ? 10 + RVCE_TASK_ID : 0))
        """,
        code=12,
    )
    tasks = {task["id"]: task["exit_code"] for task in site.job("1")["tasks"]}
    assert tasks == {"1_0": 0, "1_2": 12, "1_3": 13}
    assert site.rvce("logs", "1", "--grep", "[23]").stdout == "1_2: task 2\n1_3: task 3\n"
    site.open_gate()
    site.rvce("job", "rerun", "1", "--failed")
    assert sorted((site.workspace / "ran").read_text().split()[1::2]) == list("02233")
    assert [task["attempt"] for task in site.job("1")["tasks"]] == [1, 2, 2]


def test_a_sweep_runs_each_task_in_its_own_snapshot(site):
    site.box.write("input", "shared\n")
    site.run(
        """
        [send]
        input
        [sweep]
        v = 3.10, 007
        [run]
        echo "$v" >> input; cp input out
        [metrics]
        value = ^([\\d.]+)$ in out
        [fetch]
        out
        """
    )
    assert (site.box.work / "results/1_1/out").read_text() == "shared\n3.10\n"
    assert (site.box.work / "results/1_2/out").read_text() == "shared\n007\n"
    assert (site.workspace / "input").read_text() == "shared\n"
    tasks = site.job("1")["tasks"]
    assert [(t["params"]["v"], t["metrics"]["value"]) for t in tasks] == [
        ("3.10", "3.10"),
        ("007", "007"),
    ]


def test_a_failure_is_retried_only_if_its_kind_is_listed(site):
    result = site.run(
        """
        [job]
        retries = 5
        retry-on = 9
        [run]
        echo "try $RVCE_ATTEMPT"
        exit $((RVCE_ATTEMPT < 2 ? 9 : 8))
        """,
        code=8,
    )
    assert result.stdout == "try 1\ntry 2\n"
    assert site.job("1")["attempt"] == 2
    assert site.rvce("logs", "1").stdout == "try 2\n"
    assert site.rvce("logs", "1", "--attempt", 1).stdout == "try 1\n"


def test_a_held_job_waits_can_be_altered_and_runs_once_released(site):
    id = site.submit("[job]\nhold = yes\nnotify = echo $RVCE_STATE >> ~/told\n[run]\necho ran")
    site.rvce("job", "hold", id)
    site.rvce("job", "alter", id, "name=better", "--time", "10m")
    job = site.job(id)
    assert (job["state"], job["name"]) == ("held", "better")
    for _ in range(2):
        site.rvce("job", "release", "--name", "bet*", "--reason", "go")
    assert site.rvce("logs", id, "--follow").stdout == "ran\n"
    history = site.json("job", "history", id)
    asked = [(it["action"], it["reason"]) for it in history if it["actor"]]
    assert asked == [("submit", ""), ("alter", ""), ("release", "go")]
    assert wait_until(site.await_file("told").read_text) == "success\n"


def test_a_running_job_is_paused_signalled_and_checkpointed(site):
    program = """
    import signal, time, pathlib
    for name in "USR1", "USR2":
        signal.signal(signal.Signals["SIG" + name], lambda *_, n=name: pathlib.Path.home().joinpath(n).touch())
    print("stage one", flush=True)
    pathlib.Path.home().joinpath("up").touch()
    while not pathlib.Path.home().joinpath("gate").exists():
        time.sleep(0.05)
    """  # noqa: E501
    site.box.write("p9103.py", "if True:" + program)
    id = site.start(
        f"""
        [send]
        p9103.py
        [job]
        time = 1h
        checkpoint = USR1 90s
        [metrics]
        stage = stage (\\w+)
        [run]
        {sys.executable} p9103.py
        echo the shell lived
        """
    )
    site.rvce("job", "pause", id)
    site.until(id, state="paused", stage="one")
    (pid,) = site.alive("p9103.py")
    wait_until(lambda: open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[0] == "T")  # noqa: SIM115
    site.rvce("job", "unpause", id)
    site.rvce("job", "checkpoint", id)
    site.await_file("USR1")
    site.rvce("job", "signal", id, "usr2")
    site.await_file("USR2")
    site.open_gate()
    assert json.loads(site.rvce("wait", id, "--json").stdout)[0]["state"] == "success"
    assert site.rvce("logs", id, "--tail", 2).stdout == "the shell lived\n"
