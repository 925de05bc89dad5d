import pytest

from tests.support.site import Site


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture(params=["paramiko", "openssh"])
def either(request, site):
    """The site, reached by each of the SSH transports in turn."""
    site.describe(transport=request.param)
    return site


@pytest.fixture
def inside(site, monkeypatch):
    """The site, with this process as its user."""
    with site.in_this_process(monkeypatch):
        yield site
