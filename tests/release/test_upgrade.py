"""Today's code finishes what a release began, over a real sshd, with its daemons still running."""

import contextlib
import json
import random

import pytest

import rvce
from tests.release import golden
from tests.release.history import Installed
from tests.support import cluster, wait_until
from tests.support.link import PROFILES, Profile
from tests.support.rig import Rig

DATA = random.Random(1).randbytes(600_000)
# Each job takes all that the queue has, so the second waits for the first.
JOB = """
[remote]
host = far
dir = {name}
backend = {backend}
poll = 1s
retry-for = 0s
[send]
{name}.in
[job]
cpus = 4
[run]
echo {name} >> ~/runs
until [ -e ~/gate ]; do sleep 0.05; done
cp {name}.in {name}.out
[fetch]
{name}.out
"""


EARLIER = [it for it in golden.RELEASES if not rvce.__version__.startswith(f"{it.name}.")]


@pytest.fixture(scope="module", params=EARLIER, ids=lambda path: path.name)
def release(request, tmp_path_factory):
    return Installed(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture(params=["builtin", "slurm"])
def rig(request):
    with contextlib.ExitStack() as stack:
        slurm = request.param == "slurm" and stack.enter_context(cluster.start("slurm", nodes=1))
        rig = stack.enter_context(Rig())
        rig.backend = request.param
        if slurm:
            (rig.far_home / ".profile").write_text(f"export SLURM_CONF={slurm.env['SLURM_CONF']}\n")
        for name in ("running", "queued", "cut"):
            (rig.work / f"{name}.desc").write_text(JOB.format(name=name, backend=rig.backend))
            (rig.work / f"{name}.in").write_bytes(DATA if name == "cut" else name.encode())
        yield rig


def succeed(rig, command):
    cost = rig.measure(command, 200)
    assert cost.code == 0, cost.err
    return cost


def states(rig, program):
    jobs = json.loads(succeed(rig, f"{program} status -f running.desc --json").out)
    return [job["state"] for job in jobs]


def leave_work_unfinished(rig, old):
    if rig.backend == "builtin":
        (rig.work / "queues.yaml").write_text("resources: {cpus: 4}")
        succeed(rig, f"{old} queue apply queues.yaml -f running.desc")
    succeed(rig, f"{old} run running.desc --detach")
    wait_until((rig.far_home / "runs").exists)
    succeed(rig, f"{old} run queued.desc --detach")
    assert states(rig, old) == ["running", "queued"]

    def staged():
        return sum(path.stat().st_size for path in rig.far_home.glob("cut/.rvce/sync/*/stage-*/*"))

    rig.link.profile = Profile(kbit=1000)
    sending = rig.start(f"{old} run cut.desc")
    wait_until(lambda: staged() > len(DATA) / 2)
    rig.link.cut()
    sending.communicate(timeout=60)
    assert sending.returncode == 75
    assert not (rig.far_home / "cut/cut.in").exists()
    rig.link.profile = PROFILES["open"]


def test_a_running_job_a_queued_one_and_a_cut_transfer_each_finish_once(release, rig):
    leave_work_unfinished(rig, release.bin / "rvce")
    assert states(rig, "rvce") == ["running", "queued"]
    assert len(list(rig.far_home.glob(".rvce/agent/[!.]*"))) == 2
    (rig.work / "queued.in").write_text("edited")
    assert "job 2 is unfinished" in rig.measure("rvce sync queued.desc").err
    (rig.work / "queued.in").write_text("queued")
    (rig.far_home / "gate").touch()

    before = rig.link.up
    succeed(rig, "rvce resume")
    assert rig.link.up - before < 0.6 * len(DATA), "what had arrived was sent again"
    assert sorted((rig.far_home / "runs").read_text().split()) == ["cut", "queued", "running"]
    assert states(rig, "rvce") == ["success"] * 3
    for name in ("running", "queued", "cut"):
        assert (rig.work / f"{name}.out").read_bytes() == (rig.work / f"{name}.in").read_bytes()
    assert "nothing to resume" in succeed(rig, "rvce resume").err

    keeps_no_files = release.name == "1.0"
    assert ("by rvce 1.0" in rig.measure("rvce checkout 1 then").err) == keeps_no_files
    assert ("came from rvce 1.0" in succeed(rig, "rvce job rerun 2 --same").err) == keeps_no_files
    succeed(rig, "rvce job rerun 1")
    assert (rig.far_home / "runs").read_text().split().count("running") == 2
    assert "intact" in succeed(rig, "rvce audit --verify").out

    if (release.name, rig.backend) == ("1.0", "builtin"):  # the one step in docs/upgrading.md
        sweep = "[remote]\nhost = far\nbackend = builtin\n[sweep]\nn = 1, 2\n"
        (rig.work / "job.desc").write_text(sweep + "[job]\ncpus = ${n}\n[run]\ntrue\n")
        assert "`rvce server stop`" in rig.measure("rvce run").err
        succeed(rig, "rvce server stop && rvce run")


@pytest.mark.parametrize("rig", ["builtin"], indirect=True)
def test_a_connection_that_the_release_kept_can_be_closed(release, rig):
    states(rig, release.bin / "rvce")
    assert "disconnected from far" in succeed(rig, "rvce disconnect --all").err
    wait_until(lambda: not any("keeper" in command for command in rig.processes().values()))
