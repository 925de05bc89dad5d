"""Steps of a GPU job, on a real Slurm whose GPUs are mere devices, and on the builtin queue."""

import pytest

from tests.support import wait_until
from tests.support.site import Site
from tests.support.slurm import Sandbox

SEEN = "sh -c 'echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES'"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(2, gpus=3) as sandbox:
        yield sandbox


def meeting(names, options, launch=""):
    """Steps that can end only if they all run at once. Each notes what it sees."""
    others = " -a ".join(f"-s {name}" for name in names)
    script = f"{launch} sh -c {SEEN[6:-1]} >> {{0}}; until [ {others} ]; do sleep 0.1; done'"
    return "".join(f"[step {me}] after=none {options}\n{script.format(me)}\n" for me in names)


def seen(site, names):
    return [sorted((site.workspace / name).read_text().split()) for name in names]


@pytest.mark.parametrize("launch", ["", "$RVCE_LAUNCH"])
def test_steps_share_the_jobs_gpus_side_by_side(site, launch):
    site.run("[job]\nnodes = 2\nranks = 2\ngpus = 2\n" + meeting("ab", "ranks=1", launch))
    assert seen(site, "ab") == [["n1:0,1"], ["n2:0,1"]]


@pytest.mark.parametrize("launch", ["", "$RVCE_LAUNCH"])
def test_each_step_has_the_gpus_that_it_asks_for_and_waits_for_them(site, launch):
    last = f"[step e] gpus=2 after=none\n[ -s a -a -s d ]\n{SEEN} > e"
    site.run("[job]\nnodes = 2\nranks = 8\ngpus = 2\n" + meeting("abcd", "gpus=1", launch) + last)
    assert seen(site, "abcd") == [["n1:0"], ["n2:0"], ["n1:1"], ["n2:1"]]
    assert seen(site, "e")[0][0].endswith(":0,1")


def test_the_ranks_of_a_step_have_its_gpus_and_any_of_the_jobs_cpus(site):
    site.scheduler.run("sbatch", "--nodelist=n1", "--gres=gpu:1", "--wrap=sleep 300")
    wait_until(lambda: site.scheduler.run("squeue", "--noheader", "--states=R"))
    steps = meeting("a", "gpus=1 ranks=2", "$RVCE_LAUNCH").replace("-s a", "-s b")
    steps += meeting("b", "gpus=1").replace("-s b", "-s a")
    cpus = 'scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID | grep -o " CPUs=[0-9]*"'
    steps += f"[step c] cpus=1\n$RVCE_LAUNCH sh -c '{cpus}'"
    done = site.run(f"[job]\nextra = -w n1\nnodes = 1\nranks = 3\ngpus = 2\n{steps}")
    assert seen(site, "ab") == [["n1:1"] * 2, ["n1:2"]]
    assert done.stdout.split() == ["CPUs=3"]


def test_the_builtin_queue_and_a_rehearsal(box):
    site = Site(box)
    job = "[job]\ngpus = 3\n" + meeting("ab", "gpus=1") + f"[step c]\n{SEEN} > c\n"
    site.run(job, "--local")
    site.rvce("queue", "apply", box.write("q.yaml", "resources: {cpus: 4, gpus: 4}"))
    site.start('[job]\ngpus = 1\n[run]\ntouch "$HOME/up"\nGATE')
    site.run(job, "--force")
    assert seen(site, "abc") == [[":1"], [":2"], [":1,2,3"]]


def test_a_step_may_not_ask_for_gpus_that_its_job_lacks(box):
    assert "raise `gpus` in [job]" in Site(box).run("[step a] gpus=1\ntrue", code=2).stderr
