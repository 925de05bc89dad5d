import dataclasses

import pytest

from rvce.core.model.queues import Capacity, Queue, QueueConfig
from rvce.core.model.spec import Resources
from rvce_server.backends.builtin.scheduler.model import (
    Configured,
    Declared,
    Ended,
    Grant,
    Hold,
    Loaded,
    Request,
    Start,
    Submitted,
    Withdrawn,
)
from rvce_server.backends.builtin.scheduler.policy import Scheduler

G = 1 << 30


def machine(queues=None, cpus=4, **has):
    return QueueConfig(Capacity(cpus=cpus, **has), queues or {"default": Queue()})


def job(id, **terms):
    names = {field.name for field in dataclasses.fields(Resources)}
    asked = Resources(**{name: terms.pop(name) for name in names & terms.keys()})
    return Submitted(Request(id, asked, **terms))


def order_of(scheduler, *events):
    """The order in which everything starts, if each unit ends as soon as it has."""
    order = [start.id for start in scheduler.handle(*events, now=0)]
    for unit in order:
        order += [start.id for start in scheduler.handle(Ended(unit), now=0)]
    return order


def test_a_licence_is_handed_on_when_its_holder_ends():
    scheduler = Scheduler(machine(licenses={"tool": 1}))
    scheduler.handle(job("1", licenses={"tool": 1}), now=0)
    assert scheduler.handle(job("2", licenses={"tool": 1}), now=1) == []
    assert scheduler.why("2") == "needs 1 tool licence; job 1 holds it"
    assert scheduler.handle(Ended("1"), now=9) == [Start("2")]
    assert scheduler.why("2") == ""


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"cpus": 3}, "needs 3 CPUs; 1 free, job 1 holds the rest"),
        ({"cpus": 2, "ranks": 2}, "needs 4 CPUs; job 1 holds all"),
        ({"memory": 5 * G}, "needs 5.0 GiB of memory; 3.0 GiB free, job 1 holds the rest"),
        ({"disk": 2 * G, "room": 2 * G}, "needs 2.0 GiB of disk; job 1 holds all"),
        ({"gpus": 2}, "needs 2 GPUs; job 1 holds all"),
    ],
)
def test_each_resource_is_counted(asked, why):
    scheduler = Scheduler(machine(memory=8 * G, gpus=2))
    assert len(scheduler.handle(job("1", **asked), job("2", **asked), now=0)) == 1
    assert scheduler.why("2") == why
    assert [start.id for start in scheduler.handle(Ended("1"), now=1)] == ["2"]


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"cpus": 5}, "needs 5 CPUs, and this machine has 4"),
        ({"licenses": {"x": 1}}, "needs 1 x licence, and this machine has none"),
        ({"needs": ("big",)}, "needs the label big, and this machine has small"),
        ({"gpus": 1, "gpu_type": "h100"}, "needs h100 GPUs, and this machine's are NVIDIA A100"),
    ],
)
def test_what_cannot_run_holds_nothing_up(asked, why):
    scheduler = Scheduler(machine(labels=("small",), gpus=1, gpu_type="NVIDIA A100"))
    assert scheduler.handle(job("1", **asked), job("2", cpus=4), now=0) == [Start("2")]
    assert scheduler.why("1") == why


def test_no_gpu_is_given_twice():
    scheduler = Scheduler(machine(gpus=3))
    starts = scheduler.handle(job("1", gpus=1), job("2", gpus=2), job("3", gpus=1), now=0)
    assert starts == [Start("1", (0,)), Start("2", (1, 2))]
    assert scheduler.handle(Ended("2"), now=1) == [Start("3", (1,))]


def test_priority_then_age_with_the_queues_priority_added():
    scheduler = Scheduler(machine({"default": Queue(), "short": Queue(priority=10)}, cpus=1))
    jobs = [job("9"), job("10"), job("11", priority=50), job("12", queue="short")]
    assert order_of(scheduler, *jobs, job("13", urgent=True)) == ["13", "11", "12", "9", "10"]


def test_projects_take_turns_and_so_do_the_users_of_one():
    scheduler = Scheduler(machine(cpus=1))
    order = order_of(
        scheduler,
        job("1", tasks=(1, 2), project="a", user="ann"),
        job("2", tasks=(1, 2), project="a", user="bob"),
        job("3", tasks=(1, 2, 3), project="b", user="bob"),
    )
    assert order == ["1_1", "3_1", "2_1", "3_2", "1_2", "3_3", "2_2"]


