import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.replay import perfetto, text
from rvce.replay.analysis import analyse
from rvce.replay.findings import findings
from tests.support.traces import MS, job, lane, ping_pong


def said(replay):
    return "\n".join(finding.text for finding in findings(replay))


def named(replay):
    return [each.label for each in replay.stragglers()]


def flights(replay):
    messages = replay.traffic.messages
    return [(m.receiver.ended[m.receive] - m.sender.began[m.send]) / MS for m in messages]


def test_a_receive_waits_until_its_send_begins_and_then_communicates():
    replay = analyse(job(ping_pong(1), 10))
    assert [waited / MS for waited in replay.lanes[1].waited] == [5, 0]
    assert [ticks / MS for ticks in replay.lanes[1].split()] == [0, 1.1, 5]


def test_a_send_that_blocks_waits_for_its_receive():
    lanes = [lane(0, 2, [("MPI_Send", 0, 9, 1, 8)]), lane(1, 2, [("MPI_Recv", 7, 9, 0, 8)])]
    replay = analyse(job(lanes, 10))
    assert [each.waited for each in replay.lanes] == [[7 * MS], [0]]
    assert named(replay) == ["rank 1"]


def test_a_collective_waits_for_its_last_member():
    lanes = [lane(rank, 3, [("MPI_Barrier", at, 9, 0, 0)]) for rank, at in enumerate([1, 8, 2])]
    replay = analyse(job(lanes, 10))
    assert [each.waited[0] / MS for each in replay.lanes] == [7, 0, 6]
    assert "wait for rank 1" in said(replay)


def test_a_master_that_only_passes_on_a_delay_is_not_blamed():
    workers = range(2, 6)
    relay = [("MPI_Send", 89 + rank, 89.5 + rank, rank, 8) for rank in workers]
    lanes = [
        lane(0, 6, [("MPI_Recv", 0, 90, 1, 8), *relay]),
        lane(1, 6, [("MPI_Send", 89, 90, 0, 8)]),
    ]
    lanes += [lane(rank, 6, [("MPI_Recv", 0, 90 + rank, 0, 8)]) for rank in workers]
    assert named(analyse(job(lanes, 100))) == ["rank 1"]


def test_ranks_that_take_turns_to_be_late_name_nobody():
    turns = [
        [("MPI_Barrier", a, 10, 0, 0), ("MPI_Barrier", b, 20, 0, 0)] for a, b in ((1, 19), (9, 11))
    ]
    replay = analyse(job([lane(rank, 2, calls) for rank, calls in enumerate(turns)], 20))
    assert "No single rank stands out" in said(replay)


def test_a_message_that_nobody_receives_is_reported():
    replay = analyse(job([lane(0, 2, [("MPI_Send", 0, 1, 1, 8)]), lane(1, 2, [])], 10))
    assert "never received: 1 message." in said(replay)


def test_clocks_that_agree_are_left_alone():
    replay = analyse(job(ping_pong(20, node="n2", clock=lambda ms: ms + 0.5), 200))
    assert replay.corrections == {}


@pytest.mark.parametrize("offset", [-3_600_000, -3, 40, 7_200_000])
def test_a_clock_that_is_off_is_put_right(offset):
    replay = analyse(job(ping_pong(20, node="n2", clock=lambda ms: ms + offset), 200))
    assert flights(replay) == pytest.approx([1] * 40, abs=0.001)
    assert "are aligned" in said(replay)
    assert replay.length == 200 * MS


def test_a_clock_that_drifts_is_put_right():
    lanes = ping_pong(500, period=1000, node="n2", clock=lambda ms: ms * 1.0001 + 250)
    assert flights(analyse(job(lanes, 500_000))) == pytest.approx([1] * 1000, abs=0.2)


@given(st.lists(st.tuples(st.integers(-500, 500), st.integers(0, 30)), min_size=2, max_size=5))
def test_no_message_arrives_before_it_left_even_if_clocks_jump(clocks):
    size, lanes = len(clocks), []
    for rank, (offset, jump) in enumerate(clocks):
        calls = []
        for at in range(0, 200, 10):
            calls += [("MPI_Send", at, at + 1, (rank + 1) % size, 8)]
            calls += [("MPI_Recv", at + 1, at + 2, (rank - 1) % size, 8)]

        def clock(ms, offset=offset, jump=jump, rank=rank):
            return ms + offset + jump * (ms > 45 + 20 * rank)

        lanes.append(lane(rank, size, calls, f"n{rank}", clock))
    replay = analyse(job(lanes, 200))
    assert len(flights(replay)) == 20 * size
    assert min(flights(replay)) >= 0
    for each in replay.lanes:
        times = [time for call in zip(each.began, each.ended, strict=True) for time in call]
        assert [each.start, *times, each.end] == sorted([each.start, *times, each.end])


def test_two_launches_in_one_step_are_matched_apart():
    later = [
        lane(0, 2, [("MPI_Recv", 0, 2, 1, 5)], clock=lambda ms: ms + 50),
        lane(1, 2, [("MPI_Send", 1, 2, 0, 5)], clock=lambda ms: ms + 50),
    ]
    replay = analyse(job([*later, *ping_pong(1)], 60))
    ends = {(m.sender.label, m.receiver.label, m.size) for m in replay.traffic.messages}
    assert ends == {
        ("rank 0 #1", "rank 1 #1", 1024),
        ("rank 1 #1", "rank 0 #1", 8),
        ("rank 1 #2", "rank 0 #2", 5),
    }


def test_perfetto_has_calls_by_name_and_a_flow_inside_both_of_its_calls():
    events = json.loads(perfetto.render(analyse(job(ping_pong(3), 30))))["traceEvents"]
    calls = [event for event in events if event.get("cat") == "mpi"]
    assert sorted(call["name"] for call in calls) == ["MPI_Recv"] * 6 + ["MPI_Send"] * 6
    for phase, name in (("s", "MPI_Send"), ("f", "MPI_Recv")):
        ends = [event for event in events if event["ph"] == phase]
        assert sorted(end["id"] for end in ends) == [1, 2, 3, 4, 5, 6]
        for end in ends:
            own = [call for call in calls if call["tid"] == end["tid"]]
            assert [c["name"] for c in own if 0 <= end["ts"] - c["ts"] < c["dur"] - 1e-6] == [name]


def test_the_text_timeline_shows_each_rank_and_keeps_names_harmless():
    printed = text.render(analyse(job(ping_pong(1), 10, name="a\x1b[2Jb")), width=39)
    assert "rank 0 |##########..==      |" in printed
    assert "rank 1 |..........===       |" in printed
    assert "\x1b" not in printed


def test_a_slow_rank_is_found_behind_its_neighbour_and_behind_skewed_clocks():
    """Rank 5 is slow, but rank 6, which waits for its message, is the last to reach the barrier."""
    lanes = []
    for rank in range(32):
        work, ready = {5: (8, 8.2), 6: (2, 8.3)}.get(rank, (2, 2.2))
        calls = []
        for at in range(0, 100, 10):
            calls += [("MPI_Send", at + work, at + work + 0.1, (rank + 1) % 32, 8)]
            calls += [("MPI_Recv", at + work + 0.1, at + ready, (rank - 1) % 32, 8)]
            calls += [("MPI_Barrier", at + ready, at + 8.6, 0, 0)]
        node = rank // 4
        lanes.append(lane(rank, 32, calls, f"n{node}", lambda ms, node=node: ms + 7 * node))
    replay = analyse(job(lanes, 100))
    assert named(replay) == ["rank 5"]
    assert {each.ended[-1] for each in replay.lanes} == {round(98.6 * MS)}
