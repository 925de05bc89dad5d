import pytest

from tests.support import agent
from tests.support.box import Box
from tests.support.slurm import Sandbox
from tests.support.web import Ui


@pytest.fixture(scope="module")
def backend():
    return "builtin"


@pytest.fixture(scope="module")
def slurm(backend):
    """Two nodes of 4 CPUs and two partitions, as the built-in queue has 8 CPUs and two queues."""
    if backend != "slurm":
        yield None
        return
    with Sandbox(nodes=2, conf="PartitionName=spare Nodes=ALL State=UP") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def site(backend, slurm):
    """A project with room for many jobs, shared by a module's tests."""
    box = Box()
    agent.install(box.home)
    box.remote = f"[remote]\nhost = local\nbackend = {backend}\n"
    box.describe(box.remote + "[params]\nword = hi\n[run]\necho $word\n")
    box.write("queues.yaml", "resources: {cpus: 8}\nqueues: {main: {default: true}, spare: {}}\n")
    try:
        if slurm:
            box.env |= slurm.env
        else:
            box.rvce("queue", "apply", "queues.yaml")
        yield box
    finally:
        box.close()


@pytest.fixture(scope="module")
def ui(site):
    with Ui(site) as started:
        yield started
