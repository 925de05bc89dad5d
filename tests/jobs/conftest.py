import pytest

from tests.support import cluster
from tests.support.site import Site


@pytest.fixture(scope="module", params=["builtin", *cluster.CLUSTERS])
def scheduler(request):
    if request.param == "builtin":
        yield None
    else:
        with cluster.start(request.param) as started:
            yield started


@pytest.fixture
def site(box, scheduler):
    """Each back end in turn."""
    if scheduler is None:
        yield Site(box)
    else:
        with cluster.joined(box, scheduler) as backend:
            yield Site(box, backend)


@pytest.fixture
def local(box):
    """The builtin back end alone, for what no back end has a part in."""
    return Site(box)
