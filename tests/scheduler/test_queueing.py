"""The policy as users meet it: real daemons, runners and commands."""

import pytest

from tests.support import wait_until


def test_a_licence_is_waited_for_and_goes_to_the_higher_priority(site):
    site.apply("resources: {cpus: 4, licenses: {tool: 1}}")
    note = "echo $RVCE_JOB_ID >> order"
    site.submit("licenses = tool", f"{note}; {site.GATE}")
    site.submit("licenses = tool", note)
    site.submit("licenses = tool\npriority = P0", note)
    site.until("2", "queued", "needs 1 tool licence; job 1 holds it")
    (host,) = site.json("hosts")
    assert (host["state"], host["cpus_used"], host["licenses_used"]) == ("busy", 1, {"tool": 1})
    assert "tool:1/1" in site.rvce("hosts").stdout
    (queue,) = site.json("queue", "list")
    assert (queue["name"], queue["running"], queue["waiting"]) == ("default", 1, 2)
    site.release()
    site.rvce("wait", 1, 2, 3)
    assert site.lines("order") == ["1", "3", "2"]


def test_what_can_never_run_is_refused(site):
    site.apply("resources: {cpus: 2, memory: 1G}\nqueues: {short: {max-time: 10m}}")
    assert "needs 3 CPUs, and this machine has 2" in site.refusal("cpus = 3")
    assert "needs 1 tool licence, and this machine has none" in site.refusal("licenses = tool")
    assert "its time is 1h, and queue short allows 10m" in site.refusal("time = 1h")
    assert "there is no queue long, only short" in site.refusal("queue = long")
    assert site.json("status", "--all") == []


def test_a_queues_time_limit_ends_a_job_that_gave_none(site):
    site.apply("queues: {short: {max-time: 1s}}")
    site.describe("", site.GATE)
    site.rvce("run", code=124)


def test_stop_start_disable_and_enable(site):
    site.rvce("queue", "stop", "default", "--reason", "maintenance")
    site.apply("resources: {cpus: 3}")
    site.until(site.submit(), "queued", "queue default is stopped")
    assert "stopped,disabled" in site.rvce("queue", "disable", "default").stdout
    assert "takes no new jobs" in site.refusal("", code=125)
    site.rvce("queue", "start", "default")
    site.rvce("wait", 1)
    site.rvce("queue", "enable", "default")
    site.rvce("run")
    assert "no queue other" in site.rvce("queue", "stop", "other", code=125).stderr
    logged = [(e["action"], e["reason"]) for e in site.json("audit", "default")]
    assert logged[0] == ("queue stop", "maintenance") and len(logged) == 4


def test_dependencies(site):
    site.submit("", f"{site.GATE}; exit 3")
    for key in ("after = 1", "after-any = 1", "after-fail = 1", "after = 2"):
        site.submit(key)
    site.until("2", "queued", "waits for job 1 to succeed")
    site.release()
    site.rvce("wait", 3, 4)
    site.until("2", "cancelled", "it needed job 1 to succeed, and that ended as failed")
    site.until("5", "cancelled", "it needed job 2 to succeed")


def test_holds_start_times_and_starting_ahead(site):
    site.submit("hold = yes")
    site.submit("start = +2h")
    site.submit("start = +1s")
    site.rvce("wait", 3)
    assert site.job("1")["state"] == "held"
    site.until("2", "queued", "waits until")
    site.rvce("job", "release", 1)
    site.rvce("job", "start", 2)
    site.rvce("wait", 1, 2)


def test_each_task_gets_its_own_gpu_and_the_throttle_holds(site):
    site.apply("resources: {cpus: 4, gpus: 3}")
    site.submit("array = 1-4%2\ngpus = 1", f"echo $CUDA_VISIBLE_DEVICES >> gpus; {site.GATE}")
    wait_until(lambda: sorted(site.lines("gpus")) == ["0", "1"])
    site.until("1_3", "queued", "its throttle allows 2 tasks at a time")
    site.release()
    site.rvce("wait", 1)
    assert len(site.lines("gpus")) == 4


def test_retries_wait_their_doubling_delay(site):
    run = 'date +%s.%N >> times; [ "$RVCE_ATTEMPT" = 3 ]'
    site.rvce("wait", site.submit("retries = 2\nretry-on = failed\nretry-delay = 0.3s", run))
    first, second, third = map(float, site.lines("times"))
    assert second - first >= 0.3 and third - second >= 0.6


def test_failures_in_a_row_hold_the_rest_until_released(site):
    site.apply("resources: {cpus: 1}\nqueues: {normal: {max-failures: 2}}")
    site.submit("name = route\narray = 1-5", "[ -e fixed ] || exit 7")
    job = site.until("1", "held", "2 jobs named route failed in a row with exit code 7")
    assert [task["state"] for task in job["tasks"]] == ["failed"] * 2 + ["held"] * 3
    (site.box.workspace / "fixed").touch()
    site.rvce("job", "release", 1)
    site.rvce("wait", 1, code=7)
    assert site.job("1")["counts"] == {"failed": 2, "success": 3}


def test_altering_a_waiting_job_moves_it(site):
    site.apply("resources: {cpus: 2}\nqueues: {a: {}, b: {}}")
    site.rvce("queue", "stop", "a")
    site.submit()
    assert "can never run" in site.rvce("job", "alter", 1, "--cpus", 9, code=2).stderr
    site.rvce("job", "alter", 1, "--queue", "b")
    site.rvce("wait", 1)


def test_a_rehearsal_is_cut_down_to_this_machine(site):
    site.apply("resources: {cpus: 2}")
    settings = "cpus = 64\nqueue = gpu\nlicenses = tool\nneeds = big\nnodes = 4"
    site.describe(settings, "echo $RVCE_CPUS")
    done = site.rvce("run", "--local")
    assert done.stdout == "2\n"
    assert "cpus 64 -> 2" in done.stderr and "ignoring queue, nodes, licenses, needs" in done.stderr


@pytest.mark.parametrize("command", [("queue", "stop", "debug"), ("server", "start")])
def test_a_clusters_queues_are_not_ours_to_change(box, command):
    box.describe("[remote]\nhost = local\nbackend = slurm\n")
    assert "this remote uses slurm" in box.rvce(*command, code=125).stderr
