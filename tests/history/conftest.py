import pytest

from tests.jobs.conftest import local, site  # noqa: F401
from tests.support import cluster
from tests.support.campaign import Campaign


@pytest.fixture(scope="module", params=["builtin", "slurm", "openpbs"])
def scheduler(request):
    if request.param == "builtin":
        yield None
    else:
        with cluster.start(request.param) as started:
            yield started


@pytest.fixture
def p():
    with Campaign() as campaign:
        yield campaign
