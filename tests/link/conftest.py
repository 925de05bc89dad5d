import os
import shutil

import pytest

from tests.support.visitor import VisitedRig


@pytest.fixture(scope="session")
def installed_agents(tmp_path_factory):
    with VisitedRig() as rig:
        rig.rvce()
        return shutil.move(rig.far_home / ".rvce" / "agent", tmp_path_factory.mktemp("agents"))


@pytest.fixture
def site(installed_agents):
    """A far end that already has the agent, which is slow to install."""
    with VisitedRig() as site:
        shutil.copytree(installed_agents, site.far_home / ".rvce" / "agent")
        yield site


@pytest.fixture
def bare(site):
    shutil.rmtree(site.far_home / ".rvce")
    return site


@pytest.fixture(params=["paramiko", "openssh"])
def either(request, site):
    """The site, reached by each of the SSH transports in turn."""
    site.describe(transport=request.param)
    return site


@pytest.fixture
def inside(site, monkeypatch):
    """The site, with this process as its user."""
    for name in os.environ.keys() - site.env.keys():
        monkeypatch.delenv(name)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    return site
