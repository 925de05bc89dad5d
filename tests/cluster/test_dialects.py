"""Commands and their output, with no scheduler. The formats are those of each one's manual."""

import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvce.core.errors import NotAllowedError, UsageError
from rvce.core.model import ranges, spelling
from rvce.core.model.spec import JobSpec, Resources, Retry
from rvce.core.model.status import State
from rvce_server.backends.cluster import units, verdicts
from rvce_server.backends.cluster.dialect import Phase, Reply, Request
from rvce_server.backends.cluster.pbs import dialect as pbs
from rvce_server.backends.cluster.pbs import inventory
from rvce_server.backends.cluster.slurm import dialect as slurm

SLURM, TORQUE, OPENPBS = slurm.Slurm(), pbs.Torque(), pbs.OpenPbs()
TOKEN = "0123456789abcdef"
NOON = time.mktime((2031, 3, 4, 12, 0, 5, 0, 0, -1))
BIG = Resources(cpus=2, ranks=8, nodes=2, memory=3 << 29, gpus=2, needs=("fast",), time=90061)


def request(resources=None, *, array=(), throttle=None, begin=None, after=(), **keys):
    spec = JobSpec(resources=resources or Resources(), **keys)
    file = Path(f"/j/rvce-{TOKEN}.sh")
    return Request(
        spec,
        file,
        Path("/j %j/log"),
        array,
        throttle,
        spec.hold,
        begin,
        after,
        spec.retry.count > 0,
    )


def line(dialect, *arguments, **keys):
    return " ".join(dialect.submit(request(*arguments, **keys)))


def slurm_entry(state, reason="None", end="1700000000"):
    text = f"7|N/A|{state}|{end}|n2|{reason}|/home/a|b/rvce-{TOKEN}.sh\n"
    (entry,) = SLURM.entries(Reply(0, text))
    return entry


def pbs_entry(dialect, **attributes):
    lines = "".join(f"    {name} = {value}\n" for name, value in attributes.items())
    (entry,) = dialect.entries(Reply(0, f"Job Id: 7.head\n{lines}\n"))
    return entry


def test_every_key_has_its_sbatch_option():
    asked = replace(BIG, disk=1 << 30, gpu_type="a100", licenses={"x": 2, "y": 1}, needs=("a", "b"))
    keys = {"name": "heat", "queue": "gpu", "account": "lab", "priority": 50, "hold": True}
    keys |= {"array": [1, 3, 5], "throttle": 2, "begin": NOON, "retry": Retry(1)}
    after = [("afterok", "5"), ("afternotok", "6_2")]
    assert line(SLURM, asked, after=after, extra=("--time=5",), **keys) == (
        "sbatch --parsable --job-name=heat --partition=gpu --account=lab --nice=50 "
        "--begin=2031-03-04T12:00:05 --nodes=2 --ntasks=8 --cpus-per-task=2 --mem=1536M "
        "--tmp=1024M --gres=gpu:a100:2 --licenses=x:2,y:1 --constraint=a&b --time=1-01:02:00 "
        "--array=1-5:2%2 --dependency=afterok:5,afternotok:6_2 --kill-on-invalid-dep=yes --hold "
        f"--requeue --output=/j %%j/log.%a --open-mode=append --time=5 /j/rvce-{TOKEN}.sh"
    )


def test_every_key_has_its_qsub_option():
    keys = {"name": "3d heat", "queue": "gpu", "account": "lab", "priority": 50, "project": "p"}
    keys |= {"array": [1, 3, 5], "throttle": 2, "begin": NOON, "hold": True}
    keys["after"] = [("afterok", "5[].head"), ("afterany", "6.head")]
    start, end = "-q gpu -A lab -p 50 -a 203103041200.05", "-S /bin/sh -j oe -o /dev/null"
    assert line(TORQUE, BIG, **keys) == (
        f"qsub -N job3d_heat {start} -l nodes=2:ppn=8:gpus=2:fast,mem=3072mb,walltime=25:01:01 "
        f"-t 1,3,5%2 -W depend=afterokarray:5[].head,afterany:6.head -h -r n {end} rvce-{TOKEN}.sh"
    )
    assert line(OPENPBS, replace(BIG, licenses={"x": 2}), **keys) == (
        f"qsub -N job3d_heat {start} -l select=2:ncpus=8:mpiprocs=4:mem=1536mb:ngpus=2:fast=True,"
        "place=scatter,x=2,walltime=25:01:01 -P p -J 1-5:2%2 "
        f"-W depend=afterok:5[].head,afterany:6.head -h -r y {end} rvce-{TOKEN}.sh"
    )


