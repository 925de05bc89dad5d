import pytest

from tests.jobs.conftest import local, scheduler, site  # noqa: F401
from tests.support.campaign import Campaign


@pytest.fixture
def p():
    with Campaign() as campaign:
        yield campaign
