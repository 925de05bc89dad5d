"""Who is named as slow, over seeded programs of many patterns in which the slow ranks are known."""

import random
from collections import Counter

import pytest

from rvce.core.model.trace import Role
from rvce.replay.analysis import analyse
from rvce.replay.findings import findings
from tests.trace.simulation import World

SEEDS = 3


def lapped(lap):
    def program(rank, laps):
        for _ in range(laps):
            yield from rank.work()
            yield from lap(rank)

    return program


def ring(rank):
    yield from rank.send(rank.next)
    yield from rank.receive(rank.before)


def probe(rank):
    yield from rank.send(rank.next)
    found = [(Role.PROBED, rank.before, 1, None)]
    yield from rank.call("Probe", lambda: found, rank.has_mail(rank.before))
    yield from rank.receive(rank.before)


def iprobe(pause):
    def lap(rank):
        yield from rank.send(rank.next)
        yield from rank.poll("Iprobe", rank.has_mail(rank.before), pause)
        yield from rank.call("Iprobe", lambda: [(Role.PROBED, rank.before, 1, None)])
        yield from rank.receive(rank.before)

    return lap


def polled_by_some(rank):
    """The odd ranks sleep between polls, which looks like work to the ranks that wait for them."""
    posted = yield from rank.call("Irecv")
    yield from rank.send(rank.next)
    yield from rank.poll("Test", rank.has_mail(rank.before), 0.5 * (rank.id % 2))
    yield from rank.call("Test", lambda: [rank.take(rank.before, posted)])


def iallreduce(rank):
    arrived = rank.arrive()
    started = yield from rank.call("Iallreduce", lambda: [(Role.STARTED, 0, 1, None)])
    yield from rank.work(0.2)
    done = [(Role.COMPLETED, 0, 0, started)]
    yield from rank.call("Wait", lambda: done, lambda: len(arrived) == rank.size)


def halo(rank):
    posted = {}
    for peer in (rank.before, rank.next):
        posted[peer] = yield from rank.call("Irecv")
        yield from rank.send(peer, "Isend")
    yield from rank.call(
        "Waitall",
        lambda: [rank.take(*each) for each in posted.items()],
        lambda: all(rank.has_mail(peer)() for peer in posted),
    )


def synchronous(rank):
    sent, received = yield from rank.send(rank.next, "Issend")
    yield from rank.receive(rank.before)
    yield from rank.call("Wait", lambda: [(Role.COMPLETED, 0, 0, sent)], received)


def allreduce(rank):
    yield from rank.collective("Allreduce")


def rooted(rank):
    yield from rank.collective("Reduce", needs=() if rank.id else None)
    yield from rank.collective("Bcast", needs=[0])


def halves(rank):
    half = rank.id % 2
    yield from rank.collective("Allreduce", range(half, rank.size, 2), context=2 + half)


def fence(rank):
    """The partner of a fence is not recorded, and the ring after it is led by whoever is last."""
    arrived = rank.arrive(context=9)
    yield from rank.call("Win_fence", until=lambda: len(arrived) == rank.size)
    yield from ring(rank)


def untraced(rank):
    """The last rank also waits for the first outside MPI, as on a file or a lock."""
    arrived = rank.arrive(context=9)
    if rank.next == 0:
        yield lambda: 0 in arrived
        yield from rank.sleep(0.02)
    yield from allreduce(rank)


def pipeline(name):
    def program(rank, laps):
        for _ in range(3 * laps):
            if rank.id:
                yield from rank.receive(rank.before)
            yield from rank.work()
            if rank.next:
                yield from rank.send(rank.next, name)

    return program


def token(rank, laps):
    for _ in range(laps):
        if rank.id:
            yield from rank.receive(rank.before)
        yield from rank.work()
        yield from rank.send(rank.next)
        if not rank.id:
            yield from rank.receive(rank.before)