def test_an_unset_key_is_not_passed():
    assert line(SLURM).startswith("sbatch --parsable --no-requeue --output=")
    assert " -l " not in line(TORQUE) + line(OPENPBS)


def test_ranks_may_spread_unless_something_is_wanted_by_the_node():
    assert "select=8:ncpus=1:mpiprocs=1 " in line(OPENPBS, Resources(ranks=8))
    assert "select=1:ncpus=8:mpiprocs=8:mem=1mb " in line(OPENPBS, Resources(ranks=8, memory=9))


@pytest.mark.parametrize(
    ("dialect", "asked", "keys", "named"),
    [
        (SLURM, None, {"priority": 101}, "priority"),
        (SLURM, None, {"extra": ("--array=1-3",)}, "--array"),
        (TORQUE, None, {"priority": 1024}, "priority"),
        (TORQUE, None, {"extra": ("-t", "1-3")}, "-t"),
        (TORQUE, Resources(licenses={"x": 1}), {}, "licenses"),
        (OPENPBS, Resources(disk=1), {}, "disk"),
        (OPENPBS, Resources(gpus=1, gpu_type="a100"), {}, "type of GPU"),
    ],
)
def test_what_cannot_be_asked_for_is_refused_with_the_reason(dialect, asked, keys, named):
    with pytest.raises(UsageError, match=f"{dialect.name} cannot be given.*{named}.*: .+"):
        line(dialect, asked, **keys)


def test_an_alteration_sends_only_what_changed():
    old, new = request(BIG, name="a"), request(replace(BIG, time=60), name="a", queue="short")
    update = ["scontrol", "update", "JobId=7", "Partition=short", "TimeLimit=00:01:00"]
    assert SLURM.alter(old, new, "7") == [update]
    alter, move = TORQUE.alter(old, new, "7.head")
    assert move == ["qmove", "short", "7.head"]
    assert alter == ["qalter", "-l", "walltime=00:01:00", "7.head"]
    assert SLURM.alter(old, old, "7") == OPENPBS.alter(old, old, "7.head") == []


def test_openpbs_cannot_hold_one_task():
    with pytest.raises(NotAllowedError, match="whole array"):
        OPENPBS.control("hold", ["7[2].head"])


@pytest.mark.parametrize(
    ("dialect", "output", "id"),
    [
        (SLURM, "12\n", "12"),
        (SLURM, "Your balance is 300\n12;east\nsbatch: 2 jobs left today\n", "12;east"),
        (SLURM, "Submitted batch job 12\n", "12"),
        (SLURM, "Your balance is 300\n", None),
        (TORQUE, "warning: 90% of quota\n12[].head.example\n", "12[].head.example"),
        (OPENPBS, "12.head\n", "12.head"),
    ],
)
def test_the_id_is_found_among_warnings(dialect, output, id):
    assert dialect.submitted(Reply(0, output)) == id


@pytest.mark.parametrize(
    ("state", "ends_as", "reason"),
    [
        ("CANCELLED by 1000", State.CANCELLED, "cancelled in Slurm by 1000"),
        ("CANCELLED+", State.CANCELLED, "cancelled in Slurm"),
        ("OUT_OF_MEMORY", State.FAILED, "ran out of memory"),
        ("TIMEOUT", State.TIMEOUT, "ran past Slurm's time limit"),
        ("NODE_FAIL", State.FAILED, "lost: job 7 on n2: its node failed"),
        ("COMPLETED", State.FAILED, "lost: job 7 on n2: its batch job ended as COMPLETED"),
    ],
)
def test_slurm_end_states(state, ends_as, reason):
    outcome = verdicts.judge(slurm_entry(state), True, "job 7", JobSpec()).outcome
    assert (outcome.state, outcome.reason) == (ends_as, reason)


@pytest.mark.parametrize(
    ("state", "why", "shown", "reason"),
    [
        ("PENDING", "ReqNodeNotAvail, Reserved", None, "ReqNodeNotAvail, Reserved"),
        ("PENDING", "JobHeldAdmin", State.HELD, "JobHeldAdmin"),
        ("RD", "None", State.HELD, "RD"),
        ("RESV_DEL_HOLD", "ReservationDeleted", State.HELD, "ReservationDeleted"),
        ("CONFIGURING", "None", State.DISPATCHED, ""),
        ("HIBERNATING", "None", None, "HIBERNATING"),
    ],
)
def test_slurm_states_that_end_nothing(state, why, shown, reason):
    entry = slurm_entry(state, why, "N/A")
    assert verdicts.judge(entry, False, "job 7", JobSpec()) is None
    view = verdicts.view(entry, State.QUEUED)
    assert (view.state, view.reason, entry.token) == (shown, reason, TOKEN)


