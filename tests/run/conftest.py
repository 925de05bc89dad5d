import pytest

from tests.support.rig import Rig


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
