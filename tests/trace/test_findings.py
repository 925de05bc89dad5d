"""What is said of jobs that ended badly or were disturbed: no more than the trace shows."""

from dataclasses import replace

import pytest

from rvce.core.model.trace import TICKS, ProcessRecord, Span, Trace
from rvce.replay.analysis import analyse
from rvce.replay.findings import findings
from rvce.replay.usage import Process
from tests.support.traces import EPOCH, MS, job, lane
from tests.trace.test_blame import simulate

TIMEOUT = "over the time limit of 3s"
DOUBT = "The trace does not show whether the others were waiting for"


def at(milliseconds):
    return EPOCH * TICKS + milliseconds * MS


def rank(id, gone=None, **fields):
    """One of three ranks, whose last call ended at 100 ms. It left no exit, unless given one."""
    seen = {"alive_at": at(gone - 50), "gone_at": at(gone)} if gone else {}
    return lane(id, 3, [("MPI_Barrier", 90, 100, 0, 0)], **{"ended": 0} | seen | fields)


def waiter(id, gone=None, **fields):
    return rank(id, gone, inside=2, inside_since=at(110), **fields)


def said(recorded):
    return [finding.text for finding in findings(analyse(recorded))]


def ended(lanes, reason, **fields):
    run = Span("run", EPOCH, EPOCH + 3, cpu=0.1, memory=19 << 20)
    spans = run, replace(run, step=True, failure=reason)
    state = "timeout" if reason == TIMEOUT else "failed" if reason else "success"
    overview = replace(job([], 0).overview, state=state, reason=reason, spans=spans, **fields)
    return said(Trace(overview, lanes))


def test_the_rank_that_went_first_is_named_and_not_the_busy_one():
    lines = ended([rank(0, 2900), waiter(1, 2900), rank(2, 1900)], "killed by SIGKILL")
    assert lines[0] == (
        "Rank 2 ended abruptly, 1.9s into the run, before any other rank. "
        "Its step's reason: killed by SIGKILL."
    )
    assert "rank 0" not in "".join(lines).lower()


@pytest.mark.parametrize("gone", [None, 1900])
def test_no_rank_is_picked_when_the_order_of_their_ends_is_not_known(gone):
    assert ended([rank(0, gone), waiter(1, gone), rank(2, 1900)], "killed by SIGKILL")[1] == (
        "Outside the traced calls at the end: rank 0 (since 100ms), rank 2 (since 100ms). "
        f"{DOUBT} them. A process was killed by SIGKILL; which one is not recorded."
    )


def test_a_deadlock_comes_before_an_idle_rank_which_is_not_blamed():
    assert ended([rank(0, 2000), waiter(1, 3000), waiter(2, 3000)], TIMEOUT)[:2] == [
        "Never returned from MPI_Recv: rank 1, rank 2.",
        "Rank 0 made its last call 100ms into the run, and none in the 1.9s until it ended. "
        f"{DOUBT} it.",
    ]


def test_a_hung_rank_is_found_though_all_exit_from_a_handler():
    lanes = [waiter(0, ended=at(3000)), waiter(1, ended=at(3000)), rank(2, ended=at(2900))]
    assert ended(lanes, TIMEOUT)[1].startswith("Rank 2 made its last call 100ms into the run")


def test_a_hung_rank_is_found_though_another_gives_up_first():
    quitter = rank(0, signal="SIGABRT", signalled_at=at(2000))
    lines = ended([quitter, waiter(1, 3000), rank(2, 3000)], "killed by SIGABRT")
    assert lines[0].startswith("Rank 0 got SIGABRT")
    assert lines[2].startswith("Rank 2 made its last call 100ms into the run")


def test_the_memory_limit_makes_no_rank_silent_and_gives_no_second_peak():
    reason = "over the memory limit of 10.0 MiB, with 45.0 MiB"
    text = "\n".join(ended([rank(0, 3000), waiter(1, 3000)], reason, memory=10 << 20))
    assert "last call" not in text
    assert "Memory: asked for 10.0 MiB, and was stopped for using more." in text


def test_a_pause_is_no_silence():
    lanes = [rank(0, 3000), waiter(1, 3000), waiter(2, 3000)]
    lines = ended(lanes, "cancelled by me", pauses=((EPOCH + 0.12, EPOCH + 3),))
    assert "last call" not in "".join(lines)


@pytest.mark.parametrize(("reason", "apart"), [(TIMEOUT, False), ("", True)])
def test_figures_that_may_miss_the_ranks_are_no_upper_bounds(reason, apart):
    lines = ended([], reason, ranks_apart=apart)
    assert "CPUs: none asked for, and the use is not known." in lines
    assert "Memory: none asked for, and the use is not known." in lines


def test_static_linking_is_suggested_only_for_a_job_that_succeeded():
    assert "statically" in ended([], "")[-1]
    assert ended([], "exit code 1")[-1].endswith("The job may have ended before it made one.")


def test_no_rank_is_named_after_a_pause_unless_it_was_brief():
    recorded = simulate("allreduce", 1, seed=0)[0].trace()

    def after(seconds):
        overview = replace(recorded.overview, pauses=((EPOCH + 0.002, EPOCH + 0.002 + seconds),))
        return "\n".join(said(replace(recorded, overview=overview)))

    assert "The others wait for" in after(0.0001)
    assert "The job was paused for 10ms." in after(0.01)
    assert "The others wait for" not in after(0.01)


def test_no_rank_is_named_where_threads_share_a_lane():
    recorded = simulate("allreduce", 1, seed=0)[0].trace()
    lanes = [replace(recorded.lanes[0], threads=2), *recorded.lanes[1:]]
    first, *rest = said(replace(recorded, lanes=lanes))
    assert first.startswith("Several threads made calls in rank 0.")
    assert "The others wait for" not in "".join(rest)


@pytest.mark.parametrize(("name", "role"), [("bash", "a step's shell"), ("srun", "starts a step")])
def test_only_a_shell_is_called_a_step_s_shell(name, role):
    record = ProcessRecord("n1", 1, name, 0, 1, command=f"{name} -e /job/step-1.start")
    assert Process(record, 0, []).command == f"{name} ({role})"
