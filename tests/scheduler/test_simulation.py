"""Seeded workloads against the policy, judged by bookkeeping that shares no code with it."""

import heapq
import itertools
import random

import pytest

from rvce.core.model.queues import Capacity, Queue, QueueConfig
from rvce.core.model.spec import Resources
from rvce_server.backends.builtin.scheduler.model import Ended, Request, Submitted
from rvce_server.backends.builtin.scheduler.policy import Scheduler

CONFIG = QueueConfig(
    Capacity(cpus=8, memory=32, gpus=2, licenses={"tool": 3}),
    {"default": Queue(), "narrow": Queue(max_running_per_user=2, max_running_per_project=3)},
)


def random_job(rng, number, *, timed=0.7, exact=False, **terms):
    """A request, and how long it really runs."""
    length = rng.randint(1, 60)
    asked = Resources(
        cpus=rng.choice([1, 1, 1, 2, 3, 8]),
        memory=rng.choice([None, 4, 20]),
        gpus=rng.choice([None, None, None, 1, 2]),
        licenses=rng.choice([{}, {}, {"tool": 1}, {"tool": 3}]),
        time=length + (0 if exact else rng.randint(0, 40)) if rng.random() < timed else None,
    )
    terms = {
        "user": rng.choice(["ann", "bob", "cy"]),
        "project": rng.choice(["", "a", "b"]),
        "queue": rng.choice(["default", "narrow"]),
        "submitted": number,
    } | terms
    return Request(str(number), asked, **terms), length


def simulate(arrivals, until=lambda starts: False):
    """When each job started. `arrivals` gives (time, request, length) in order of time."""
    scheduler, arrivals = Scheduler(CONFIG), iter(arrivals)
    coming, ends, known, running, starts = next(arrivals, None), [], {}, {}, {}
    while (coming or ends) and not until(starts):
        if coming and (not ends or coming[0] < ends[0][0]):
            now, request, length = coming
            known[request.id] = request, length
            events, coming = [Submitted(request)], next(arrivals, None)
        else:
            now, events = ends[0][0], []
            while ends and ends[0][0] == now:
                events.append(Ended(heapq.heappop(ends)[1]))
                del running[events[-1].id]
        for start in scheduler.handle(*events, now=now):
            assert start.id not in starts
            request, length = known[start.id]
            starts[start.id], running[start.id] = now, (request, start.gpus)
            heapq.heappush(ends, (now + length, start.id))
        check_limits(list(running.values()))
        for id in itertools.islice(known.keys() - starts.keys(), 3):
            assert scheduler.why(id) and "None" not in scheduler.why(id)
    return starts


def check_limits(running):
    asked = [request.resources for request, _ in running]
    assert sum(one.cpus for one in asked) <= 8
    assert sum(one.memory or 0 for one in asked) <= 32
    assert sum(one.licenses.get("tool", 0) for one in asked) <= 3
    gpus = [gpu for _, given in running for gpu in given]
    assert len(gpus) == len(set(gpus) & {0, 1}) == sum(one.gpus or 0 for one in asked)
    narrow = [request for request, _ in running if request.queue == "narrow"]
    for one in narrow:
        assert sum(other.user == one.user for other in narrow) <= 2
        assert not one.project or sum(other.project == one.project for other in narrow) <= 3


@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_oversubscribed_and_everything_runs_once(seed):
    rng = random.Random(seed)
    jobs = [(n * 8, *random_job(rng, n, priority=rng.choice([0, 0, 50]))) for n in range(120)]
    assert len(simulate(jobs)) == 120


@pytest.mark.parametrize("seed", range(10))
def test_nothing_starves_under_an_endless_stream_of_small_jobs(seed):
    rng = random.Random(seed)
    early = [(n, *random_job(rng, n)) for n in range(15)]

    def small(number):
        asked = Resources(cpus=1, time=rng.choice([None, 30]))
        project = rng.choice(["a", "b", f"new-{number // 50}"])
        return number * 2, Request(str(number), asked, project=project, submitted=number), 20

    def all_started(starts):
        assert len(starts) < 600, "an early job is still waiting"
        return all(request.id in starts for _, request, _ in early)

    assert all_started(
        simulate(itertools.chain(early, map(small, itertools.count(15))), all_started)
    )


def with_and_without_backfill(seed, **kind):
    """The head's start alone, its start among later jobs, and how many of those passed it."""
    rng = random.Random(seed)
    # A job that is at a queue's limit is not yet the head, so these take no place under one.
    first = [(0, *random_job(rng, n, queue="default", **kind)) for n in range(4)]
    running = simulate(first)
    first = [arrival for arrival in first if running[arrival[1].id] == 0]
    head = (0.1, *random_job(rng, 10, priority=1, **kind))
    later = [(n / 10, *random_job(rng, n, **kind)) for n in range(11, 40)]
    alone = simulate([*first, head])["10"]
    starts = simulate([*first, head, *later], until=lambda starts: "10" in starts)
    limit = max((request.resources.time or 1e9) for _, request, _ in first)
    return alone, starts["10"], limit, len(starts) - len(first) - 1


@pytest.mark.parametrize("timed", [0, 1])
def test_backfill_never_delays_the_head(timed):
    runs = [with_and_without_backfill(seed, timed=timed, exact=True) for seed in range(150)]
    assert [among for _, among, _, _ in runs] == [alone for alone, _, _, _ in runs]
    assert sum(passed for *_, passed in runs) > 50


def test_when_jobs_end_early_the_head_still_starts_by_their_limits():
    runs = [with_and_without_backfill(seed, timed=1) for seed in range(150)]
    assert all(among <= limit for _, among, limit, _ in runs)
    assert sum(passed for *_, passed in runs) > 50
