import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import agent
from tests.support.box import Box

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell ignores Ctrl-C for what it starts in the background, and the commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def box():
    box = Box()
    agent.install(box.home)
    yield box
    box.close()
