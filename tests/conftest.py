import pytest
from hypothesis import HealthCheck, settings

from tests.support.box import Box

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def box():
    box = Box()
    yield box
    box.close()