def test_long_jobs_do_not_crowd_out_a_project_of_short_ones():
    scheduler = Scheduler(machine(cpus=2))
    scheduler.handle(
        job("1", tasks=(1, 2), project="a"), job("2", tasks=(1, 2), project="b"), now=0
    )
    assert scheduler.handle(Ended("2_1"), now=1) == [Start("2_2")]


def test_backfill_takes_only_what_ends_before_the_head_is_due():
    scheduler = Scheduler(machine())
    scheduler.handle(job("1", cpus=3, time=100), job("2", cpus=4), now=0)
    starts = scheduler.handle(job("3", time=91), job("4"), job("5", time=90), now=10)
    assert starts == [Start("5")]
    assert scheduler.handle(Ended("5"), now=20) == []
    assert scheduler.why("3") == "would delay job 2, which is ahead of it"
    assert scheduler.handle(Ended("1"), now=30) == [Start("2")]


def test_cpus_do_not_idle_while_the_head_waits_for_a_licence():
    scheduler = Scheduler(machine(licenses={"tool": 3}))
    scheduler.handle(job("1", tasks=(1, 2, 3, 4), licenses={"tool": 1}), now=0)
    assert scheduler.handle(job("2"), now=1) == [Start("2")]
    assert scheduler.handle(Ended("1_2"), now=2) == [Start("1_4")]


@pytest.mark.parametrize(
    ("queue", "terms", "why"),
    [
        (Queue(max_running=2), {}, "queue q allows 2 running jobs"),
        (Queue(max_running_per_user=2), {}, "queue q allows 2 running jobs for user ann"),
        (Queue(max_running_per_project=2), {}, "queue q allows 2 running jobs for project p"),
        (Queue(), {"throttle": 2}, "its throttle allows 2 tasks at a time"),
    ],
)
def test_limits_hold_back_only_those_they_name(queue, terms, why):
    scheduler = Scheduler(machine({"q": queue, "default": Queue()}))
    array = job("1", tasks=(1, 2, 3), queue="q", user="ann", project="p", **terms)
    starts = scheduler.handle(array, job("2", cpus=2, submitted=1), now=0)
    assert {start.id for start in starts} == {"1_1", "1_2", "2"}
    assert scheduler.why("1") == scheduler.why("1_3") == why


def test_a_stopped_queue_starts_nothing_until_it_is_started():
    scheduler = Scheduler(machine({"default": Queue(started=False)}))
    assert scheduler.handle(job("1"), now=0) == []
    assert scheduler.why("1") == "queue default is stopped"
    assert scheduler.handle(Configured(machine()), now=1) == [Start("1")]


def test_nothing_starts_while_the_load_is_too_high():
    scheduler = Scheduler(machine(max_load=4))
    assert scheduler.handle(Loaded(6.5), job("1"), now=0) == []
    assert scheduler.why("1") == "the machine's load is over the limit of 4"
    assert scheduler.handle(Loaded(3), now=1) == [Start("1")]


def test_start_times_holds_and_withdrawals():
    scheduler = Scheduler(machine())
    jobs = job("1", not_before=60), job("2", blocked="held"), job("3", not_before=5)
    assert scheduler.handle(*jobs, Withdrawn("3"), now=0) == []
    assert [scheduler.why(id) for id in "123"] == [
        "waits until 1970-01-01 00:01:00 UTC",
        "held",
        "",
    ]
    assert scheduler.handle(now=59) == []
    assert scheduler.handle(job("2"), now=60) == [Start("1"), Start("2")]


def test_a_declared_grant_is_counted_and_never_made_again():
    scheduler = Scheduler(machine(cpus=2, gpus=2))
    array = job("1", tasks=(1, 2, 3), gpus=1)
    running = Declared(Grant("1_1", array.request, 0, gpus=(0,)))
    assert scheduler.handle(running, array, now=1) == [Start("1_2", (1,))]


def test_like_failures_in_a_row_hold_the_rest_of_that_name():
    scheduler = Scheduler(machine({"default": Queue(max_failures=2)}, cpus=1))
    array = job("1", tasks=tuple(range(1, 9)), name="route")
    scheduler.handle(array, job("2", name="route"), job("3", name="other"), now=0)
    for task, outcome in enumerate(["exit 3", "success", "exit 3", "timeout"], start=1):
        assert scheduler.handle(Ended(f"1_{task}", outcome), now=1) == [Start(f"1_{task + 1}")]
    actions = scheduler.handle(Ended("1_5", "timeout"), now=2)
    why = scheduler.why("1")
    assert why.startswith("2 jobs named route failed in a row with timeout")
    assert actions == [Hold("1", why), Hold("2", why), Start("3")]
