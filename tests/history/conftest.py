import pytest

from tests.jobs.conftest import local, site  # noqa: F401
from tests.support import cluster
from tests.support.campaign import Campaign


@pytest.fixture(scope="module", params=["builtin", "slurm"])
def scheduler(request):
    """The PBS back ends share the runner and the driver with Slurm's."""
    if request.param == "builtin":
        yield None
    else:
        with cluster.start(request.param) as started:
            yield started


@pytest.fixture
def p():
    with Campaign() as campaign:
        yield campaign