@pytest.mark.parametrize(
    ("dialect", "ending", "kind"),
    [
        (TORQUE, {"job_state": "C", "exit_status": -11}, "timeout"),
        (TORQUE, {"job_state": "C", "exit_status": -10}, "memory"),
        (TORQUE, {"job_state": "C", "exit_status": 271}, "cancelled"),
        (TORQUE, {"job_state": "C", "exit_status": 265}, "cancelled"),
        (TORQUE, {"job_state": "C", "exit_status": 0}, "lost"),
        (OPENPBS, {"job_state": "F", "Exit_status": -29}, "timeout"),
        (OPENPBS, {"job_state": "X", "Exit_status": -27}, "memory"),
        (OPENPBS, {"job_state": "F", "Exit_status": -11}, "lost"),
        (OPENPBS, {"job_state": "F"}, "cancelled"),
    ],
)
def test_pbs_end_states(dialect, ending, kind):
    assert (
        verdicts.judge(pbs_entry(dialect, **ending), True, "job 7", JobSpec()).outcome.kind == kind
    )


def test_a_pbs_state_never_seen_is_shown_as_it_is():
    entry = pbs_entry(OPENPBS, job_state="M")
    assert (entry.phase, verdicts.view(entry, State.QUEUED).reason) == (Phase.STRANGE, "M")


def test_a_token_is_read_across_a_folded_line():
    folded = f"-N x rvce-{TOKEN[:5]}\n\t{TOKEN[5:]}.sh"
    assert pbs_entry(TORQUE, job_state="Q", submit_args=folded).token == TOKEN


@pytest.mark.parametrize(
    ("dialect", "reply"),
    [
        (SLURM, Reply(1, "", "slurm_load_jobs error: Socket timed out on send/recv operation")),
        (SLURM, Reply(0, "squeue may be run once in 120 s\n")),
        (TORQUE, Reply(2, "", "qstat: cannot connect to server head (errno=111)")),
        (TORQUE, Reply(153, "", "qstat: Unknown Job Id Error 1.h\nqstat: End of File")),
        (OPENPBS, Reply(0, "", "qstat: PBS is not configured to maintain job history")),
    ],
)
def test_a_failed_listing_is_not_an_empty_one(dialect, reply):
    assert dialect.entries(reply) is None


def test_a_forgotten_job_does_not_spoil_the_listing():
    reply = Reply(153, "Job Id: 2.h\n    job_state = R\n", "qstat: Unknown Job Id 1.h\n")
    assert [entry.id for entry in OPENPBS.entries(reply)] == ["2.h"]


@given(st.text("0123456789|,:-%\n\t =[].JobId_state"))
def test_no_output_breaks_a_parser(text):
    for dialect in (SLURM, TORQUE, OPENPBS):
        for entry in dialect.entries(Reply(0, text)) or []:
            assert isinstance(entry.phase, Phase)
        assert isinstance(dialect.hosts(text) + dialect.queues(text, text), list)


def test_nodes_with_gpus_and_troubles():
    rows = "g1|mixed|6/26/0/32|1000|10|N/A|a,b|gpu:a100:4(S:0-1)|gpu:a100:1(IDX:0)|none\n" * 2
    rows += "g2|idle*|0/0/32/32|1000|0|0.50|(null)|gpu:2|gpu:0|none\n"
    busy, dead = SLURM.hosts(rows)
    assert (busy.state, busy.has.gpus, busy.used.gpus, busy.used.cpus) == ("busy", 4, 1, 6)
    assert (dead.state, dead.reason, dead.has.gpus, dead.load) == ("down", "not responding", 2, 0.5)
    (node,) = TORQUE.hosts("n1\n     state = free\n     np = 8\n     jobs = 0-2,5/12.h,7/13.h\n")
    assert (node.state, node.used.cpus) == ("busy", 5)


@given(st.sets(st.integers(0, 60)), st.booleans())
def test_indices_survive_their_spelling(indices, strides):
    text = spelling.spell(indices, strides=strides)
    assert ranges.expand(text) == sorted(indices)
    assert strides or ":" not in text


def test_each_scheduler_has_its_own_units():
    times = ["30", "1:30", "1:00:30", "2-1", "2-1:30", "UNLIMITED"]
    assert [*map(slurm.seconds, times)] == [1800, 90, 3630, 176400, 178200, None]
    assert [*map(inventory.seconds, ["30", "1:30", "1:00:30"])] == [30, 90, 3630]
    assert [units.size("4", 1 << 20), units.size("4gb"), units.size("4b", 9)] == [
        4 << 20,
        4 << 30,
        4,
    ]
