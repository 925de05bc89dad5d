"""Reading PBS's answers. The texts are shaped like those of OpenPBS 23.06 and TORQUE 6.1.3."""

import contextlib

import pytest

from rvce.core.errors import BackendError
from rvce.core.model.inventory import HostInfo
from rvce.core.model.queues import Capacity
from rvce.core.model.spec import JobSpec, Resources
from rvce_server.backends.cluster import submitting
from rvce_server.backends.cluster.commands import SchedulerCommands
from rvce_server.backends.cluster.dialect import Phase, Reply, Request
from rvce_server.backends.cluster.pbs.dialect import OpenPbs, Torque

TORQUE, OPENPBS = Torque(), OpenPbs()
LIMIT = "Resource_List.walltime = 00:01:00;resources_used.walltime = 00:0"


def entry(dialect, attributes, id="41.gate"):
    lines = "".join(f"    {line}\n" for line in attributes.split(";"))
    (found,) = dialect.entries(Reply(0, f"Job Id: {id}\n    Job_Owner = me@gate\n{lines}\n"))
    return found


@pytest.mark.parametrize(
    ("dialect", "attributes", "phase", "awaits"),
    [
        (TORQUE, "job_state = H;Hold_Types = l", Phase.WAITING, ()),
        (TORQUE, "job_state = H;Hold_Types = u", Phase.HELD, ()),
        (TORQUE, "job_state = H;Hold_Types = s", Phase.HELD, ()),
        (
            TORQUE,
            "job_state = H;depend = afterokarray:9[].gate;Hold_Types = s",
            Phase.WAITING,
            (9,),
        ),
        (TORQUE, "job_state = R;depend = beforeok:50.gate;Hold_Types = n", Phase.RUNNING, ()),
        (OPENPBS, "job_state = Q;Hold_Types = u", Phase.HELD, ()),
        (OPENPBS, "job_state = W;Hold_Types = n", Phase.WAITING, ()),
        (OPENPBS, "job_state = H;depend = afterok:7.gate@gate;Hold_Types = us", Phase.HELD, (7,)),
        (
            OPENPBS,
            "job_state = H;depend = afterany:7.gate@gate:8[].gate@gate,\n\tbeforeok:50.gate@gate"
            ";Hold_Types = s",
            Phase.WAITING,
            (7, 8),
        ),
    ],
)
def test_holds_are_told_from_waits(dialect, attributes, phase, awaits):
    found = entry(dialect, attributes)
    assert (found.phase, found.awaits) == (phase, awaits)


@pytest.mark.parametrize(
    ("dialect", "attributes", "failure"),
    [
        (TORQUE, "job_state = C;Hold_Types = u", "cancelled"),
        (TORQUE, f"job_state = C;exit_status = 271;{LIMIT}0:20", "cancelled"),
        (TORQUE, f"job_state = C;exit_status = 271;{LIMIT}1:04", "timeout"),
        (TORQUE, f"job_state = C;exit_status = -11;{LIMIT}1:01", "timeout"),
        (TORQUE, f"job_state = C;exit_status = 0;{LIMIT}1:50", "lost"),
        (OPENPBS, "job_state = F;Exit_status = -20", "lost"),
        (OPENPBS, "job_state = F;Exit_status = 271", "cancelled"),
    ],
)
def test_endings(dialect, attributes, failure):
    assert entry(dialect, attributes).failure == failure


def test_whose_job_it_is():
    copied = "job_state = R;Submit_arguments = -r n /tmp/x;Variable_List = PBS_O_HOME=/u,\n\t"
    assert entry(OPENPBS, copied + "PBS_O_WORKDIR=/u/.rvce/jobs/3/clu\n\tster,A=b").token is None
    assert entry(OPENPBS, copied + "PBS_O_WORKDIR=/u/work,A=b").token == ""
    member = entry(OPENPBS, "job_state = R;array_index = 2", "41[2].gate")
    assert (member.id, member.members, member.token) == ("41[].gate", "2", None)


@pytest.mark.parametrize(
    ("dialect", "said", "final"),
    [
        (OPENPBS, "Connection refused\nqsub: cannot connect to server gate (errno=15010)", False),
        (OPENPBS, "qsub: would exceed queue generic's per-user limit of jobs in 'Q' state", False),
        (OPENPBS, "qsub: Job violates queue and/or server resource limits", True),
        (OPENPBS, "qsub: Array job exceeds server or queue size limit", True),
        (TORQUE, "qsub: submit error (Maximum number of jobs already in queue MSG=over 9)", False),
        (TORQUE, "qsub: submit error (Unknown queue MSG=requested queue not found)", True),
        (TORQUE, "qsub: submit error (Job exceeds queue resource limits MSG=all are busy)", True),
    ],
)
def test_which_refusals_pass(dialect, said, final):
    assert bool(submitting.refusal(dialect, Reply(190, "", f"{said}\n"), JobSpec(), None)) == final


@pytest.mark.parametrize(
    ("version", "throttles"),
    [
        ("19.1.3", False),
        ("20.0.1", False),
        ("22.05.11", True),
        ("2020.1.4", False),
        ("2022.1", True),
    ],
)
def test_which_versions_throttle_an_array(version, throttles):
    assert OPENPBS.site(f"pbs_version = {version}\n").throttles == throttles


@pytest.mark.parametrize(
    ("sizes", "asked", "nodes"),
    [
        ([16, 4], Resources(ranks=4), "1:ppn=4"),
        ([16, 4], Resources(ranks=19), "1:ppn=16+1:ppn=3"),
        ([16, 4], Resources(ranks=2, needs=("n4",)), "1:ppn=2:n4"),
        ([128, 8, 8, 8], Resources(ranks=8, cpus=3), "4:ppn=6"),
        ([128, 8, 8, 8], Resources(ranks=100), "1:ppn=100"),
        ([16, 4], Resources(ranks=4, nodes=2), "2:ppn=2"),
        ([], Resources(ranks=4), "4:ppn=1"),
    ],
)
def test_torque_is_asked_for_nodes_that_it_has(tmp_path, sizes, asked, nodes):
    hosts = [HostInfo("n", "idle", Capacity(cpus=n, labels=(f"n{n}",)), Capacity()) for n in sizes]
    request = Request(JobSpec(resources=asked), tmp_path, tmp_path, hosts=hosts)
    assert f"nodes={nodes}" in TORQUE.submit(request)


@pytest.mark.parametrize(("now", "taken"), [("00:08:00", True), ("00:09:00", False)])
def test_a_qalter_that_never_answers_is_judged_by_qstat(tmp_path, now, taken):
    listing = f"Job Id: 41.gate\n    job_state = R\n    Resource_List.walltime = {now}"
    for name, script in (("qalter", "exec sleep 300"), ("qstat", f"echo '{listing}'")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    scheduler = SchedulerCommands("pbs", {"PATH": f"{tmp_path}:/usr/bin:/bin"}, "TORQUE", timeout=2)
    old, new = (
        Request(JobSpec(resources=Resources(time=t)), tmp_path, tmp_path) for t in (540, 480)
    )
    with contextlib.nullcontext() if taken else pytest.raises(BackendError, match="timed out"):
        scheduler.alter([(old, new, "41.gate")])
