"""The short version of benchmarks/cluster.py."""

from benchmarks.cluster import Trial
from tests.support.rig import Rig
from tests.support.slurm import Sandbox


def test_jobs_survive_a_breaking_link_and_a_dead_node():
    with Sandbox(nodes=2) as slurm, Rig() as rig:
        seen = Trial(rig, slurm).run(jobs=10, window=3, tell_slurm=True)
    assert seen.cuts > 0
    assert (seen.succeeded, seen.fetched) == (10, 10)
    assert seen.on_dead_node == seen.ran_twice == seen.second_attempt != set()
    assert seen.polls_in_crowd <= 2 / 3