def rounds(rank, laps):
    """A master gives each worker one task, and takes the answers as they come."""
    for _ in range(laps):
        if rank.id:
            yield from rank.receive(0)
            yield from rank.work()
            yield from rank.send(0)
            continue
        yield from rank.work(0.5)
        for worker in range(1, rank.size):
            yield from rank.send(worker)
        for _ in range(1, rank.size):
            yield from rank.receive()


def farm(rank, laps):
    """A master gives a task to whoever asks, so it hears most often from the fastest."""
    stopping = rank.world.stopping
    while rank.id:
        yield from rank.send(0)
        yield from rank.receive(0)
        if rank.id in stopping:
            return
        yield from rank.work()
    for left in range(laps * rank.size, 1 - rank.size, -1):
        yield from rank.receive()
        if left <= 0:
            stopping.add(rank.source)
        yield from rank.send(rank.source)


LAPS = (ring, probe, polled_by_some, iallreduce, halo, synchronous, allreduce, rooted, halves)
PATTERNS = {
    **{lap.__name__: lapped(lap) for lap in (*LAPS, fence, untraced)},
    "iprobe": lapped(iprobe(0)),
    "iprobe and sleep": lapped(iprobe(0.5)),
    "pipeline": pipeline("Send"),
    "synchronous pipeline": pipeline("Ssend"),
    "token": token,
    "rounds": rounds,
    "farm": farm,
}


def simulate(pattern, slow_count, seed):
    chance = random.Random(f"{pattern} {slow_count} {seed}")
    size = chance.choice([3, 4, 4, 6, 8])
    slow = chance.sample(range(size), slow_count)
    world = World([chance.uniform(2, 6) if id in slow else 1 for id in range(size)], chance)
    world.run(PATTERNS[pattern], laps=chance.randint(8, 14))
    return world, set(slow), chance


@pytest.fixture(scope="module")
def verdicts():
    """For each case: what it is, which ranks are slow, and which were named."""
    found = []
    for pattern in PATTERNS:
        for slow_count, seed in ((count, seed) for count in range(3) for seed in range(SEEDS)):
            world, slow, chance = simulate(pattern, slow_count, seed)
            traces = {"whole": world.trace()}
            if seed % 2:
                traces["cut"] = world.trace(cut=chance.uniform(0.1, 0.9))
            else:
                traces["old"] = world.trace(old=True)
            for form, recorded in traces.items():
                named = {lane.record.id for lane in analyse(recorded).stragglers()}
                found.append(((pattern, form, seed), slow, named))
    return found


def test_no_wrong_rank_is_ever_named(verdicts):
    assert [(case, slow, named) for case, slow, named in verdicts if not named <= slow] == []


def test_one_slow_rank_is_named_in_most_cases(verdicts):
    found = Counter(
        pattern
        for (pattern, form, _), slow, named in verdicts
        if form == "whole" and len(slow) == 1 and named == slow
    )
    assert found.total() >= 0.75 * SEEDS * len(PATTERNS)
    assert {found[lap.__name__] for lap in LAPS} == {SEEDS}


@pytest.mark.parametrize(
    ("pattern", "form", "why"),
    [
        ("iallreduce", {"old": True}, "is in calls whose partner is not in the trace"),
        ("probe", {"old": True}, "is in calls whose partner is not in the trace"),
        ("fence", {}, "is in calls whose partner is not in the trace"),
        ("allreduce", {"cut": 0.2}, "may lie where the trace has no detail"),
    ],
)
def test_it_says_why_it_cannot_tell(pattern, form, why):
    world, *_ = simulate(pattern, 1, seed=0)
    said = [finding.text for finding in findings(analyse(world.trace(**form)))]
    assert any("the others wait for cannot be told" in it and why in it for it in said), said


def test_a_serial_part_is_named_though_it_computes_less_than_the_rest():
    world = World([5, 3, 3, 3], random.Random(0))
    world.run(rounds, laps=10)
    assert [lane.label for lane in analyse(world.trace()).stragglers()] == ["rank 0"]
